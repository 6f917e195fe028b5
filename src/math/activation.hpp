// The activations, each beside its derivative. C is the compute type: float or double.
#pragma once

#include "math/exponential.hpp"
#include "math/one_of.hpp"

namespace dl {

// The sigmoid s and 1 - s. Subtracting s from 1 would lose every digit for large x, so both come from exp(-|x|),
// which also cannot overflow.
template <typename C>
struct Odds {
  C yes, no;
};

template <typename C>
HOST_DEVICE Odds<C> odds(C x) {
  const C e = exp_of_negative(-std::fabs(x));
  const C larger = 1 / (1 + e);
  const C smaller = e * larger;
  return {x >= 0 ? larger : smaller, x >= 0 ? smaller : larger};
}

// The chance that a standard normal number is below x, and the derivative of that.
template <typename C>
struct Bell {
  C chance, density;
};

template <typename C>
HOST_DEVICE Bell<C> bell(C x) {
#ifndef __CUDA_ARCH__
  // A CPU's erfc() is slow in vectors. The tail beyond |x| is the density times a smooth function, *Mills' ratio*,
  // which this polynomial gives to a float's precision. It was fitted for the least relative error up to |x| = 14.5.
  if constexpr (std::is_same_v<C, float>) {
    const C density = 0.39894228F * exp_of_negative(-x * x / 2), t = 3 / (3 + std::fabs(x));
    const C high = -0.1282017F + t * (0.5404109F + t * (-0.6723506F + t * (0.3210266F + t * -0.05625307F)));
    const C tail = density * t * (0.3332724F + t * (0.33475107F + t * (0.28233826F + t * (0.29832038F + t * high))));
    return {x < 0 ? tail : 1 - tail, density};
  }
#endif
  return {std::erfc(x * C(-0.70710678118654752)) / 2, C(0.39894228040143268) * std::exp(-x * x / 2)};
}

// x times a factor that fades faster than x grows. At an infinite x the limit is 0, where inf * 0 would be NaN.
template <typename C>
HOST_DEVICE C fade(C x, C factor) {
  return factor == 0 ? factor : C(x * factor);
}

// clang-format off
struct Identity {
  static constexpr const char* name = "identity";
  template <typename C> HOST_DEVICE C value(C x) const { return x; }
  template <typename C> HOST_DEVICE C derivative(C) const { return 1; }
};

struct Relu {  // written so that a NaN passes through
  static constexpr const char* name = "relu";
  template <typename C> HOST_DEVICE C value(C x) const { return x <= 0 ? C(0) : x; }
  template <typename C> HOST_DEVICE C derivative(C x) const { return x <= 0 ? 0 : 1; }
};

struct LeakyRelu {
  static constexpr const char* name = "leaky_relu";
  double parameter = 0.01;  // the slope below zero
  template <typename C> HOST_DEVICE C value(C x) const { return x <= 0 ? fade(x, C(parameter)) : x; }
  template <typename C> HOST_DEVICE C derivative(C x) const { return x <= 0 ? C(parameter) : C(1); }
};

struct Sigmoid {
  static constexpr const char* name = "sigmoid";
  template <typename C> HOST_DEVICE C value(C x) const { return odds(x).yes; }
  template <typename C> HOST_DEVICE C derivative(C x) const {
    const Odds<C> s = odds(x);
    return s.yes * s.no;
  }
};

struct Tanh {  // 1 - tanh(x)^2 cancels for large x; tanh(x) = 2 sigmoid(2x) - 1 gives a form that does not
  static constexpr const char* name = "tanh";
  template <typename C> HOST_DEVICE C value(C x) const { return std::tanh(x); }
  template <typename C> HOST_DEVICE C derivative(C x) const { return 4 * Sigmoid{}.derivative(2 * x); }
};

struct Gelu {
  static constexpr const char* name = "gelu";
  template <typename C> HOST_DEVICE C value(C x) const { return fade(x, bell(x).chance); }
  template <typename C> HOST_DEVICE C derivative(C x) const {
    const Bell<C> b = bell(x);
    return b.chance + fade(x, b.density);
  }
};

struct GeluTanh {  // x (1 + tanh(u)) / 2 with u = sqrt(2 / pi) (x + 0.044715 x^3), which is x sigmoid(2u)
  static constexpr const char* name = "gelu_tanh";
  static constexpr double linear = 2 * 0.79788456080286536, cubic = linear * 0.044715;
  template <typename C> HOST_DEVICE Odds<C> chance(C x) const { return odds(C(x * (C(linear) + C(cubic) * x * x))); }
  template <typename C> HOST_DEVICE C value(C x) const { return fade(x, chance(x).yes); }
  template <typename C> HOST_DEVICE C derivative(C x) const {
    const Odds<C> s = chance(x);
    return s.yes + fade<C>(x * (C(linear) + C(3 * cubic) * x * x), s.yes * s.no);
  }
};

struct Silu {
  static constexpr const char* name = "silu";
  template <typename C> HOST_DEVICE C value(C x) const { return fade(x, odds(x).yes); }
  template <typename C> HOST_DEVICE C derivative(C x) const {
    const Odds<C> s = odds(x);
    return s.yes + fade<C>(x, s.yes * s.no);
  }
};

struct Softplus {  // log(1 + exp(x)), without the overflow
  static constexpr const char* name = "softplus";
  template <typename C> HOST_DEVICE C value(C x) const { return Relu{}.value(x) + std::log1p(std::exp(-std::fabs(x))); }
  template <typename C> HOST_DEVICE C derivative(C x) const { return odds(x).yes; }
};

struct Mish {  // x tanh(softplus(x)); with q = 1 - sigmoid(x), that tanh is (1 - q^2) / (1 + q^2)
  static constexpr const char* name = "mish";
  template <typename C> HOST_DEVICE C gate(Odds<C> s) const { return s.yes * (1 + s.no) / (1 + s.no * s.no); }
  template <typename C> HOST_DEVICE C value(C x) const { return fade(x, gate(odds(x))); }
  template <typename C> HOST_DEVICE C derivative(C x) const {
    const Odds<C> s = odds(x);
    const C sech = 2 * s.no / (1 + s.no * s.no);
    return gate(s) + fade(x, sech * sech * s.yes);
  }
};
// clang-format on

// A new activation is a struct above and its name in this list.
using AnyActivation = OneOf<Identity, Relu, LeakyRelu, Sigmoid, Tanh, Gelu, GeluTanh, Silu, Softplus, Mish>;

// Any struct of the list converts to this. The constants are another way to spell them.
struct Activation : AnyActivation {
  using AnyActivation::AnyActivation;
  constexpr Activation(AnyActivation any) : AnyActivation(any) {}

  static constexpr AnyActivation identity = Identity{}, relu = Relu{}, sigmoid = Sigmoid{}, tanh = Tanh{},
                                 gelu = Gelu{}, gelu_tanh = GeluTanh{}, silu = Silu{}, softplus = Softplus{},
                                 mish = Mish{};
  static constexpr AnyActivation leaky_relu(double slope = 0.01) { return LeakyRelu{slope}; }
};

// The gate y = f(gate) * up, and its gradients by the product rule.
template <typename C>
struct GateGradients {
  C gate, up;
};

template <typename F, typename C>
HOST_DEVICE C gate_value(F f, C gate, C up) {
  return f.value(gate) * up;
}

template <typename F, typename C>
HOST_DEVICE GateGradients<C> gate_gradients(F f, C gate, C up, C dy) {
  return {dy * up * f.derivative(gate), dy * f.value(gate)};
}

}  // namespace dl
