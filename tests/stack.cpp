// Day 20's stack and head, and the loss inside them.
#include <thread>
#include <utility>

#include "model_support.hpp"

using namespace dl;
using namespace dl::check;
using namespace dl::test;

namespace {

void check_stack(const Model& m, Device device, Precision precision, int stacks = 1) {
  check_model(m, device, precision, "20=cluster", {{"stack", stacks}, {"stack backward", stacks}});
}

}  // namespace

TEST_ON_GPUS("a stack is right on whole and ragged shapes") {
  if (!has_stack(device)) return;
  check_stack({32, 128, 256, 128, 1, 10}, device, Precision::bf16);
  // Each of these has a kernel of its own, but for the last.
  for (const Activation f : {Activation::gelu_tanh, Activation::silu, Activation::relu, Activation::gelu,
                             Activation::sigmoid, Activation::identity, Activation::softplus}) {
    for (const int width : {16, 80, 136}) {  // one, two and four boxes, at which no z rounds across ReLU's kink
      for (const double dropout : {0.0, 0.25})
        check_stack({3, 8, width, 24, 1, 2, dropout == 0, dropout, f}, device, Precision::bf16);
    }
  }
  check_stack({37, 75, 50, 77, 2, 3}, device, Precision::f16);
  check_stack({5, 9, 201, 30, 1, 70, false}, device, Precision::f16);
  check_stack({5, 9, 100, 600, 1, 4}, device, Precision::f16);  // four blocks own no columns, and all have units
  check_stack({33, 16, 24, 40, 2, 1, true, 0.25}, device, Precision::bf16);
}

TEST_ON_GPUS("a stack is right with several chunks a block, without its ends, and when it is too deep for one kernel") {
  if (!has_stack(device)) return;
  check_stack({7, 1100, 40, 600, 1, 530}, device, Precision::f16);
  check_stack({9, 0, 35, 24, 2, 0}, device, Precision::f16);
  check_stack({9, 12, 16, 8, 0, 4}, device, Precision::f16);
  check_stack({3, 8, 16, 8, 8, 2, false}, device, Precision::f16, 2);
}

TEST_ON(cuda, "a stack is right with more clusters than run at one time") {
  if (has_stack(device)) check_stack({1500, 784, 256, 512, 2, 10, true, 0.1}, device, Precision::bf16);
}

TEST_ON_GPUS("a stack gives the same bytes in evaluation, and leaves wide models and misfits to their layers") {
  if (!has_stack(device)) return;
  const Run run({9, 12, 16, 24, 1, 4}, device, Precision::bf16);
  const Tensor y = run.pass();
  const NoGrad no_grad;
  CHECK(same_bytes(run.model(run.x), y));
  const Profile profile;
  const Run wide({2, 8, 264, 8, 1, 2}, device, Precision::bf16);
  wide.model(wide.x);
  CHECK(jobs_named(profile, "stack") == 0);
  Sequential misfit{Linear(12, 16), GatedBlock(16, 8), GatedBlock(24, 8)};
  misfit.to(device, Precision::bf16);
  CHECK_ERROR(misfit(run.x), "residual_block", "shapes");
}

// ---- The loss inside the stack

namespace {

// The loss, the meter, the logits and every gradient. `between` is called before backward.
std::vector<Tensor> classified(const Model& m, Device device, int steps,
                               const std::function<void(Tensor, Tensor)>& between = {}) {
  const Run run(m, device, Precision::bf16);
  const Tensor labels = cast(floor(uniform({m.rows}, 0, double(m.outputs))), DType::i32).to(device);
  const LossMeter meter(device);
  const Profile profile;
  const Tensor logits = run.model(run.x), loss = cross_entropy(logits, labels, {0.1, &meter});
  if (between) between(logits, labels);
  loss.backward();
  CHECK(jobs_named(profile, "cross-entropy") == 1 - steps);
  if (preference().version == "head") {
    CHECK(jobs_named(profile, "head") == 2 - steps);
  } else {
    CHECK(jobs_named(profile, "stack, loss and backward") == steps);
    CHECK(jobs_named(profile, "stack") == 1 - steps);
  }
  std::vector<Tensor> all{loss.detach(), meter.state(), logits.detach()};
  if (run.x.tracks_grad()) all.push_back(run.x.grad());
  for (const Parameter& p : run.model.parameters()) all.push_back(p.grad());
  return all;
}

void read_logits(Tensor logits, Tensor) { logits.values(); }

// A slope may differ in its last bit, since its row is added up in another order, and then round the other way.
void check_one_against_three(const Model& m, Device device, const char* kernels) {
  choose_kernels(kernels);
  const std::vector<Tensor> one = classified(m, device, 1), three = classified(m, device, 0, read_logits);
  for (size_t i = 0; i < one.size(); ++i) {
    CHECK_MESSAGE(distance(one[i], three[i]) < (i < 3 ? 1e-6 : unit_roundoff(DType::bf16)), "tensor ", i);
  }
}

}  // namespace

TEST_ON_GPUS("a whole step in one kernel gives what three kernels do") {
  if (!has_stack(device)) return;
  std::vector<Model> models{{70, 75, 50, 77, 2, 10, true, 0.25}, {5, 0, 24, 16, 1, 64}, {33, 9, 16, 8, 0, 2}};
  if (device == Device::cuda) models.push_back({445, 784, 256, 512, 2, 37});
  for (const Model& m : models) check_one_against_three(m, device, "20=cluster");
  classified({5, 8, 24, 16, 1, 65}, device, 0);  // too many classes
}

TEST_ON_GPUS("a waiting pass runs before any job, write or read that could tell") {
  if (!has_stack(device)) return;
  const Model m{9, 12, 16, 24, 1, 4};
  const std::vector<Tensor> want = classified(m, device, 0, read_logits);
  const auto other_job = [](Tensor, Tensor labels) { labels + 1; };
  const auto write = [](Tensor, Tensor labels) { labels.copy_from(Tensor::zeros(labels.shape(), DType::i32)); };
  const auto other_thread = [](Tensor logits, Tensor) { std::jthread([&] { logits.values(); }).join(); };
  for (const auto& got :
       {classified(m, device, 0, other_job), classified(m, device, 0, write), classified(m, device, 0, other_thread)}) {
    for (size_t i = 0; i < want.size(); ++i) CHECK(same_bytes(got[i], want[i]));
  }

  const Run run(m, device, Precision::bf16);
  const Tensor labels = Tensor::zeros({9}, DType::i32, device);
  const LossMeter meter(device);
  for (int i = 0; i < 2; ++i) cross_entropy(run.model(run.x), labels, {.meter = &meter});  // dropped, with no backward
  CHECK(meter.read().count == 18);
  (cross_entropy(run.model(run.x), labels) * 2).backward();
  const Tensor doubled = run.model.parameters()[0].grad();
  SGD(run.model.parameters()).zero_grad();
  cross_entropy(run.model(run.x), labels).backward();
  CHECK(distance(doubled, run.model.parameters()[0].grad() * 2) < unit_roundoff(DType::bf16));
}

TEST_ON_GPUS("a loss inside a stack or head notes a bad label, and one whose kernel has failed is not read") {
  if (!has_stack(device)) return;
  SUBCASE("stack") { choose_kernels("20=cluster"); }
  SUBCASE("head") { choose_kernels("20=head"); }
  const Run run({40, 12, 16, 24, 1, 4}, device, Precision::bf16);
  std::vector<double> labels(40);
  const LossMeter meter(device);
  const auto loss_of = [&] {
    const Tensor on_device = Tensor::from(labels, {40}, DType::i32, device);
    return cross_entropy(run.model(run.x), on_device, {.meter = &meter});
  };
  const Tensor lost = loss_of();
  const auto before =
      std::exchange(watch_launcher, [](const Launcher&, Device, const char*, const void*) -> bool { fail("no room"); });
  CHECK_ERROR(lost.backward(), "no room");
  watch_launcher = before;
  CHECK_ERROR(lost.item(), "lost this result");
  CHECK(meter.read().count == 0);
  labels[35] = 4;
  const Tensor loss = loss_of();
  loss.backward();
  CHECK_ERROR(loss.item(), "label", "35");
}

// ---- The head

// With one SM, the teams have 1, 2 and 8 warps. In the first model a block has a second turn, and in the third a warp
// has a second strip.
TEST_ON_GPUS("a head is right by itself, and with the loss inside") {
  if (!has_stack(device)) return;
  std::vector<Model> models{{270, 0, 24, 0, 0, 10}, {70, 0, 72, 0, 0, 9}, {5, 0, 296, 0, 0, 16}, {16, 0, 8, 0, 0, 2}};
  if (device == Device::cuda)
    models.insert(models.end(), {{9001, 0, 1048, 0, 0, 7}, {40'000, 0, 72, 0, 0, 3}, {700, 24, 512, 64, 1, 9}});
  if (device != Device::cuda) driver(device).card.multiprocessors = 1;
  for (const Model& m : models) {
    check_model(m, device, Precision::bf16, "20=head", {{"head", 2}});
    // In a longer batch, x's gradient is too small for f16.
    if (m.rows < 1000) check_model(m, device, Precision::f16, "20=head", {{"head", 2}});
    check_one_against_three(m, device, "20=head");
  }
}

TEST_ON_GPUS("the planner takes a head, but not with more outputs or with rows that are unaligned or too long") {
  if (!has_stack(device)) return;
  const auto heads = [&](int64_t width, int64_t outputs, int64_t offset = 0) {
    const Run run({3, 0, width, 0, 0, outputs}, device, Precision::bf16);
    const Profile profile;
    run.model(normal({4 * width}, DType::bf16, device).alias({3, width}, offset)).values();
    return jobs_named(profile, "head");
  };
  CHECK(heads(16, 16) == 1);
  CHECK(heads(16, 17) == 0);
  CHECK(heads(20, 16) == 0);
  CHECK(heads(16, 16, 4) == 0);
  CHECK(heads(1032, 2) == 0);  // for so few rows
  choose_kernels("20=head");
  CHECK(heads(1032, 2) == 1);
  CHECK(heads(4096, 16) == 0);
}

TEST_ON_GPUS("a last Linear may have no bias, or one of -inf that rules a class out") {
  if (!has_stack(device)) return;
  const auto gradient = [](Device on, bool with_bias) {
    manual_seed(1);
    const auto leaf = [&](const Tensor& t) { return cast(t, DType::bf16).to(on).requires_grad(); };
    const Tensor x = leaf(normal({5, 16})), gain = leaf(ones({16})), weight = leaf(normal({3, 16}) / 4);
    const Tensor bias = with_bias ? leaf(Tensor::from({1, -INFINITY, 0}, {3})) : Tensor();
    cross_entropy(norm_linear(x, gain, weight, bias, {.wide_output = true}), Tensor::zeros({5}, DType::i32, on))
        .backward();
    return x.grad();
  };
  for (const char* kernels : {"20=head", "15=overlapped"}) {
    choose_kernels(kernels);
    for (const bool with_bias : {false, true}) {
      const double error = distance(gradient(device, with_bias), gradient(Device::cpu, with_bias));
      CHECK_MESSAGE(error < std::sqrt(20.0) * unit_roundoff(DType::bf16), kernels);
    }
  }
}

TEST_ON_GPUS("a stack or a head takes day 7's losses inside too") {
  if (!has_stack(device)) return;
  using Loss = Tensor (*)(const Tensor&, const Tensor&, const LossMeter*);
  const Loss narrow_huber = [](const Tensor& y, const Tensor& t, const LossMeter* meter) {
    return huber(y, t, 0.5, meter);
  };
  enum class Read { nothing, prediction, loss };
  const auto results = [&](Loss loss_of, int64_t outputs, Read read) {
    const Run run({37, 12, 16, 24, 1, outputs}, device, Precision::bf16);
    const Tensor target = sigmoid(run.target);
    const LossMeter meter(device);
    const Profile profile;
    const Tensor y = run.model(run.x);
    if (read == Read::prediction) y.values();
    const Tensor loss = loss_of(y, target, &meter);
    if (read == Read::loss) loss.item();
    loss.backward();
    CHECK(jobs_named(profile, "point loss") == (read == Read::nothing ? 0 : 1));
    std::vector<Tensor> all{loss.detach(), meter.state()};
    for (const Parameter& p : run.model.parameters()) all.push_back(p.grad());
    return all;
  };
  for (const char* kernels : {"20=cluster", "20=head"}) {
    choose_kernels(kernels);
    for (const auto& [loss_of, outputs] :
         {std::pair<Loss, int>{mse, 1}, {narrow_huber, 11}, {binary_cross_entropy, 3}}) {
      const std::vector<Tensor> one = results(loss_of, outputs, Read::nothing),
                                apart = results(loss_of, outputs, Read::prediction),
                                later = results(loss_of, outputs, Read::loss);
      for (size_t i = 0; i < one.size(); ++i) {
        CHECK_MESSAGE(distance(one[i], apart[i]) < (i < 2 ? 1e-6 : unit_roundoff(DType::bf16)), kernels, ", tensor ",
                      i);
        CHECK(same_bytes(later[i], apart[i]));
      }
    }
    const Run run({5, 12, 16, 24, 1, 1}, device, Precision::bf16);
    const Tensor too_large = full({5, 1}, 2, DType::f32, device),
                 loss = binary_cross_entropy(run.model(run.x), too_large);
    loss.backward();
    CHECK_ERROR(loss.item(), "0 to 1");
  }
}
