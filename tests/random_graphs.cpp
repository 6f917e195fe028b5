// Seeded random graphs on random shapes, in which values are reused, broadcast and reshaped in ways nobody planned.
#include "check/trial.hpp"
#include "math/random.hpp"
#include "support.hpp"

using namespace dl;
using namespace dl::check;

namespace {

struct Dice {
  uint64_t seed, rolls = 0;
  int64_t roll(int64_t sides) { return static_cast<int64_t>(random_bits(seed, rolls++) % sides); }
};

// One smooth op that keeps the shape [rows, width] and keeps values near 1.
Tensor random_op(Dice& dice, const Tensor& a, const Tensor& b, const Tensors& in) {
  const Tensor &row = in[1], &column = in[2], &square_matrix = in[3];
  const Activation smooth[] = {Sigmoid{}, Tanh{}, Gelu{}, GeluTanh{}, Silu{}, Softplus{}, Mish{}};
  const Activation activation = smooth[dice.roll(7)];
  const int axis = static_cast<int>(dice.roll(2));
  const int64_t cut = dice.roll(a.size(axis) + 1);
  // clang-format off
  switch (dice.roll(14)) {
    case 0: return a + b;
    case 1: return sin(a) * b;
    case 2: return a / (1 + square(b));
    case 3: return a * row - column;
    case 4: return activate(a, activation);
    case 5: return glu(a, cos(b), activation);
    case 6: return a - mean(b, axis, true);
    case 7: return softmax(a, axis) + b;
    case 8: return transpose(matmul(square_matrix, transpose(a)));
    case 9: return linear(a, square_matrix, row, {activation});
    case 10: return rms_norm(a, row, 1);
    case 11: return layer_norm(a, row, row, 1);
    case 12: return concatenate({slice(a, axis, cut, a.size(axis)), slice(b, axis, 0, cut)}, axis);
    default: return reshape(transpose(a), a.shape());
  }
  // clang-format on
}

constexpr int ops_in_a_graph = 10;

Op random_graph(uint64_t seed) {
  const auto inputs = [](Size s) {
    const double bound = 1 / std::sqrt(static_cast<double>(s.width));
    return std::vector<Input>{{"x", {s.rows, s.width}, -1, 1},
                              {"row", {s.width}, -1, 1},
                              {"column", {s.rows, 1}, -1, 1},
                              {"matrix", {s.width, s.width}, -bound, bound}};
  };
  const auto function = [seed](const Tensors& in) {
    Dice dice{seed};
    Tensors made{in[0], in[1] + in[2], matmul(in[0], in[3])};
    for (int i = 0; i < ops_in_a_graph; ++i) {
      const Tensor other = made[dice.roll(static_cast<int64_t>(made.size()))];
      made.push_back(random_op(dice, made.back(), other, in));
    }
    return made.back() + made[1] * made[2];
  };
  return {"random graph " + std::to_string(seed), Topic::block, inputs, function, 2 * ops_in_a_graph};
}

Size random_size(uint64_t seed, int64_t largest) {
  Dice dice{~seed};
  return {1 + dice.roll(largest), 1 + dice.roll(largest)};
}

}  // namespace

TEST_ON(cpu, "random graphs match finite differences") {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const Op graph = random_graph(seed);
    const GradcheckResult result = gradcheck(graph.function, make_inputs(graph, {random_size(seed, 5)}));
    CHECK_MESSAGE(result.passed, graph.name, ": ", result.message);
  }
}

TEST_ON_ALL_DEVICES("random graphs match the reference") {
  for (uint64_t seed = 0; seed < (device == Device::simulated ? 15 : 100); ++seed) {
    const Size size = random_size(seed, device == Device::simulated ? 20 : 70);
    for (const DType type : {DType::f64, DType::f32})
      CHECK(check::check(random_graph(seed), {size, type, device}) == "");
  }
}
