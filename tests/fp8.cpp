// Blocks in fp8: against the reference, against the CPU's emulation, and what their scales do over time.
#include <iostream>

#include "check/trainer.hpp"
#include "check/trial.hpp"
#include "fused/fp8_jobs.hpp"
#include "support.hpp"
#include "tensor/raw.hpp"

using namespace dl;
using namespace dl::check;
using namespace dl::test;

namespace {

bool lacks_fp8(Device device) {
  if (!has_fp8(device)) test::skip();
  return !has_fp8(device);
}

// A gated block on bf16 tensors that a test may replace.
struct Block {
  explicit Block(Device device, Size size = {16, 32, 48})
      : inputs(make_inputs(find_op("gated block silu"), {size, DType::bf16, device})),
        dy(cos(9 * inputs[0])),
        ranges(fp8_ranges(device)) {}

  // The result, and the gradients of x, gain, expand and down.
  Tensors pass(bool in_fp8 = true) const {
    Tensors x;
    for (const Tensor& input : inputs) x.push_back(input.detach().requires_grad());
    const Tensor y = residual_block(x[0], x[1], x[2], x[3], {.activation = Silu{}, .fp8 = in_fp8 ? ranges : Tensor()});
    with_upstream(y, dy).backward();
    return {y.detach(), x[0].grad(), x[1].grad(), x[2].grad(), x[3].grad()};
  }

  // No farther from bf16 than one rounding to e5m2 may be. All the roundings together come to less, on average.
  bool is_right() const {
    const Tensors got = pass(), want = pass(false);
    for (size_t i = 0; i < got.size(); ++i) {
      if (!(distance(got[i], want[i]) < unit_roundoff(DType::e5m2))) return false;
    }
    return true;
  }

  Tensors inputs;
  Tensor dy, ranges;
};

bool all_are(const Tensor& tensor, double value) { return tensor.values() == std::vector(tensor.count(), value); }

}  // namespace

TEST_ON_ALL_DEVICES("blocks in fp8 match the reference") {
  if (lacks_fp8(device)) return;
  for (const Op& op : ops()) {
    if (op.topic != Topic::fp8) continue;
    for (const Size size : {Size{7, 13, 5}, Size{16, 32, 16}, Size{0, 8, 8}}) {
      CHECK(check::check(op, {size, DType::bf16, device}) == "");
    }
    CHECK(check::check(op, {{16, 16, 16}, DType::bf16, device, 1}) == "");
  }
}

// Both round the same values in the same places. Only the few that lie next to a tie can go different ways.
TEST_ON_GPUS("the fp8 kernels round as the CPU does, over several tiles") {
  if (lacks_fp8(device)) return;
  for (const std::string version : {"17=element", "17=tiles"}) {
    for (const std::string name : {"gated block silu in fp8 with dropout", "plain block sigmoid in fp8"}) {
      const Size size = device == Device::cuda ? Size{521, 200, 264} : Size{130, 66, 70};
      choose_kernels(version);
      const Tensors got = run(find_op(name), {size, DType::bf16, device}),
                    want = run(find_op(name), {size, DType::bf16});
      choose_kernels("best");
      for (size_t i = 0; i < got.size(); ++i) {
        CHECK_MESSAGE(distance(got[i], want[i]) < unit_roundoff(DType::e4m3) / 4, version, ", ", name, ", ", i);
      }
    }
  }
}

// With every row the same, the terms of a weight's gradient agree, which is the worst case for a short accumulator.
TEST_ON(cuda, "fp8 loses nothing in the long sums of a large batch") {
  if (lacks_fp8(device)) return;
  const auto gradient_of_down = [&](int64_t rows) {
    Block block(device, {16, 256, 256});
    for (Tensor* t : {&block.inputs[0], &block.dy}) *t = slice(*t, 0, 0, 1) * ones({rows, 1}, DType::bf16, device);
    return block.pass()[4] / static_cast<double>(rows);
  };
  for (const int64_t rows : {4096, 65'536}) {
    CHECK(distance(gradient_of_down(rows), gradient_of_down(16)) < unit_roundoff(DType::bf16));
  }
}

TEST_ON(cuda, "fp8 loses nothing in the long sums that an update rides on") {
  if (lacks_fp8(device)) return;
  const auto movement_of_down = [&](int64_t rows) {
    manual_seed(1);
    GatedBlock block(1024, 1024);
    block.to(device, Precision::fp8);
    const Tensor x = cast(normal({1, 1024}), DType::bf16).to(device) * ones({rows, 1}, DType::bf16, device);
    const Tensor before = block.down.master() * 1;
    SGD optimizer(block.parameters(), {.lr = 1 / static_cast<double>(rows)});
    with_upstream(block(x), cos(9 * x)).backward();
    optimizer.step();
    return block.down.master() - before;
  };
  const Tensor few = movement_of_down(16);
  const Profile profile;
  CHECK(distance(movement_of_down(2048), few) < unit_roundoff(DType::bf16));
  CHECK(test::jobs_named(profile, "large weight gradients") == (driver(device).card.runs_sm_90a() ? 1 : 0));
}

TEST_ON_ALL_DEVICES("fp8 is right from the first step, whatever the size of the gradients") {
  if (lacks_fp8(device)) return;
  for (const double size : {1e-12, 1.0, 1e12}) {
    Block block(device);
    block.dy = block.dy * size;
    CHECK(block.is_right());
    CHECK(block.is_right());  // now by the remembered range
  }
}

TEST_ON_ALL_DEVICES("an all-zero tensor through fp8 scaling gives zeros, and spoils no later step") {
  if (lacks_fp8(device)) return;
  Block block(device);
  const Tensors usual = block.inputs;
  const Tensor dy = block.dy;
  for (Tensor* tensor : {&block.inputs[0], &block.inputs[2], &block.inputs[3], &block.dy}) *tensor = *tensor * 0;
  for (int step = 0; step < 2; ++step) {
    for (const Tensor& result : block.pass()) CHECK(all_are(result, 0));
  }
  block.inputs = usual;
  block.dy = dy * 1e-9;
  CHECK(block.is_right());
}

TEST_ON_ALL_DEVICES("an outlier saturates in fp8, and the scale follows it up and down again") {
  if (lacks_fp8(device)) return;
  Block block(device);
  const Tensor dy = block.dy;
  const double usual = max(abs(block.pass()[4])).item();
  block.dy = dy * 1e30;
  const double saturated = max(abs(block.pass()[4])).item();
  CHECK(saturated > usual);
  CHECK(saturated < 1000 * usual);
  block.dy = dy;
  CHECK(block.is_right());

  block.dy = dy * 1e6;
  block.pass();
  CHECK(block.is_right());
  const auto range_of_dy = [&] { return block.ranges.values()[8]; };
  const double high = range_of_dy();
  block.dy = dy;
  block.pass();
  CHECK(range_of_dy() < high);
}

TEST_ON_ALL_DEVICES("evaluation in fp8 neither changes the scales nor depends on them") {
  if (lacks_fp8(device)) return;
  const Trainer trainer({.device = device, .precision = Precision::fp8});
  trainer.step();
  const Tensor ranges = trainer.model.state().at("1.fp8_ranges"), x = ones({3, 12}, DType::f32, device);
  const std::vector<double> before = ranges.values();
  CHECK(std::count(before.begin(), before.end(), 0) == 0);
  const NoGrad no_grad;
  const Tensor y = trainer.model(x);
  CHECK(ranges.values() == before);
  ranges.copy_from(ranges * 1e-6);
  CHECK(same_bytes(trainer.model(x), y));
}

TEST_ON_GPUS("replayed steps in fp8 give the bytes of eager ones") {
  if (lacks_fp8(device)) return;
  const Trainer eager({device, Precision::fp8, false, true, 0.1}), replaying({device, Precision::fp8, true, true, 0.1});
  for (int step = 0; step < 5; ++step) eager.step(), replaying.step();
  CHECK(same_bytes(eager.weights(), replaying.weights()));
  CHECK(same_bytes(eager.model.state().at("1.fp8_ranges"), replaying.model.state().at("1.fp8_ranges")));
}

TEST_ON_GPUS("fp8 is refused by name where it cannot work") {
  Block block(device);
  driver(device).card.capability = 86;
  CHECK_ERROR(GatedBlock(8, 8).to(device, Precision::fp8), driver(device).card.name, "sm_86", "fp8");
  CHECK_ERROR(block.pass(), driver(device).card.name, "fp8");
  block.ranges = fp8_ranges();
  CHECK_ERROR(block.pass(), "fp8_ranges()");
}

TEST_ON_GPUS("fp8 on sm_89 is refused by name with a cuBLAS that lacks it") {
  Card& card = driver(device).card;
  card.capability = 89;
  card.cublas_version = 120100;
  CHECK_ERROR(GatedBlock(8, 8).to(device, Precision::fp8), card.name, "fp8", "cuBLAS", "12.1 Update 1");
  card.capability = 90;
  CHECK(has_fp8(device));
  card.capability = 89;
  card.cublas_version = 120103;
  CHECK(has_fp8(device));
}

// The library multiplies no e5m2 by another, on any card. Day 17 then reads b as e4m3, in which 2 has the same bits.
TEST_ON(cuda, "a product for which cuBLASLt has no algorithm is right, and says so once") {
  if (lacks_fp8(device)) return;
  const Tensor a = Tensor::from(std::vector(48 * 80, 2.0), {48, 80}, DType::e5m2).to(device);
  const Tensor c = Tensor::empty({48, 48}, DType::f32, device), unit = ones({}, DType::f32, device);
  const ProductJob product{48, 48, 80, a.buffer(), a.buffer(), {}, c.buffer(), false, true, false};
  const std::ostringstream said;
  std::streambuf* const usual = std::cerr.rdbuf(said.rdbuf());
  for (int i = 0; i < 2; ++i)
    CHECK_NOTHROW(raw::run(device, Fp8ProductJob{product, unit.data<float>(), unit.data<float>()}));
  std::cerr.rdbuf(usual);
  CHECK(all_are(c, 320));
  CHECK(said.str().starts_with("note: cuBLASLt offers no algorithm for a product in e5m2"));
  CHECK(said.str().find('\n') + 1 == said.str().size());
}

// This is how the CPU does fp8's products. With native bf16, a shortcut could write floats, and so twice the bytes.
TEST_ON(cpu, "a product of f32 factors writes a bf16 result and nothing beyond it") {
  constexpr int64_t side = 16, count = side * side;
  const Tensor a = ones({side, side}), room = full({2 * count}, 7, DType::bf16);
  raw::run(device, ProductJob{side, side, side, a.buffer(), a.buffer(), {}, room.buffer(), false, true, false});
  CHECK(all_are(room.view({count}), side));
  CHECK(all_are(room.view({count}, count), 7));
}
