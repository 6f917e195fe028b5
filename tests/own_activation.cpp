// Runs the code of docs/add_an_activation.md.
#include "support.hpp"

using namespace dl;

namespace {

// clang-format off
struct Softsign {
  static constexpr const char* name = "softsign";
  template <typename C> HOST_DEVICE C value(C x) const { return x / (1 + std::fabs(x)); }
  template <typename C> HOST_DEVICE C derivative(C x) const { return 1 / ((1 + std::fabs(x)) * (1 + std::fabs(x))); }
};
// clang-format on

// Inside the namespace, so that it still compiles for a reader who has added dl::Softsign.
TEST_CASE("the activation in the docs is this one, fits the list, and has the right gradients as a gate") {
  const std::string page = test::read_bytes("docs/add_an_activation.md");
  const size_t begin = page.find("struct Softsign"), end = page.find("```", begin);
  CHECK(test::read_bytes("tests/own_activation.cpp").find(page.substr(begin, end - begin)) != std::string::npos);

  const OneOf<Silu, Softsign> chosen = Softsign{};
  CHECK(std::string(chosen.name()) == "softsign");
  chosen.visit([](auto f) {
    CHECK(gate_value(f, 3.0, 2.0) == 1.5);
    for (const double gate : {-3.0, -0.5, 0.25, 7.0}) {
      const double measured = (gate_value(f, gate + 1e-6, 2.0) - gate_value(f, gate - 1e-6, 2.0)) / 2e-6;
      CHECK(gate_gradients(f, gate, 2.0, 1.0).gate == doctest::Approx(measured).epsilon(1e-8));
    }
  });
}

}  // namespace
