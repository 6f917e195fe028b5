// A replayed step must do just what the eager step does.
#include "check/compare.hpp"
#include "check/trainer.hpp"
#include "support.hpp"

using namespace dl;
using namespace dl::check;
using Values = std::vector<double>;

namespace {

Tensor trained(const TrainerOptions& options, int steps) {
  const Trainer trainer(options);
  for (int i = 0; i < steps; ++i) trainer.step();
  return trainer.weights();
}

}  // namespace

TEST_ON_ALL_DEVICES("eager and replayed training give the same bytes, through short last batches") {
  for (const Precision precision : {Precision::f32, Precision::bf16, Precision::f16}) {
    if (!has_precision(device, precision)) continue;
    TrainerOptions options{.device = device, .precision = precision, .dropout = 0.25};
    const Tensor start = trained(options, 0), eager = trained(options, 10);
    options.replay = true;
    CHECK_MESSAGE(same_bytes(trained(options, 10), eager), std::string(name_of(precision)));
    CHECK_FALSE(same_bytes(start, eager));
  }
}

TEST_ON(cuda, "the default model gives the same bytes eager, replayed, and without overlapping launches") {
  for (const TrainerOptions& model :
       {TrainerOptions{device, best_precision(device), false, true, 0, 1000, 256, 784, 256, 512, 2},
        TrainerOptions{device, best_precision(device), false, true, 0.1, 50'000, 40'000, 32, 64, 128, 2}}) {
    TrainerOptions options = model;
    const Card saved = driver(device).card;
    const Tensor eager = trained(options, 20);
    options.replay = true;
    CHECK(same_bytes(trained(options, 20), eager));
    driver(device).card.overlap_launches = false;
    CHECK(same_bytes(trained(options, 20), eager));
    driver(device).card = saved;
  }
}

TEST_ON_ALL_DEVICES("training moves the weights as the reference does") {
  constexpr int steps = 4;
  const TrainerOptions exact{.precision = Precision::f64, .adam = false, .dropout = 0.25};
  const Tensor start = trained(exact, 0), moved = trained(exact, steps) - start;
  for (const Precision precision : {Precision::f64, Precision::f32, Precision::tf32, Precision::bf16}) {
    if (!has_precision(device, precision)) continue;
    TrainerOptions options = exact;
    options.device = device;
    options.precision = precision;
    options.replay = true;
    const Tensor got = cast(trained(options, steps), DType::f64);
    const bool narrow = precision == Precision::tf32 || precision == Precision::bf16;
    // The masters are f32, so next to their own rounding only a narrow type's errors show in the movement.
    const Rounding rounding{dtype_of(precision), steps * options.hidden, narrow ? steps * 20 : 0,
                            precision == Precision::tf32};
    CHECK_MESSAGE((narrow ? compare(got - start, moved, rounding) : compare(got, start + moved, rounding)) == "",
                  std::string(name_of(precision)));
  }
}

TEST_ON_GPUS("a replayed step runs its C++ only to capture, and holds its memory steady") {
  const Parameter x(Tensor::zeros({3}, DType::f32, device));
  int calls = 0;
  const auto step = replayed([&] {
    ++calls;
    x.assign(x.master() + 1);
  });
  for (int i = 0; i < 3; ++i) step();
  const size_t live = memory_use(device).live;
  const int calls_so_far = calls;
  for (int i = 0; i < 7; ++i) step();
  CHECK(calls == calls_so_far);
  CHECK(memory_use(device).live == live);
  CHECK(x.master().values() == Values{10, 10, 10});
}

TEST_ON_GPUS("day 13's eager version calls a replayed step every time") {
  const Parameter x(Tensor::zeros({3}, DType::f32, device));
  const auto calls_in_five_steps = [&](const std::string& kernels) {
    choose_kernels(kernels);
    int calls = 0;
    const auto step = replayed([&] { ++calls, x.assign(x.master() + 1); });
    for (int i = 0; i < 5; ++i) step();
    return calls;
  };
  for (const char* kernels : {"13=graph", "best"}) {
    CHECK(calls_in_five_steps("13=eager") == 5);
    CHECK(calls_in_five_steps(kernels) == 1);
  }
  CHECK(x.master().values() == Values{20, 20, 20});
}

TEST_ON_ALL_DEVICES("a replay does not write over tensors that were made since its capture") {
  const Parameter x(ones({64}, DType::f32, device));
  const auto step = replayed([&] { x.assign((x.master() + 1) * 2 - 3); });
  step();
  step();
  const std::vector<Tensor> later{full({64}, 7, DType::f32, device), full({64}, 7, DType::f32, device),
                                  full({64}, 7, DType::f32, device)};
  step();
  for (const Tensor& tensor : later) CHECK(tensor.values() == Values(64, 7));
}

TEST_ON_ALL_DEVICES("gradients add up across replays") {
  for (const DType type : {DType::f32, DType::bf16}) {
    const Tensor x = ones({2, 8}, type, device), w = ones({1, 8}, type, device).requires_grad();
    const auto step = replayed([&] { sum(linear(x, w)).backward(); });
    for (int i = 0; i < 4; ++i) step();
    CHECK(w.grad().values() == Values(8, 8));
    w.zero_grad();
    for (int i = 0; i < 3; ++i) step();
    CHECK(w.grad().values() == Values(8, 6));
  }
}

TEST_ON_ALL_DEVICES("replayed dropout draws a new mask at each step, the same as eager dropout") {
  const Tensor x = ones({200}, DType::f32, device);
  Tensor y;
  const Tensor keys = key_source(device), own_keys = Tensor::empty(keys.shape(), keys.dtype());
  own_keys.copy_from(keys);
  const auto step = replayed([&] { y = dropout(x, 0.5, keys); });
  Values before;
  for (int i = 0; i < 4; ++i) {
    step();
    CHECK(y.values() != before);
    CHECK(y.values() == dropout(x.to(Device::cpu), 0.5, own_keys).values());
    before = y.values();
  }
}

TEST_ON_ALL_DEVICES("a replayed step follows eval(), new weights and a new precision") {
  Linear layer(1, 1, Activation::identity, false);
  Sequential model{layer, Dropout(0.5)};
  layer.weight.assign(ones({1, 1}));
  model.to(device);
  const Tensor x = ones({64, 1}, DType::f32, device);
  const Parameter largest(Tensor::zeros({}, DType::f32, device));
  const auto step = replayed([&] { largest.assign(max(model(x))); });
  const auto after_two_steps = [&] {
    step();
    step();
    return largest.master().item();
  };
  CHECK(after_two_steps() == 2);
  model.eval();
  CHECK(after_two_steps() == 1);
  layer.weight.assign(full({1, 1}, 257));
  CHECK(after_two_steps() == 257);
  model.to(device, Precision::f16);
  layer.weight.assign(full({1, 1}, 4097));
  CHECK(after_two_steps() == 4096);
}

TEST_ON_ALL_DEVICES("a replayed step may take several batches") {
  Batches batches(Tensor::from({1, 2, 4, 8, 16}, {5, 1}), {}, {.size = 2, .device = device, .shuffle = false});
  const Parameter total(Tensor::zeros({}, DType::f32, device));
  const auto step = replayed([&] {
    const Tensor first = sum(batches.next().x);
    total.assign(first + 100 * sum(batches.next().x));
  });
  for (int round = 0; round < 3; ++round) {
    for (const double expected : {1203, 316, 1612}) {
      step();
      CHECK(total.master().item() == expected);
    }
  }
}

TEST_ON_GPUS("reading a value in a replayed step throws, and the device works afterwards") {
  const Tensor x = ones({2}, DType::f32, device);
  const auto step = replayed([&] { sum(x).item(); });
  CHECK_ERROR((step(), step()), "replay");
  CHECK(sum(x).item() == 2);
}

TEST_ON_ALL_DEVICES("an epoch's loss weighs every row alike, whatever the batch size") {
  for (const int64_t size : {2, 8}) {
    const Tensor targets = Tensor::from({1, 1, 1, 1, std::sqrt(6.0)}, {5, 1});
    Batches batches(Tensor::zeros({5, 1}), targets, {.size = size, .device = device});
    LossMeter meter(device);
    const auto step = replayed([&] {
      const auto [x, y] = batches.next();
      mse(x, y, &meter);
    });
    for (int epoch = 0; epoch < 3; ++epoch) {
      meter.reset();
      for (int64_t i = 0; i < batches.per_epoch(); ++i) step();
      CHECK(meter.read().loss == doctest::Approx(2));
      CHECK(meter.read().count == 5);
    }
  }
}
