// The graph: how gradients flow, add up and are freed, and the checks that users can call.
#include "check/trial.hpp"
#include "support.hpp"

using namespace dl;
using Values = std::vector<double>;

namespace {

Tensor leaf(const Values& values, Device device = Device::cpu, DType type = DType::f64) {
  return Tensor::from(values, {static_cast<int64_t>(values.size())}, type, device).requires_grad();
}

// x^2, with a backward whose slope at the last element is scaled by `flaw`.
Tensor flawed_square(const Tensor& x, double flaw) {
  return record("flawed_square", square(x.detach()), {x}, [=](const Tensor& dy) {
    return Gradients{dy * 2 * x.detach() * Tensor::from({1, 1, flaw}, {3}, DType::f64)};
  });
}

}  // namespace

TEST_ON_ALL_DEVICES("a value that is used three times gets all three gradients") {
  const Tensor x = leaf({3}, device, DType::f32), h = 2 * x;
  sum(h * h + h).backward();
  CHECK(x.grad().item() == 26);
}

TEST_ON_ALL_DEVICES("gradients add up over backward calls until they are zeroed") {
  const Tensor x = leaf({1, 2}, device);
  CHECK_FALSE(x.grad().defined());
  sum(square(x)).backward();
  sum(x).backward();
  CHECK(x.grad().values() == Values{3, 5});
  x.zero_grad();
  sum(x).backward();
  CHECK(x.grad().values() == Values{1, 1});
}

TEST_ON_ALL_DEVICES("two leaves that were handed the same gradient do not share it") {
  const Tensor a = leaf({1, 2}, device), b = leaf({3, 4}, device);
  sum(a + b).backward();
  sum(5 * a).backward();
  CHECK(a.grad().values() == Values{6, 6});
  CHECK(b.grad().values() == Values{1, 1});
}

TEST_ON_ALL_DEVICES("every op may be given the same tensor twice") {
  using namespace check;
  int tried = 0;
  for (const Op& op : ops()) {
    const Trial trial{{4, 4, 4}, DType::f32, device};
    const std::vector<Input> described = op.inputs(trial.size);
    for (size_t second = 1; second < described.size(); ++second) {
      for (size_t first = 0; first < second; ++first) {
        if (described[first].shape != described[second].shape) continue;
        if (described[first].role > Role::weight || described[second].role > Role::weight) continue;
        Tensors inputs = make_inputs(op, trial);
        const Tensor a = inputs[first].detach().requires_grad(), b = a.detach().requires_grad(),
                     both = a.detach().requires_grad();
        const auto backward_from = [&](const Tensor& one, const Tensor& other) {
          inputs[first] = one;
          inputs[second] = other;
          const Tensor y = op.function(inputs);
          if (y.tracks_grad()) sum(square(y)).backward();
          return y.tracks_grad();
        };
        if (!backward_from(a, b) || !backward_from(both, both)) continue;
        CHECK_MESSAGE(compare(both.grad(), a.grad() + b.grad(), {DType::f32}) == "", op.name);
        ++tried;
      }
    }
  }
  CHECK(tried > 50);
}

TEST_ON_ALL_DEVICES("an input gets its gradient when no other input wants one") {
  using namespace check;
  for (const char* name :
       {"divide", "glu silu", "layer_norm", "matmul", "linear silu", "norm_linear wide", "gated block silu"}) {
    for (const DType type : {DType::f32, DType::bf16}) {
      const Op& op = find_op(name);
      for (size_t only = 0; only < op.inputs({1, 1}).size(); ++only) {
        Op frozen = op;
        frozen.inputs = [&](Size size) {
          std::vector<Input> inputs = op.inputs(size);
          for (size_t i = 0; i < inputs.size(); ++i) inputs[i].role = i == only ? inputs[i].role : Role::constant;
          return inputs;
        };
        CHECK(check::check(frozen, {{5, 16, 8}, type, device}) == "");
      }
    }
  }
}

TEST_ON_ALL_DEVICES("a weight may be shared between layers, or be the result of an op") {
  using namespace check;
  Op tied = find_op("gated block silu"), derived = tied;
  const auto block = tied.function;
  tied.function = [=](const Tensors& x) { return block({block(x), x[1], x[2], x[3]}); };
  tied.stores *= 2;
  derived.function = [=](const Tensors& x) { return block({x[0], 2 * x[1], -x[2], reshape(x[3], x[3].shape())}); };
  for (const DType type : {DType::f32, DType::bf16}) {
    CHECK(check::check(tied, {{9, 16, 24}, type, device}) == "");
    CHECK(check::check(derived, {{9, 16, 24}, type, device}) == "");
  }
}

TEST_CASE("ties: maximum shares the gradient, and max gives it to the first") {
  const Tensor a = leaf({1, 2, 2}), b = leaf({1, 3, 0}), c = leaf({1, 2, 2});
  (sum(maximum(a, b)) + max(c)).backward();
  CHECK(a.grad().values() == Values{0.5, 0, 1});
  CHECK(b.grad().values() == Values{0.5, 1, 0});
  CHECK(c.grad().values() == Values{0, 1, 0});
}

TEST_CASE("a chain of 100,000 ops neither overflows the stack nor leaks") {
  const size_t before = memory_use(Device::cpu).live;
  for (const bool with_backward : {true, false}) {
    const Tensor x = leaf({0});
    Tensor y = x;
    for (int i = 0; i < 100'000; ++i) y = y + 1;
    CHECK(y.item() == 100'000);
    if (!with_backward) continue;
    sum(y).backward();
    CHECK(x.grad().item() == 1);
  }
  CHECK(memory_use(Device::cpu).live == before);
}

TEST_CASE("backward frees the graph, and a second backward says so") {
  const Tensor x = ones({1 << 16}).requires_grad();
  const size_t before = memory_use(Device::cpu).live;
  const Tensor y = sum(sin(sin(sin(x))));
  CHECK(memory_use(Device::cpu).live >= before + 2 * x.bytes());
  y.backward();
  x.zero_grad();
  CHECK(memory_use(Device::cpu).live < before + x.bytes());
  CHECK_ERROR(y.backward(), "backward");
}

TEST_CASE("NoGrad and detach stop the recording") {
  const Tensor x = leaf({3});
  {
    const NoGrad outer;
    { const NoGrad inner; }
    CHECK_FALSE((x * x).tracks_grad());
  }
  sum(x * x.detach()).backward();
  CHECK(x.grad().item() == 3);
}

TEST_ON_ALL_DEVICES("DetectNan names the first op to make a NaN") {
  const Tensor x = leaf({-1, 0}, device, DType::f32);
  {
    const DetectNan detect;
    CHECK_ERROR(exp(log(x)), "log", "NaN");
    const Tensor y = sum(sqrt(slice(x, 0, 1, 2)) * 0);  // the slope is 0 times infinity
    CHECK_ERROR(y.backward(), "sqrt", "NaN");
  }
  CHECK(std::isnan(log(x).values()[0]));
}

TEST_CASE("gradcheck passes a right backward, and names the input, index and values of a wrong one") {
  const std::vector<Tensor> inputs{leaf({1, 1, 1}), leaf({1, 2, 4})};
  const auto with_flaw = [&](double flaw) {
    return gradcheck([=](const std::vector<Tensor>& x) { return x[0] + flawed_square(x[1], flaw); }, inputs);
  };
  CHECK(with_flaw(1).passed);
  CHECK_FALSE(with_flaw(1.0001).passed);
  CHECK_FALSE(with_flaw(NAN).passed);
  const std::string message = with_flaw(1.5).message;
  for (const char* part : {"input 1", "[2]", "backward gives", "differences give"})
    CHECK_MESSAGE(message.find(part) != std::string::npos, message);
  CHECK(inputs[1].values() == Values{1, 2, 4});
  CHECK_FALSE(inputs[1].grad().defined());
  CHECK_ERROR(gradcheck([](const std::vector<Tensor>& x) { return x[0]; }, {ones({2})}), "f64");
}
