// AdamW, SGD, the schedule, clipping and loss scaling.
#include <thread>

#include "check/compare.hpp"
#include "support.hpp"

using namespace dl;
using Values = std::vector<double>;

namespace {

doctest::Approx about(double value) { return doctest::Approx(value).epsilon(1e-5).scale(0); }

Parameter parameter(const Values& values, const Shape& shape, Device device, Precision precision = Precision::f32) {
  Parameter made(Tensor::from(values, shape));
  made.to(device, precision);
  return made;
}

// One step, in which every element of every parameter has this gradient.
void step_with(Optimizer& optimizer, const std::vector<Parameter>& parameters, double gradient) {
  optimizer.zero_grad();
  for (const Parameter& p : parameters) (sum(p.value()) * gradient).backward();
  optimizer.step();
}

// y = w x in f16, from w = 1.
Linear half_model(Device device) {
  Linear model(1, 1, Activation::identity, false);
  model.weight.assign(ones({1, 1}));
  model.to(device, Precision::f16);
  return model;
}

Tensor loss_scale_of(const Module& model) { return model.state().at("loss_scale"); }

}  // namespace

TEST_ON_ALL_DEVICES("AdamW follows its definition, and decays matrices only") {
  const Parameter matrix = parameter({2}, {1, 1}, device, Precision::f64),
                  vector = parameter({2}, {1}, device, Precision::f64);
  AdamW optimizer({matrix, vector}, {.lr = 0.1, .beta1 = 0.8, .beta2 = 0.9, .eps = 0.01, .weight_decay = 0.5});
  double decayed = 2, plain = 2, mean = 0, square = 0;
  int step = 0;
  for (const double gradient : {1.0, -3.0, 0.25}) {
    step_with(optimizer, {matrix, vector}, gradient);
    ++step;
    mean = 0.8 * mean + 0.2 * gradient;
    square = 0.9 * square + 0.1 * gradient * gradient;
    const double move = 0.1 * mean / (1 - std::pow(0.8, step)) / (std::sqrt(square / (1 - std::pow(0.9, step))) + 0.01);
    decayed = decayed * (1 - 0.1 * 0.5) - move;
    plain -= move;
  }
  CHECK(check::compare(matrix.master(), full({1, 1}, decayed, DType::f64), {}) == "");
  CHECK(check::compare(vector.master(), full({1}, plain, DType::f64), {}) == "");
  CHECK(optimizer.steps() == 3);
}

TEST_ON_ALL_DEVICES("SGD gathers momentum, and leaves alone a parameter without a gradient") {
  const Parameter used = parameter({8}, {1, 1}, device), unused = parameter({8}, {1, 1}, device);
  SGD optimizer({unused, used}, {.lr = 0.5, .momentum = 0.5, .weight_decay = 0.25});
  step_with(optimizer, {used}, 2);  // velocity 2 + 2
  CHECK(used.master().item() == 6);
  step_with(optimizer, {used}, 2);  // velocity 2 + 2 + 1.5
  CHECK(used.master().item() == 3.25);
  CHECK(unused.master().item() == 8);
}

TEST_ON_ALL_DEVICES("an optimizer moves hundreds of parameters of all sizes") {
  std::vector<Parameter> parameters;
  for (int i = 0; i < 150; ++i)
    parameters.push_back(parameter(Values(1 + i * i % 37, i), {1 + i * i % 37}, device, Precision::bf16));
  SGD optimizer(parameters, {.lr = 1, .clip = 1e6});
  step_with(optimizer, parameters, 2);
  for (int i = 0; i < 150; ++i) CHECK(parameters[i].value().values() == Values(1 + i * i % 37, i - 2));
}

TEST_ON_ALL_DEVICES("clipping measures hundreds of parameters together") {
  std::vector<Parameter> parameters;
  for (int i = 0; i < 100; ++i) parameters.push_back(parameter({0}, {1}, device));
  SGD optimizer(parameters, {.lr = 1, .clip = 1});
  step_with(optimizer, parameters, 3);
  for (const Parameter& p : parameters) CHECK(p.master().item() == about(-0.1));
}

TEST_ON_ALL_DEVICES("a step refreshes all of a large compute copy") {
  for (const Precision precision : {Precision::bf16, Precision::f16}) {
    const Parameter w(normal({3, 11'113}));
    w.to(device, precision);
    AdamW optimizer({w}, {.lr = 0.5});
    step_with(optimizer, {w}, 1);
    CHECK(check::same_bytes(w.value(), cast(w.master(), dtype_of(precision))));
  }
}

TEST_ON_ALL_DEVICES("updates too small for bf16 add up in the master") {
  const Parameter w = parameter({1}, {1}, device, Precision::bf16);
  SGD optimizer({w}, {.lr = 0.001, .momentum = 0});
  for (int i = 0; i < 100; ++i) step_with(optimizer, {w}, 1);
  CHECK(w.master().item() == about(0.9));
  CHECK(w.grad().dtype() == DType::f32);
  CHECK(check::same_bytes(w.value(), cast(w.master(), DType::bf16)));
}

TEST_ON_ALL_DEVICES("Adam in f16 with a zero gradient changes nothing") {
  const Parameter w = parameter({1}, {1, 1}, device, Precision::f16);
  AdamW optimizer({w}, {.weight_decay = 0});
  step_with(optimizer, {w}, 0);
  CHECK(w.master().item() == 1);
  CHECK(w.value().item() == 1);
}

TEST_ON_ALL_DEVICES("Adam's step stays within the rate when a gradient's square is subnormal and eps is tiny") {
  const Parameter p = parameter({0}, {1}, device);
  AdamW optimizer({p}, {.lr = 0.5, .eps = 1e-30});
  step_with(optimizer, {p}, 1e-19);
  CHECK(p.master().item() < -0.25);
  CHECK(p.master().item() > -0.501);
}

TEST_ON_ALL_DEVICES("a new learning rate reaches eager and replayed steps alike") {
  for (const bool replay : {false, true}) {
    const Parameter w = parameter({1}, {1}, device);
    AdamW optimizer({w}, {.weight_decay = 0});
    std::function<void()> step = [&] { step_with(optimizer, {w}, 1); };
    if (replay) step = replayed(step);
    for (const double lr : {0.1, 0.01, 0.001}) {
      optimizer.set_lr(lr);
      step();
    }
    CHECK(w.master().item() == about(0.889));
  }
}

TEST_ON_ALL_DEVICES("the schedule warms up and then follows a cosine, in a replayed step") {
  const Parameter w = parameter({0}, {1}, device, Precision::f64);
  SGD optimizer({w}, {.lr = 1, .momentum = 0, .schedule = Schedule::cosine(41)});
  const auto step = replayed([&] { step_with(optimizer, {w}, -1); });
  for (int s = 0; s < 41; ++s) {
    const double before = w.master().item();
    step();
    CHECK(w.master().item() - before == about(s < 3 ? (s + 1) / 3.0 : (1 + std::cos(M_PI * (s - 3) / 38)) / 2));
  }
}

TEST_ON_ALL_DEVICES("clipping limits the norm of all gradients together, and leaves small ones alone") {
  const Parameter a = parameter({0}, {1}, device), b = parameter({0, 0, 0}, {3}, device);
  SGD optimizer({a, b}, {.lr = 1, .momentum = 0, .clip = 1});
  step_with(optimizer, {a, b}, 10);
  CHECK(a.master().item() == about(-0.5));
  step_with(optimizer, {a, b}, 0.25);
  CHECK(b.master().values()[2] == about(-0.75));
}

TEST_ON_ALL_DEVICES("loss scaling saves a gradient that f16 would lose") {
  const Linear model = half_model(device);
  (sum(model(ones({1, 1}, DType::f16, device))) * 0x1p-30).backward();
  CHECK(model.weight.grad().item() == 0x1p-30);
}

TEST_ON_ALL_DEVICES("an overflow skips the update and halves the loss scale, and calm doubles it") {
  const Linear model = half_model(device);
  const Tensor x = ones({1, 1}, DType::f16, device), target = Tensor::zeros({1, 1}, DType::f32, device);
  SGD optimizer(model.parameters(), {.lr = 0.25, .momentum = 0});
  const auto step = replayed([&] {
    optimizer.zero_grad();
    mse(model(x), target).backward();  // the gradient is 2, so it takes a scale of 16384 to stay under 65504
    optimizer.step();
  });
  step();
  step();
  CHECK(model.weight.master().item() == 1);
  CHECK(loss_scale_of(model).values()[0] == 16384);
  step();
  CHECK(model.weight.master().item() == 0.5);

  loss_scale_of(model).copy_from(Tensor::from({1024, 1999}, {2}, DType::f64));
  step();
  CHECK(loss_scale_of(model).values() == Values{2048, 0});
  CHECK(model.weight.master().item() == 0.25);
}

TEST_ON_ALL_DEVICES("a loss that is not finite stops the updates, and names its step") {
  const Parameter w = parameter({1}, {1}, device);
  SGD optimizer({w}, {.lr = 0.25, .momentum = 0});
  const auto train = [&] {
    for (const double target : {0.0, double(NAN), 0.0}) {
      optimizer.zero_grad();
      mse(w.value(), full({1}, target, DType::f32, device)).backward();
      optimizer.step();
    }
    optimizer.check();
  };
  CHECK_ERROR(train(), "step 2");
  CHECK_THROWS_AS(optimizer.check(), NonFiniteLoss);
  CHECK(w.master().item() == 0.5);
}

TEST_ON_ALL_DEVICES("an optimizer goes on exactly from its saved state") {
  const Parameter a = parameter({1, 2}, {1, 2}, device), b = parameter({0, 0}, {1, 2}, device);
  const AdamWOptions options{.lr = 0.1, .schedule = Schedule::cosine(5)};
  AdamW first({a}, options), second({b}, options);
  for (const double gradient : {1, -2}) step_with(first, {a}, gradient);
  b.assign(a.master());
  for (const auto& [name, tensor] : second.state()) tensor.copy_from(first.state().at(name));
  step_with(first, {a}, 3);
  step_with(second, {b}, 3);
  CHECK(check::same_bytes(a.master(), b.master()));
}

TEST_ON_ALL_DEVICES("AdamW counts each parameter's own steps") {
  const Parameter busy = parameter({1}, {1}, device), late = parameter({1}, {1}, device);
  AdamW optimizer({busy, late}, {.lr = 0.01});
  const auto alone = replayed([&] { step_with(optimizer, {busy}, 1); });
  for (int i = 0; i < (device == Device::simulated ? 100 : 1000); ++i) alone();
  for (int i = 0; i < 20; ++i) step_with(optimizer, {busy, late}, 1);
  CHECK(late.master().item() == about(0.8));
}

TEST_ON_ALL_DEVICES("a loss that is not finite stops every optimizer of its step, and no other") {
  const Parameter a = parameter({1}, {1}, device), b = parameter({1}, {1}, device), c = parameter({1}, {1}, device);
  SGD first({a}), second({b}), bystander({c}, {.lr = 0.25});
  const Tensor zero = Tensor::zeros({1}, DType::f32, device);
  huber(a.value() + b.value(), zero + INFINITY).backward();  // its gradients are finite
  for (SGD* optimizer : {&first, &second}) CHECK_ERROR((optimizer->step(), optimizer->check()), "loss", "step 1");
  CHECK(a.master().item() + b.master().item() == 2);
  mse(c.value(), zero).backward();
  bystander.step();
  bystander.check();
  CHECK(c.master().item() == 0.5);
}

TEST_ON_ALL_DEVICES("the loss scale moves once a step, however many optimizers there are") {
  Sequential model{half_model(device), half_model(device)};
  model.to(device, Precision::f16);
  SGD first({model.parameters()[0]}, {.lr = 0}), second({model.parameters()[1]}, {.lr = 0});
  const Tensor x = ones({1, 1}, DType::f16, device), target = Tensor::zeros({1, 1}, DType::f32, device);
  const auto step = replayed([&] {
    first.zero_grad(), second.zero_grad();
    mse(model(x), target).backward();
    first.step(), second.step();
  });
  for (const Values& expected : {Values{32768, 0}, {16384, 0}, {16384, 1}, {16384, 2}}) {
    step();
    CHECK(loss_scale_of(model).values() == expected);
  }
}

TEST_ON_ALL_DEVICES("modules with a loss scale each, or none, train under one optimizer or several") {
  const Tensor x = ones({1, 1}, DType::f32, device), target = Tensor::zeros({1, 1}, DType::f32, device);
  for (const std::string arrangement : {"one", "two", "apart", "f32 first"}) {
    Linear a = half_model(device), b = half_model(device);
    if (arrangement == "f32 first") a.to(device, Precision::f32);
    const SGDOptions options{.lr = 0.1, .momentum = 0};
    std::vector<SGD> optimizers{SGD({a.weight}, options), SGD({b.weight}, options)};
    if (arrangement == "one" || arrangement == "apart") optimizers = {SGD({a.weight, b.weight}, options)};
    for (int i = 0; i < 8; ++i) {
      for (const SGD& optimizer : optimizers) optimizer.zero_grad();
      if (arrangement == "apart") mse(a(x), target).backward();
      mse(arrangement == "apart" ? b(x) : b(a(x)), target).backward();
      for (SGD& optimizer : optimizers) optimizer.step();
    }
    for (const SGD& optimizer : optimizers) optimizer.check();
    CHECK_MESSAGE(std::max(a.weight.master().item(), b.weight.master().item()) < 0.6, arrangement);
  }
  CHECK(Sequential{half_model(device), half_model(device)}.state().size() == 2);
}

TEST_ON_ALL_DEVICES("a gradient that is not finite under a finite loss spoils no weight, and names its step") {
  for (const double gradient : {double(NAN), double(INFINITY), 1e30}) {  // the last one's square overflows
    const Parameter w = parameter({1}, {1}, device);
    AdamW optimizer({w}, {.lr = 0.25});
    const auto train = [&] {
      for (const double g : {1.0, gradient, 1.0}) step_with(optimizer, {w}, g);
      optimizer.check();
    };
    CHECK_ERROR(train(), "gradient", "step 2");
    CHECK(w.master().item() == about(0.75));
  }
}

TEST_ON_ALL_DEVICES("an update that f16 cannot hold is refused") {
  const Parameter w = parameter({60'000}, {1}, device, Precision::f16);
  SGD optimizer({w}, {.lr = 10'000});
  CHECK_ERROR((step_with(optimizer, {w}, -1), optimizer.check()), "step 1");
  CHECK(w.value().item() == 60'000);
}

TEST_ON_ALL_DEVICES("in f16, a gradient that no loss scale makes finite is an error") {
  const Linear model = half_model(device);
  SGD optimizer(model.parameters());
  const auto train = [&] {
    for (int i = 0; i < 40; ++i) {
      optimizer.zero_grad();
      sum(sqrt(model.weight.value() - 1)).backward();
      optimizer.step();
    }
    optimizer.check();
  };
  CHECK_ERROR(train(), "gradient", "step 31");
  CHECK(model.weight.master().item() == 1);
  CHECK(loss_scale_of(model).values()[0] == LossScale::least);
}

TEST_CASE("an optimizer checks its parameters and options") {
  const Parameter w(ones({2}));
  CHECK_ERROR(SGD({w, w}), "twice");
  CHECK_ERROR(SGD({w}, {.lr = -1}), "lr", "-1");
  CHECK_ERROR(SGD({w}).set_lr(NAN), "lr", "nan");
  CHECK_ERROR(SGD({w}, {.momentum = 9}), "momentum", "below 1");
  CHECK_ERROR(AdamW({w}, {.beta1 = 1.5}), "beta1", "1.5");
  CHECK_ERROR(AdamW({w}, {.beta2 = 1}), "beta2");
  CHECK_ERROR(AdamW({w}, {.eps = -1}), "eps");
  CHECK_ERROR(AdamW({w}, {.weight_decay = -1}), "weight_decay");
  CHECK_ERROR(AdamW({w}, {.clip = -1}), "clip");
  CHECK_ERROR(AdamW({w}, {.schedule = Schedule::cosine(-5)}), "schedule");
}

TEST_CASE("a loss that is not finite on one thread does not stop a model on another") {
  const Parameter healthy = parameter({1}, {1}, Device::cpu), broken = parameter({INFINITY}, {1}, Device::cpu);
  SGD optimizer({healthy}, {.lr = 0.25});
  mse(healthy.value(), Tensor::zeros({1})).backward();
  std::jthread([&] { mse(broken.value(), Tensor::zeros({1})); }).join();
  optimizer.step();
  CHECK(healthy.master().item() == 0.5);
}
