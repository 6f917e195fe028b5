// Deferred gradients, and the optimizer's update in their epilogue.
#include <thread>
#include <utility>

#include "model_support.hpp"

using namespace dl;
using namespace dl::check;
using namespace dl::test;

TEST_ON_GPUS("an update in the gradients' epilogue is the ordinary one, and gradients can be read after it") {
  const bool is_hopper = has_stack(device);
  choose_kernels("15=overlapped");
  check_update<AdamW>({9, 24, 16, 24, 1, 4}, device, false);  // too few weights
  if (!is_hopper) return;
  driver(device).card.multiprocessors = 1;
  check_update<AdamW>({9, 24, 64, 92, 1, 4}, device);          // each half of dz has columns to spare
  check_update<SGD>({5, 8, 40, 24, 6, 2}, device);             // more than one launch holds
  check_update<AdamW>({19, 75, 70, 81, 1, 3}, device, false);  // ragged rows
}

TEST_ON_GPUS("large weights are updated in the epilogue too") {
  if (!has_stack(device)) return;
  choose_kernels("18=paired");
  driver(device).card.multiprocessors = 4;
  check_update<SGD>({33, 0, 1672, 160, 1, 0, false}, device);
  if (device == Device::cuda) {
    check_update<AdamW>({700, 0, 1024, 1160, 2, 0}, device);
    check_update<SGD>({300, 0, 1004, 772, 1, 0}, device);
  }
}

TEST_ON_GPUS("an update rides on gradients in fp8 too") {
  if (!has_stack(device)) return;
  driver(device).card.multiprocessors = 1;
  check_update<SGD>({19, 0, 136, 72, 1, 0}, device, true, Precision::fp8);
  if (device == Device::cuda) check_update<SGD>({700, 0, 512, 1160, 2, 0}, device, true, Precision::fp8);
}

TEST_ON_GPUS("deferred gradients add up, survive a write to the input, and heed a loss that is not finite") {
  const Run once({9, 24, 16, 24, 1, 4}, device, Precision::f16), twice({9, 24, 16, 24, 1, 4}, device, Precision::f16);
  choose_kernels("15=overlapped");
  for (const Run* run : {&once, &twice}) {
    for (const Parameter& p : run->model.parameters()) p.to(device, Precision::f16);
  }
  const std::vector<Parameter> single = once.model.parameters(), doubled = twice.model.parameters();
  once.pass();
  once.x.copy_from(Tensor::zeros(once.x.shape(), DType::f16));
  SGD still(doubled, {.lr = 0});
  const auto step = replayed([&] { twice.pass(), still.step(); });  // with no zero_grad()
  for (int i = 0; i < 4; ++i) step();
  for (size_t i = 0; i < single.size(); ++i) CHECK(distance(doubled[i].grad(), 4 * single[i].grad()) < 1e-6);

  SGD optimizer(single);
  const NamedTensors before = once.model.weights();
  optimizer.zero_grad();
  huber(once.model(once.x), once.target + INFINITY).backward();
  CHECK_ERROR((optimizer.step(), optimizer.check()), "loss", "step 1");
  for (const auto& [name, weight] : once.model.weights()) CHECK(same_bytes(weight, before.at(name)));
}

TEST_ON_GPUS("a gradient of an earlier step can be read during a later one") {
  if (!has_stack(device)) return;
  driver(device).card.multiprocessors = 1;
  choose_kernels("15=overlapped");
  const auto both_gradients = [&](bool reads_at_once) {
    const Run run({9, 24, 64, 96, 1, 4}, device, Precision::bf16);
    const Parameter weight = run.model.parameters()[4];  // down
    SGD optimizer(run.model.parameters());
    run.pass(), optimizer.step();
    const Tensor old = weight.grad();
    if (reads_at_once) old.buffer();
    optimizer.zero_grad();
    run.x.copy_from(run.x.detach() * 2);
    run.pass();
    return std::vector{old.values(), weight.grad().values()};
  };
  CHECK(both_gradients(false) == both_gradients(true));
}

TEST_ON_GPUS("a backward may write to a tensor that it has handed on, and a CPU's thread leaves deferred work alone") {
  choose_kernels("15=overlapped");
  const auto gradients = [&](bool shares) {
    const Run first({9, 0, 16, 24, 1, 0}, device, Precision::f16);
    GatedBlock second(16, 24);
    second.to(device, Precision::f16);
    for (const Parameter& p : second.parameters()) p.to(device, Precision::f16);
    for (const Parameter& p : first.model.parameters()) p.to(device, Precision::f16);
    const Tensor shared = empty_like(first.x);
    const auto tap = [&](const Tensor& h) {
      const Tensor narrow = cast(h, DType::f16);
      return record("tap", narrow.detach(), {narrow}, [&](const Tensor& dy) {
        shared.copy_from(dy);
        return Gradients{shares ? shared : dy};
      });
    };
    sum(square(cast(tap(second(tap(first.model(first.x)))), DType::f32))).backward();
    const Tensor queued = first.model.parameters().back().grad();
    std::jthread([] { replayed([] { sum(Tensor::zeros({2}).requires_grad()).backward(); })(); }).join();
    CHECK(queued.storage()->is_deferred());
    return second.parameters().back().grad().values();
  };
  CHECK(gradients(true) == gradients(false));
}

TEST_ON_GPUS("a gradient whose kernel has failed is never read as if it were there") {
  choose_kernels("15=overlapped");
  const Run run({9, 24, 16, 24, 1, 4}, device, Precision::f16);
  for (const Parameter& p : run.model.parameters()) p.to(device, Precision::f16);
  SGD optimizer(run.model.parameters());
  run.pass();
  const auto before =
      std::exchange(watch_launcher, [](const Launcher&, Device, const char*, const void*) -> bool { fail("no room"); });
  CHECK_ERROR(optimizer.step(), "no room");
  watch_launcher = before;
  for (int i = 0; i < 2; ++i) CHECK_ERROR(optimizer.step(), "lost this result");
}

TEST_ON_GPUS("a gradient is stored after all if a user's op still holds the dy that it came from") {
  if (!has_stack(device)) return;
  driver(device).card.multiprocessors = 1;
  for (const char* kernels : {"15=overlapped", "18=folded", "18=paired"}) {
    choose_kernels(kernels);
    const auto gradient_of_down = [&](bool holds_dy) {
      const Run run({9, 0, 64, 96, 1, 0}, device, Precision::bf16);
      const Tensor y = cast(run.model(run.x), DType::bf16), dy = cast(run.target, DType::bf16);
      SGD optimizer(run.model.parameters());
      sum(record("tap", y.detach(), {y}, [&](const Tensor&) { return Gradients{holds_dy ? dy : dy * 1}; })).backward();
      optimizer.step();
      dy.copy_from(dy * 2);
      const Tensor gradient = run.model.parameters().back().grad();
      CHECK_MESSAGE(gradient.storage()->is_deferred() == !holds_dy, kernels);
      return gradient;
    };
    CHECK(distance(gradient_of_down(true), gradient_of_down(false)) < 1e-6);
  }
}

TEST_ON_GPUS("a first Linear's gradient is refused if its input has changed since forward") {
  if (!has_stack(device)) return;
  for (const char* kernels : {"15=overlapped", "18=folded"}) {
    choose_kernels(kernels);
    const Run run({9, 8, 16, 8, 1, 0}, device, Precision::bf16);
    const Tensor y = run.model(run.x);
    run.x.copy_from(run.x * 2);
    CHECK_ERROR(mse(y, run.target).backward(), "has changed");
  }
}
