// Day 20d: every gradient and the whole update in one launch.
#include "fused/rules.hpp"
#include "model_support.hpp"

using namespace dl;
using namespace dl::check;
using namespace dl::test;

namespace {

// Takes a step, and returns the jobs that made the weights' gradients and moved the weights.
std::vector<std::string> jobs_of_step(const Run& run, Optimizer& optimizer) {
  const Profile profile;
  run.pass(), optimizer.step();
  std::vector<std::string> jobs;
  for (const Profile::Entry& entry : profile.entries) {
    if (holds(entry.job, "gradients") || holds(entry.job, UpdateJob::name)) jobs.emplace_back(entry.job);
  }
  return jobs;
}

std::vector<std::string> jobs_of_step(const Model& m, Device device, const AdamWOptions& options = {}) {
  const Run run(m, device, Precision::bf16);
  AdamW optimizer(run.model.parameters(), options);
  return jobs_of_step(run, optimizer);
}

const std::vector<std::string> alone{SmallGradientsJob::name}, with_day_11{SmallGradientsJob::name, UpdateJob::name};

}  // namespace

TEST_ON_GPUS("one launch ends a short batch's step, as the ordinary path would") {
  if (!has_stack(device)) return;
  for (const Model& m : {
           Model{9, 24, 16, 24, 1, 4},        // one tile for each parameter
           Model{19, 75, 70, 81, 1, 3},       // ragged rows, several tiles, and halves that lie apart
           Model{3, 8, 264, 8, 1, 2, false},  // no stack, and a gain of two tiles
       }) {
    CHECK(jobs_of_step(m, device) == alone);
    check_update<AdamW>(m, device);
  }
  check_update<SGD>({5, 9, 16, 8, 1, 3}, device);
  if (device != Device::cuda) return;
  check_update<AdamW>({256, 784, 256, 512, 2, 10}, device);
  check_update<SGD>({77, 70, 1395, 641, 1, 2}, device);  // more tiles than run at one time
}

TEST_ON_GPUS("day 20d is right when a batch takes its stages twice, and when the tiles are many") {
  if (!has_stack(device)) return;
  check_model({330, 8, 8, 8, 1, 2}, device, Precision::f16, "20=cluster", {{SmallGradientsJob::name, 1}});
  driver(device).card.multiprocessors = 1;
  for (const int64_t rows : {5, 130}) {
    check_model({rows, 9, 16, 8, 1, 2}, device, Precision::f16, "20=cluster", {{SmallGradientsJob::name, 1}});
  }
}

TEST_ON_GPUS("day 20d takes more gradients than a launch holds, and leaves very many to day 11 to count") {
  if (!has_stack(device)) return;
  const Model two_launches{3, 8, 8, 8, 9, 2}, too_many{3, 8, 8, 8, 15, 2};
  CHECK(jobs_of_step(two_launches, device) == alone);
  CHECK(jobs_of_step(too_many, device) == with_day_11);
  for (const Model& m : {two_launches, too_many}) check_update<SGD>(m, device);
}

TEST_ON_GPUS("day 20d leaves many weights with odd rows to day 18d, and runs beside it") {
  if (!has_stack(device)) return;
  driver(device).card.multiprocessors = 1;
  const Model odd{3, 8, 136, 200, 1, 4};
  CHECK(jobs_of_step({3, 8, 128, 224, 1, 4}, device) == alone);
  CHECK(jobs_of_step(odd, device) == std::vector<std::string>{LargeGradientsJob::name, SmallGradientsJob::name});
  check_update<AdamW>(odd, device);
}

TEST_ON_GPUS("day 20d leaves a long batch to day 15") {
  if (!has_stack(device)) return;
  CHECK(jobs_of_step({449, 8, 8, 8, 0, 2}, device) ==
        std::vector<std::string>{WeightGradientsJob::name, UpdateJob::name});
  const Rule& rule = rules(device).at(Kernels::small_gradients);
  CHECK(rule.fits({.rows = 2048, .type = DType::bf16}));
  CHECK_FALSE(rule.fits({.rows = 2049, .type = DType::bf16}));
  CHECK_FALSE(rule.fits({.inputs = 1 << 24, .type = DType::bf16}));
}

TEST_ON_GPUS("day 20d moves only an optimizer's own parameters, and none under clipping") {
  if (!has_stack(device)) return;
  const Model m{9, 24, 16, 24, 1, 4};
  CHECK(jobs_of_step(m, device, {.clip = 1}) == with_day_11);

  const Run whole(m, device, Precision::bf16), halves(m, device, Precision::bf16);
  const std::vector<Parameter> all = whole.model.parameters(), same = halves.model.parameters();
  AdamW one(all), first({same.begin(), same.begin() + 3}), second({same.begin() + 3, same.end()});
  const Tensor before = same.back().master().copy_on(Device::cpu);
  jobs_of_step(whole, one);
  CHECK(jobs_of_step(halves, first) == with_day_11);
  CHECK(same_bytes(same.back().master(), before));
  second.step();
  for (size_t i = 0; i < all.size(); ++i) CHECK(distance(same[i].master(), all[i].master()) < 1e-6);
  CHECK(first.steps() == 1);
}

TEST_ON_GPUS("day 20d stops at a loss or an update that is not finite, with finite weights") {
  if (!has_stack(device)) return;
  const Run run({9, 24, 16, 24, 1, 4}, device, Precision::bf16);
  const NamedTensors before = run.model.weights();
  SGD gentle(run.model.parameters());
  huber(run.model(run.x), run.target + INFINITY).backward();
  CHECK_ERROR((gentle.step(), gentle.check()), "loss", "step 1");
  for (const auto& [name, weight] : run.model.weights()) CHECK(same_bytes(weight, before.at(name)));
  CHECK(max(gentle.state().at("updates")).item() == 0);

  SGD reckless(run.model.parameters(), {.lr = 1e300});
  reckless.zero_grad();
  CHECK(jobs_of_step(run, reckless) == alone);
  CHECK_ERROR(reckless.check(), "update", "step 1");
  for (const auto& [name, weight] : run.model.weights()) CHECK(same_bytes(weight, before.at(name)));
}

TEST_ON_GPUS("a weight that is another layer's input does not move while that layer's product reads it") {
  if (!has_stack(device)) return;
  const auto second_gradient = [&](bool steps) {
    manual_seed(1);
    Linear first(16, 8), second(16, 8);
    first.to(device, Precision::bf16), second.to(device, Precision::bf16);
    SGD optimizer({first.weight, second.weight}, {.lr = 1});
    const Tensor x = cast(normal({8, 16}), DType::bf16).to(device);
    const Tensor a = linear(x, first.weight.value()), b = linear(first.weight.value().detach(), second.weight.value());
    mse(b, a).backward();
    CHECK(second.weight.grad().storage()->is_deferred());
    const Profile profile;
    if (steps) optimizer.step();
    CHECK(jobs_named(profile, UpdateJob::name) == (steps ? 1 : 0));
    return second.weight.grad().values();
  };
  CHECK(second_gradient(true) == second_gradient(false));
}
