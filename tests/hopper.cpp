// What large blocks run on: day 18, the padding that prepares a block for it, and the norms beside it.
#include "app/version.hpp"
#include "check/trial.hpp"
#include "support.hpp"

using namespace dl;
using namespace dl::check;

namespace {

int jobs_of_day_18(const Profile& profile) {
  return static_cast<int>(std::count_if(profile.entries.begin(), profile.entries.end(), [](const auto& job) {
    return job.day == 18 && job.job != std::string("large weight gradients");
  }));
}

int jobs_of_day_18(Device device, Size size) {
  const Profile profile;
  run(find_op("gated block silu"), {size, DType::bf16, device});
  return jobs_of_day_18(profile);
}

// The Makefile leaves it out before CUDA 12.6.
bool has_whole_block() {
  const std::string version = app::version_text();
  return std::stod(version.substr(version.find("CUDA: ") + 6)) >= 12.6;
}

}  // namespace

TEST_ON_GPUS("padding a block changes nothing") {
  choose_kernels("18=paired");
  for (const char* name : {"gated block sigmoid", "plain block softplus", "gated block silu with dropout"}) {
    for (const Size size : {Size{7, 13, 5}, Size{3, 16, 9}, Size{5, 9, 16}}) {
      CHECK(check::check(find_op(name), {size, DType::f16, device}) == "");
    }
  }
  choose_kernels("best");
  driver(device).card.shared_bytes = 48 << 10;  // too little for day 15
  const Profile profile;
  CHECK(check::check(find_op("gated block sigmoid"), {{256, 650, 101}, DType::f16, device}) == "");
  CHECK(test::jobs_named(profile, "pad") > 2);
}

// The gradient by a is dc b^T, so its k is the last size: enough to go round the ring of stages, with a ragged end.
TEST_ON_GPUS("the three steps to Hopper's product are right") {
  const Card& card = driver(device).card;
  if (!card.runs_sm_90a() || card.shared_bytes < 100 << 10) return test::skip();
  for (const char* choice : {"18=wgmma", "18=tma", "18=producer"}) {
    choose_kernels(choice);
    for (const Trial& trial : {Trial{{70, 133, 328}, DType::bf16, device}, Trial{{3, 5, 8}, DType::f16, device}}) {
      const Profile profile;
      CHECK(check::check(find_op("matmul"), trial) == "");
      CHECK(jobs_of_day_18(profile) == 1);
    }
  }
}

TEST_ON(cuda, "Hopper's blocks are right over many ragged tiles") {
  if (!driver(device).card.runs_sm_90a()) return test::skip();
  driver(device).card.multiprocessors = 4;  // so that each block has several tiles
  for (const char* choice : {"18=roles", "18=persistent", "18=paired", "18=wide"}) {
    choose_kernels(choice);
    for (const Trial& trial : {Trial{{2200, 24, 200}, DType::bf16, device}, Trial{{257, 321, 259}, DType::f16, device},
                               Trial{{1, 8, 8}, DType::bf16, device}}) {
      for (const char* name : {"gated block gelu_tanh", "plain block relu"}) {
        const Profile profile;
        CHECK(check::check(find_op(name), trial) == "");
        CHECK(jobs_of_day_18(profile) == 2);
      }
    }
    CHECK(check::check(find_op("gated block silu with dropout"), {{300, 72, 200}, DType::bf16, device}) == "");
    CHECK(check::check(find_op("gated block silu"), {{4400, 16, 808}, DType::bf16, device}) == "");  // two bands
  }
}

TEST_ON(cuda, "Hopper's whole block is right on ragged shapes, over several turns and slices") {
  if (!driver(device).card.runs_sm_90a() || !has_whole_block()) return test::skip();
  driver(device).card.multiprocessors = 2;
  choose_kernels("18=whole");
  for (const Size size : {Size{1, 24, 16}, Size{64, 64, 64}, Size{700, 64, 200}, Size{333, 41, 77}, Size{530, 96, 136},
                          Size{259, 90, 33}, Size{600, 128, 264}, Size{301, 103, 500}}) {
    for (const char* name : {"gated block gelu_tanh", "plain block relu", "gated block silu with dropout"}) {
      const Profile profile;
      CHECK(check::check(find_op(name), {size, DType::bf16, device}) == "");
      CHECK(jobs_of_day_18(profile) == 2);
    }
  }
  CHECK(check::check(find_op("gated block silu"), {{70, 40, 72}, DType::bf16, device, 1}) == "");
}

TEST_ON(cuda, "many narrow rows go to Hopper's whole block, and give the same bytes each time") {
  if (!driver(device).card.runs_sm_90a() || !has_whole_block()) return test::skip();
  const Trial trial{{30'001, 72, 200}, DType::bf16, device};
  const Profile profile;
  const Op& op = find_op("gated block silu with dropout");
  const Tensors first = run(op, trial), second = run(op, trial);
  CHECK(std::count_if(profile.entries.begin(), profile.entries.end(),
                      [](const auto& job) { return job.version == "whole"; }) == 4);
  for (size_t i = 0; i < first.size(); ++i) CHECK(same_bytes(first[i], second[i]));
}

TEST_ON(cuda, "large blocks go to day 18 on Hopper alone, and give the same bytes each time") {
  if (!driver(device).card.runs_sm_90a()) return test::skip();
  const Size large{8192, 768, 1536};
  CHECK(jobs_of_day_18(device, large) == 2);
  CHECK(jobs_of_day_18(device, {1024, 512, 1536}) == 5);  // folded
  CHECK(jobs_of_day_18(device, {32, 64, 16}) == 0);

  const Op& op = find_op("gated block silu");
  const Tensors first = run(op, {large, DType::bf16, device}), second = run(op, {large, DType::bf16, device});
  for (size_t i = 0; i < first.size(); ++i) CHECK((first[i].values() == second[i].values()));

  driver(device).card.capability = 89;
  CHECK(jobs_of_day_18(device, large) == 0);
}

// The simulated device has no library, and takes the way that is left when the library declines.
TEST_ON_GPUS("a large Linear's bias is added by its product") {
  const Size size{40, 24, 72};
  driver(device).card.shared_bytes = 1 << 10;  // too little for days 15 and 16
  for (const int offset : {0, 1}) {
    const Profile profile;
    CHECK(check::check(find_op("linear identity"), {size, DType::f16, device, offset}) == "");
    CHECK(test::jobs_named(profile, "biased product") == 1);
  }
}

TEST_ON_GPUS("norms in registers are right on short rows, long rows and many rows") {
  driver(device).card.multiprocessors = 2;
  for (const Size size : {Size{5, 8}, Size{70, 520}, Size{3, 4096}, Size{3, 8192}, Size{37, 1023}, Size{9, 13}}) {
    for (const DType type : {DType::f32, DType::bf16}) {
      CHECK(check::check(find_op("rms_norm"), {size, type, device}) == "");
    }
  }
}

// The longer rows do not fit in registers, so there the job is turned down, and the usual one follows.
TEST_ON_GPUS("a block's norm leaves its gain's gradient in parts, unless the card or --kernels is against it") {
  driver(device).card.multiprocessors = 2;
  const auto check_parts = [&](const Size& size, int jobs) {
    const Profile profile;
    const check::Op& op = find_op("gated block silu in fp8");
    CHECK(check::check(op, {size, DType::bf16, device}) == "");
    CHECK(test::jobs_named(profile, "norm backward, in parts") == jobs);
  };
  if (!has_fp8(device) || !driver(device).card.native_bf16) return;
  check_parts({300, 32, 16}, 1);
  check_parts({2, 8208, 16}, 1);
  driver(device).card.native_bf16 = false;  // so day 15d could not add them up
  check_parts({3, 32, 16}, 0);
  driver(device).card.native_bf16 = true;
  choose_kernels("8=team");
  check_parts({3, 32, 16}, 0);
}
