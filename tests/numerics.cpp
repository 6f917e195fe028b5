// Inputs with known right answers, where careless formulas overflow, cancel or lose a NaN.
#include <sstream>

#include "check/compare.hpp"
#include "support.hpp"

using namespace dl;

namespace {

// Right to the digits that are given: six or seven.
doctest::Approx about(double value) { return doctest::Approx(value).epsilon(5e-6).scale(0); }

struct Point {
  double value, slope;
};

Point at(const std::function<Tensor(const Tensor&)>& function, double x, Device device, DType type = DType::f32) {
  const Tensor input = Tensor::from({x}, {1}, type, device).requires_grad();
  const Tensor y = function(input);
  sum(y).backward();
  return {y.item(), input.grad().item()};
}

Activation activation_named(const std::string& name) {
  for (int i = 0; i < AnyActivation::count; ++i) {
    if (name == AnyActivation::at(i).name()) return AnyActivation::at(i);
  }
  fail("no activation is called ", name);
}

}  // namespace

// The file's values were computed with mpmath at 400 digits.
TEST_ON_ALL_DEVICES("activations and their derivatives keep their digits far into the tails") {
  std::string text = test::read_bytes("tests/activations.csv");
  std::replace(text.begin(), text.end(), ',', ' ');
  std::istringstream lines(text.substr(text.find('\n')));
  int rows = 0;
  for (std::string name, x, value, slope; lines >> name >> x >> value >> slope; ++rows) {
    const auto number = [](const std::string& digits) { return std::strtod(digits.c_str(), nullptr); };
    for (const DType type : {DType::f64, DType::f32}) {
      const Point got =
          at([&](const Tensor& t) { return activate(t, activation_named(name)); }, number(x), device, type);
      // A tail is exp(u), with u near its logarithm. Rounding u makes a relative error of |u| roundoffs.
      const auto near = [&](double a, double b) {
        const double exponent = b == 0 ? 0 : std::fabs(std::log(std::fabs(b)));
        const double smallest_normal = type == DType::f32 ? 0x1p-126 : 0x1p-1022;
        return std::fabs(a - b) <=
               (16 + 4 * exponent) * check::unit_roundoff(type) * std::fmax(std::fabs(b), smallest_normal);
      };
      CHECK_MESSAGE(near(got.value, number(value)), name, "(", x, ") is ", got.value, ", not ", value);
      CHECK_MESSAGE(near(got.slope, number(slope)), name, "'(", x, ") is ", got.slope, ", not ", slope);
    }
  }
  CHECK(rows == 119);
}

// In floats a CPU uses a fitted polynomial, which could be wrong between any two of the points above.
TEST_CASE("GELU in floats follows erfc() in doubles all along the line") {
  const Tensor x = arange(26'000, DType::f32) / 1000 - 13;
  const std::vector<double> xs = x.values(), ys = gelu(x).values();
  double worst = 0;
  for (size_t i = 0; i < xs.size(); ++i) {
    const double right = xs[i] * std::erfc(-xs[i] / std::sqrt(2.0)) / 2;
    const double roundoffs = std::fabs(ys[i] - right) / (std::fabs(right) * 0x1p-24 + 1e-300);
    worst = std::max(worst, roundoffs - xs[i] * xs[i] / 2);  // that much comes from rounding exp()'s argument
  }
  CHECK(worst < 8);  // what check/compare.cpp allows a library's function
}

TEST_ON_ALL_DEVICES("GEGLU gives the known values") {
  const Tensor gate = full({1}, 1, DType::f32, device).requires_grad(),
               up = full({1}, 2, DType::f32, device).requires_grad();
  const Tensor y = geglu(gate, up);
  sum(3 * y).backward();
  CHECK(y.item() == about(1.682384));
  CHECK(gate.grad().item() == about(6.497785));
  CHECK(up.grad().item() == about(2.523576));
}

TEST_ON_ALL_DEVICES("large inputs neither overflow nor cancel") {
  CHECK(at(softplus, 95, device).value == 95);
  CHECK(at(softplus, 95, device).slope == 1);
  CHECK(at(softplus, -20, device).value == about(2.06115e-9));
  CHECK(at(sigmoid, 20, device).slope == about(2.06115e-9));
  CHECK(at(dl::tanh, 10, device).slope == about(8.24461e-9));
  CHECK(at(sigmoid, -200, device).slope == 0);
  for (const DType type : {DType::f32, DType::bf16}) {
    CHECK(at(gelu_tanh, 1e20, device, type).slope == 1);
    CHECK(at(gelu_tanh, -1e20, device, type).slope == 0);
  }
  CHECK(at(dl::tan, 1.5707964F, device).value == about(-2.28773e7));
  CHECK(dl::pow(full({1}, 2, DType::f32, device), -130).item() == 0x1p-130);
}

TEST_ON_ALL_DEVICES("infinities reach their limits, and a NaN stays one") {
  for (const DType type : {DType::f32, DType::bf16, DType::f16}) {
    for (const auto function : {gelu, gelu_tanh, silu, mish}) {
      CHECK(at(function, -INFINITY, device, type).value == 0);
      CHECK(at(function, INFINITY, device, type).value == INFINITY);
      CHECK(std::isnan(at(function, NAN, device, type).value));
    }
    const Tensor nan = full({1}, NAN, type, device), one = ones({1}, type, device);
    for (const Tensor& y : {relu(nan), sign(nan), maximum(nan, one), maximum(one, nan), minimum(nan, one),
                            minimum(one, nan), max(concatenate({one, nan, one}, 0))}) {
      CHECK(std::isnan(y.item()));
    }
    CHECK(sign(one - one).item() == 0);
  }
}

TEST_ON_ALL_DEVICES("losses are right on extreme logits") {
  const Tensor label = Tensor::zeros({1}, DType::i32, device);
  CHECK(cross_entropy(full({1, 3}, 3e8, DType::f32, device), label).item() == about(1.098612));
  CHECK(cross_entropy(Tensor::from({0, -INFINITY, 0}, {1, 3}, DType::f32, device), label).item() == about(0.693147));
  CHECK(softmax(Tensor::from({-INFINITY, 3e8}, {2}, DType::f32, device)).values() == std::vector<double>{0, 1});

  const auto against_zero = [&](const Tensor& x) {
    return binary_cross_entropy(x, Tensor::zeros({1}, DType::f32, device));
  };
  CHECK(at(against_zero, 40, device).value == 40);
  CHECK(at(against_zero, 40, device).slope == 1);
  CHECK(at(against_zero, 0, device).value == about(0.693147));
  CHECK(at(against_zero, 0, device).slope == 0.5);
}

TEST_ON_ALL_DEVICES("a long row may hold ties, infinities and NaN") {
  constexpr int64_t length = 9001;
  const auto row = [&](std::initializer_list<std::pair<int, double>> entries) {
    std::vector<double> values(length, -INFINITY);
    for (const auto& [place, value] : entries) values[place] = value;
    return Tensor::from(values, {1, length}, DType::f32, device);
  };
  const Tensor tie = row({{4500, 3e8}, {9000, 3e8}}), nans = row({{7, 1}, {4999, NAN}, {8888, NAN}});
  CHECK(argmax(row({}), 1).item() == 0);
  CHECK(argmax(tie, 1).item() == 4500);
  CHECK(argmax(nans, 1).item() == 4999);
  CHECK(argmax(reshape(slice(nans, 1, 0, 9000), {-1, 4}), 0).values() == std::vector<double>{2222, 0, 0, 1249});
  CHECK(std::isnan(max(nans).item()));
  CHECK(std::isnan(softmax(nans).values()[7]));
  CHECK(softmax(tie).values()[9000] == 0.5);
  for (const int label : {4500, 9000}) {  // only the first of the largest is the answer
    LossMeter meter(device);
    CHECK(cross_entropy(tie, full({1}, label, DType::i32, device), {.meter = &meter}).item() == about(0.693147));
    CHECK(meter.read().accuracy == (label == 4500 ? 1 : 0));
  }
}

TEST_ON_ALL_DEVICES("a constant is rounded once, and a clamp passes the gradient on its limits") {
  constexpr double just_over_a_tie = 1 + 0x1p-8 + 0x1p-40;
  const Tensor filled = full({9}, just_over_a_tie, DType::bf16, device);
  CHECK(filled.values() == std::vector<double>(9, 1 + 0x1p-7));
  CHECK(check::same_bytes(where(filled, just_over_a_tie, -filled), filled));
  CHECK(at([](const Tensor& x) { return clamp(x, 1, 2); }, 1, device).slope == 1);
  CHECK(at([](const Tensor& x) { return clamp(x, 1, 2); }, 2, device).slope == 1);
  CHECK(std::isnan(at([](const Tensor& x) { return clamp(x, 1, 2); }, NAN, device).value));
}

TEST_ON_ALL_DEVICES("long sums of 16-bit numbers do not stall") {
  const Tensor logits = Tensor::zeros({30'000, 10}, DType::f16, device);
  CHECK(cross_entropy(logits, Tensor::zeros({30'000}, DType::i32, device)).item() == about(2.302585));
  const Tensor total = sum(ones({5000}, DType::bf16, device));
  CHECK(total.dtype() == DType::f32);
  CHECK(total.item() == 5000);
}

TEST_ON_ALL_DEVICES("fp8 stops at its largest number") {
  const Tensor x = Tensor::from({600, -600, 0, 1e9}, {4}, DType::f32, device);
  CHECK(cast(x, DType::e4m3).values() == std::vector<double>{448, -448, 0, 448});
  CHECK(cast(x, DType::e5m2).values() == std::vector<double>{640, -640, 0, 57344});
}

TEST_ON_ALL_DEVICES("f32 never means TF32") {
  std::vector<double> diagonal(64 * 64);
  for (size_t i = 0; i < diagonal.size(); i += 65) diagonal[i] = 1;
  const Tensor x = full({64, 64}, 1.000244140625, DType::f32, device),
               identity = Tensor::from(diagonal, {64, 64}, DType::f32, device);
  CHECK(check::same_bytes(matmul(x, identity), x));
  CHECK(check::same_bytes(linear(x, identity), x));
}

TEST_ON_ALL_DEVICES("a product does not read its output") {  // new tensors are full of NaN in these tests
  REQUIRE(std::isnan(Tensor::empty({3, 7}, DType::f32, device).values()[20]));
  for (const DType type : {DType::f64, DType::f32, DType::bf16, DType::f16}) {
    CHECK(matmul(ones({3, 5}, type, device), ones({5, 7}, type, device)).values() == std::vector<double>(21, 5));
  }
}

TEST_ON_ALL_DEVICES("a long bias gradient is the same every time") {
  const Tensor x = normal({4099, 2}, DType::f32, device), weight = normal({33, 2}, DType::f32, device);
  const auto gradient = [&] {
    const Tensor bias = ones({33}, DType::f32, device).requires_grad();
    sum(square(linear(x, weight, bias))).backward();
    return bias.grad();
  };
  const Tensor first = gradient();
  const int repeats = device == Device::simulated ? 1 : 20;  // its threads always take the same turns
  for (int i = 0; i < repeats; ++i) CHECK(check::same_bytes(gradient(), first));
}

TEST_ON(cuda, "an elementwise op reaches past 2^31 elements") {  // opt in with BIG_TENSORS=1: it takes 8 GiB
  if (std::getenv("BIG_TENSORS") == nullptr) return test::skip();
  constexpr int64_t start = int64_t{1} << 31;
  const Tensor x = Tensor::zeros({start + 8}, DType::bf16, device);
  x.view({8}, start).copy_from(Tensor::from({1, 2, 3, 4, 5, 6, 7, 8}, {8}, DType::bf16));
  CHECK((x + x).view({8}, start).values() == std::vector<double>{2, 4, 6, 8, 10, 12, 14, 16});
  CHECK(glu(x, x, Relu{}).view({8}, start).values() == std::vector<double>{1, 4, 9, 16, 25, 36, 49, 64});
  CHECK(relu(x).view({8}, start).values() == std::vector<double>{1, 2, 3, 4, 5, 6, 7, 8});
}
