// Lets the compiler vectorise loops that call these functions. glibc has vector forms of them, but admits it only under
// -ffast-math, which would break the handling of NaN.
#pragma once

#include <cmath>

#if defined(__x86_64__) && defined(__GLIBC__) && __GLIBC_MINOR__ >= 35 && !defined(__clang__)
#define VECTOR_FORM(name)                                                        \
  extern "C" float name##f(float) noexcept __attribute__((simd("notinbranch"))); \
  extern "C" double name(double) noexcept __attribute__((simd("notinbranch")));
// clang-format off
VECTOR_FORM(exp) VECTOR_FORM(exp2) VECTOR_FORM(expm1) VECTOR_FORM(erf) VECTOR_FORM(erfc)
VECTOR_FORM(log) VECTOR_FORM(log2) VECTOR_FORM(log10) VECTOR_FORM(log1p)
VECTOR_FORM(sin) VECTOR_FORM(cos) VECTOR_FORM(tan) VECTOR_FORM(asin) VECTOR_FORM(acos) VECTOR_FORM(atan)
VECTOR_FORM(sinh) VECTOR_FORM(cosh) VECTOR_FORM(tanh) VECTOR_FORM(asinh) VECTOR_FORM(acosh) VECTOR_FORM(atanh)
extern "C" float powf(float, float) noexcept __attribute__((simd("notinbranch")));
extern "C" double pow(double, double) noexcept __attribute__((simd("notinbranch")));
#endif
