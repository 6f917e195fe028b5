// The number types that a tensor can hold, and the conversions between them.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

// Marks a function that the CPU loops and the GPU kernels both call.
#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#define HOST_DEVICE __host__ __device__ __forceinline__
#else
#define HOST_DEVICE inline __attribute__((always_inline))
#endif

namespace dl {

using std::int64_t;

template <typename To, typename From>
HOST_DEVICE To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof(To));
  return to;
}

// A floating-point number of 16 or 8 bits: a sign, an exponent and a fraction. It is only a way to store a float.
template <int exponent_bits, int fraction_bits>
struct SmallFloat {
  static constexpr int width = 1 + exponent_bits + fraction_bits;
  using Bits = std::conditional_t<width == 16, uint16_t, uint8_t>;
  Bits bits;

  SmallFloat() = default;
  HOST_DEVICE explicit SmallFloat(float value) : bits(encode(value)) {}
  HOST_DEVICE explicit operator float() const { return decode(bits); }

 private:
  static constexpr uint32_t bias = (1U << (exponent_bits - 1)) - 1;
  static constexpr uint32_t dropped = 23 - fraction_bits;  // how many more fraction bits a float has
  static constexpr uint32_t nan_code = (1U << (width - 1)) - 1;
  // e4m3 has no infinity: it spends those codes on more numbers.
  static constexpr uint32_t first_special = exponent_bits == 4 ? nan_code : nan_code >> fraction_bits << fraction_bits;
  // 16-bit types overflow to infinity. 8-bit types stop at their largest number, so that one outlier ruins nothing.
  static constexpr uint32_t overflow_code = width == 16 ? first_special : first_special - 1;
  // The bits of the float whose last place is worth this type's smallest step.
  static constexpr uint32_t subnormal_base = (128 - bias + dropped) << 23;

  HOST_DEVICE static Bits encode(float value) {
#ifdef __CUDA_ARCH__
    if constexpr (exponent_bits == 8) return same_bits<uint16_t>(__float2bfloat16_rn(value));
    if constexpr (fraction_bits == 10) return __half_as_ushort(__float2half_rn(value));
    return __nv_cvt_float_to_fp8(value, __NV_SATFINITE, exponent_bits == 4 ? __NV_E4M3 : __NV_E5M2);
#else
    const uint32_t sign = same_bits<uint32_t>(value) >> 31;
    const uint32_t magnitude = same_bits<uint32_t>(value) & 0x7fffffff;
    // Adding just under a half, and one more if the kept part is odd, rounds to nearest with ties to even.
    const auto rounded = [](uint32_t x) { return (x + (1U << (dropped - 1)) - 1 + ((x >> dropped) & 1)) >> dropped; };
    if constexpr (exponent_bits == 8) return rounded(value == value ? same_bits<uint32_t>(value) : nan_code << dropped);
    uint32_t code = rounded(magnitude) - ((127 - bias) << fraction_bits);
    if (magnitude < (128 - bias) << 23) {  // subnormal: the addition does the rounding
      code = same_bits<uint32_t>(std::fabs(value) + same_bits<float>(subnormal_base)) - subnormal_base;
    }
    code = (code < overflow_code ? code : overflow_code) | sign << (width - 1);
    return static_cast<Bits>(magnitude > 0x7f800000 ? nan_code : code);
#endif
  }

  HOST_DEVICE static float decode(uint32_t code) {
    if constexpr (exponent_bits == 8) return same_bits<float>(code << 16);  // bf16 is the top half of a float
#ifdef __CUDA_ARCH__
    if constexpr (fraction_bits == 10) return __half2float(__ushort_as_half(code));
    return __half2float(__half(__nv_cvt_fp8_to_halfraw(code, exponent_bits == 4 ? __NV_E4M3 : __NV_E5M2)));
#else
    const uint32_t magnitude = code & nan_code;
    const float subnormal = same_bits<float>(subnormal_base + magnitude) - same_bits<float>(subnormal_base);
    uint32_t wide = (magnitude << dropped) + ((127 - bias) << 23);
    wide = magnitude >> fraction_bits == 0 ? same_bits<uint32_t>(subnormal) : wide;
    wide = magnitude >= first_special ? wide | 0x7f800000 : wide;
    return same_bits<float>(wide | code >> (width - 1) << 31);
#endif
  }
};

using Half = SmallFloat<5, 10>;
using BFloat16 = SmallFloat<8, 7>;
using Fp8E4M3 = SmallFloat<4, 3>;
using Fp8E5M2 = SmallFloat<5, 2>;

// The type in which arithmetic on a stored T is done. A double holds every 32-bit integer exactly.
template <typename T>
using Compute = std::conditional_t<std::is_same_v<T, double> || std::is_integral_v<T>, double, float>;

// a / b. In float a GPU may be two units off in the last place, and takes a quarter of the time.
template <typename C>
HOST_DEVICE C quick_divide(C a, C b) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<C, float>) return __fdividef(a, b);
#endif
  return a / b;
}

// The same bargain for a square root.
template <typename C>
HOST_DEVICE C quick_sqrt(C x) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<C, float>) {
    asm("sqrt.approx.f32 %0, %0;" : "+f"(x));
    return x;
  }
#endif
  return std::sqrt(x);
}

// a / (sqrt(x) + eps). A GPU's float is quicker still without *subnormal* numbers, those under 1e-38. So there x is
// raised by that much, which is as if eps were larger by up to 1e-19.
template <typename C>
HOST_DEVICE C over_root(C a, C x, C eps) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<C, float>) {
    asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x + 0x1p-126F));
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x + eps));
    return __fmul_rn(a, x);  // is never fused with a sum, so every kernel rounds it alike
  }
#endif
  return a / (std::sqrt(x) + eps);
}

// Rounding a double to a float and then to a small float could round twice the same way. Setting the float's last bit
// whenever it is inexact keeps the second rounding honest.
HOST_DEVICE float round_to_odd(double value) {
#ifdef __CUDA_ARCH__
  const float toward_zero = __double2float_rz(value);
#else
  const auto nearest = static_cast<float>(value);
  const auto toward_zero = same_bits<float>(same_bits<uint32_t>(nearest) - (std::fabs(nearest) > std::fabs(value)));
#endif
  return same_bits<float>(same_bits<uint32_t>(toward_zero) | (toward_zero != value));
}

// Floats round to nearest, ties to even. Integers drop the fraction, stop at their limits, and take NaN as 0.
template <typename To, typename From>
HOST_DEVICE To convert(From from) {
  const auto value = static_cast<Compute<From>>(from);
  if constexpr (std::is_integral_v<To>) {
    using Exact = std::conditional_t<sizeof(To) == 1, Compute<From>, double>;
    constexpr Exact lowest = std::is_signed_v<To> ? -2147483648.0 : 0.0;
    constexpr Exact highest = lowest + static_cast<Exact>((int64_t{1} << 8 * sizeof(To)) - 1);
    const Exact whole = value == value ? value : 0;
    return static_cast<To>(whole < lowest ? lowest : whole > highest ? highest : whole);
  } else if constexpr (std::is_class_v<To> && std::is_same_v<Compute<From>, double>) {
    return To(round_to_odd(value));
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace dl
