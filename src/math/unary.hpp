// Functions of one number that are not activations, each beside its derivative.
#pragma once

#include "math/one_of.hpp"

namespace dl::math {

constexpr double ln2 = 0.69314718055994531, ln10 = 2.3025850929940457;

// Zero and NaN are their own signs.
template <typename C>
HOST_DEVICE C sign_of(C x) {
  return x > 0 ? C(1) : x < 0 ? C(-1) : x;
}

// clang-format off
struct Negate {
  static constexpr const char* name = "negate";
  template <typename C> HOST_DEVICE C value(C x) const { return -x; }
  template <typename C> HOST_DEVICE C derivative(C) const { return -1; }
};
struct Abs {
  static constexpr const char* name = "abs";
  template <typename C> HOST_DEVICE C value(C x) const { return std::fabs(x); }
  template <typename C> HOST_DEVICE C derivative(C x) const { return sign_of(x); }
};
struct Sign {
  static constexpr const char* name = "sign";
  template <typename C> HOST_DEVICE C value(C x) const { return sign_of(x); }
  template <typename C> HOST_DEVICE C derivative(C) const { return 0; }
};
struct Square {
  static constexpr const char* name = "square";
  template <typename C> HOST_DEVICE C value(C x) const { return x * x; }
  template <typename C> HOST_DEVICE C derivative(C x) const { return 2 * x; }
};
struct Sqrt {
  static constexpr const char* name = "sqrt";
  template <typename C> HOST_DEVICE C value(C x) const { return std::sqrt(x); }
  template <typename C> HOST_DEVICE C derivative(C x) const { return 1 / (2 * value(x)); }
};
struct Reciprocal {
  static constexpr const char* name = "reciprocal";
  template <typename C> HOST_DEVICE C value(C x) const { return 1 / x; }
  template <typename C> HOST_DEVICE C derivative(C x) const { return -value(x) / x; }
};
struct Exp {
  static constexpr const char* name = "exp";
  template <typename C> HOST_DEVICE C value(C x) const { return std::exp(x); }
  template <typename C> HOST_DEVICE C derivative(C x) const { return value(x); }
};
struct Exp2 {
  static constexpr const char* name = "exp2";
  template <typename C> HOST_DEVICE C value(C x) const { return std::exp2(x); }
  template <typename C> HOST_DEVICE C derivative(C x) const { return C(ln2) * value(x); }
};
struct Exp10 {
  static constexpr const char* name = "exp10";
  template <typename C> HOST_DEVICE C value(C x) const { return std::pow(C(10), x); }
  template <typename C> HOST_DEVICE C derivative(C x) const { return C(ln10) * value(x); }
};
struct Expm1 {
  static constexpr const char* name = "expm1";
  template <typename C> HOST_DEVICE C value(C x) const { return std::expm1(x); }
  template <typename C> HOST_DEVICE C derivative(C x) const { return std::exp(x); }
};
struct Log {
  static constexpr const char* name = "log";
  template <typename C> HOST_DEVICE C value(C x) const { return std::log(x); }
  template <typename C> HOST_DEVICE C derivative(C x) const { return 1 / x; }
};
struct Log2 {
  static constexpr const char* name = "log2";
  template <typename C> HOST_DEVICE C value(C x) const { return std::log2(x); }
  template <typename C> HOST_DEVICE C derivative(C x) const { return C(1 / ln2) / x; }
};
struct Log10 {
  static constexpr const char* name = "log10";
  template <typename C> HOST_DEVICE C value(C x) const { return std::log10(x); }
  template <typename C> HOST_DEVICE C derivative(C x) const { return C(1 / ln10) / x; }
};
struct Log1p {
  static constexpr const char* name = "log1p";
  template <typename C> HOST_DEVICE C value(C x) const { return std::log1p(x); }
  template <typename C> HOST_DEVICE C derivative(C x) const { return 1 / (1 + x); }
};
struct Sin {
  static constexpr const char* name = "sin";
  template <typename C> HOST_DEVICE C value(C x) const { return std::sin(x); }
  template <typename C> HOST_DEVICE C derivative(C x) const { return std::cos(x); }
};
struct Cos {
  static constexpr const char* name = "cos";
  template <typename C> HOST_DEVICE C value(C x) const { return std::cos(x); }
  template <typename C> HOST_DEVICE C derivative(C x) const { return -std::sin(x); }
};
struct Tan {
  static constexpr const char* name = "tan";
  template <typename C> HOST_DEVICE C value(C x) const { return std::tan(x); }
  template <typename C> HOST_DEVICE C derivative(C x) const { return 1 + Square{}.value(value(x)); }
};
struct Asin {
  static constexpr const char* name = "asin";
  template <typename C> HOST_DEVICE C value(C x) const { return std::asin(x); }
  template <typename C> HOST_DEVICE C derivative(C x) const { return 1 / std::sqrt((1 - x) * (1 + x)); }
};
struct Acos {
  static constexpr const char* name = "acos";
  template <typename C> HOST_DEVICE C value(C x) const { return std::acos(x); }
  template <typename C> HOST_DEVICE C derivative(C x) const { return -Asin{}.derivative(x); }
};
struct Atan {
  static constexpr const char* name = "atan";
  template <typename C> HOST_DEVICE C value(C x) const { return std::atan(x); }
  template <typename C> HOST_DEVICE C derivative(C x) const { return 1 / (1 + x * x); }
};
struct Sinh {
  static constexpr const char* name = "sinh";
  template <typename C> HOST_DEVICE C value(C x) const { return std::sinh(x); }
  template <typename C> HOST_DEVICE C derivative(C x) const { return std::cosh(x); }
};
struct Cosh {
  static constexpr const char* name = "cosh";
  template <typename C> HOST_DEVICE C value(C x) const { return std::cosh(x); }
  template <typename C> HOST_DEVICE C derivative(C x) const { return std::sinh(x); }
};
struct Asinh {
  static constexpr const char* name = "asinh";
  template <typename C> HOST_DEVICE C value(C x) const { return std::asinh(x); }
  template <typename C> HOST_DEVICE C derivative(C x) const { return 1 / std::hypot(x, C(1)); }
};
struct Acosh {
  static constexpr const char* name = "acosh";
  template <typename C> HOST_DEVICE C value(C x) const { return std::acosh(x); }
  template <typename C> HOST_DEVICE C derivative(C x) const { return 1 / (std::sqrt(x - 1) * std::sqrt(x + 1)); }
};
struct Atanh {
  static constexpr const char* name = "atanh";
  template <typename C> HOST_DEVICE C value(C x) const { return std::atanh(x); }
  template <typename C> HOST_DEVICE C derivative(C x) const { return 1 / ((1 - x) * (1 + x)); }
};
struct Erf {
  static constexpr const char* name = "erf";
  template <typename C> HOST_DEVICE C value(C x) const { return std::erf(x); }
  template <typename C> HOST_DEVICE C derivative(C x) const { return C(1.1283791670955126) * std::exp(-x * x); }
};
struct Floor {
  static constexpr const char* name = "floor";
  template <typename C> HOST_DEVICE C value(C x) const { return std::floor(x); }
  template <typename C> HOST_DEVICE C derivative(C) const { return 0; }
};
struct Ceil {
  static constexpr const char* name = "ceil";
  template <typename C> HOST_DEVICE C value(C x) const { return std::ceil(x); }
  template <typename C> HOST_DEVICE C derivative(C) const { return 0; }
};
struct Round {  // ties go to the even neighbour
  static constexpr const char* name = "round";
  template <typename C> HOST_DEVICE C value(C x) const { return std::rint(x); }
  template <typename C> HOST_DEVICE C derivative(C) const { return 0; }
};
// clang-format on

using UnaryFunction =
    OneOf<Negate, Abs, Sign, Square, Sqrt, Reciprocal, Exp, Exp2, Exp10, Expm1, Log, Log2, Log10, Log1p, Sin, Cos, Tan,
          Asin, Acos, Atan, Sinh, Cosh, Asinh, Acosh, Atanh, Erf, Floor, Ceil, Round>;

}  // namespace dl::math
