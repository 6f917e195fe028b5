// The exponential that sigmoids and softmaxes need: of a number that is not above 0.
#pragma once

#include "math/number.hpp"

namespace dl {

// On a CPU, a call in a loop costs more than the arithmetic, so floats are worked out here. Write x = n log(2) + r,
// with a whole n and a small r. Then exp(x) = 2^n exp(r), where a short polynomial gives exp(r) to a float's precision.
template <typename C>
HOST_DEVICE C exp_of_negative(C x) {
#ifndef __CUDA_ARCH__
  if constexpr (std::is_same_v<C, float>) {
    x = x < -104 ? -104 : x;  // that gives 0 already
    // Adding `big` rounds to a whole number, and leaves the exponent's bits for 2^(n + 64) at the end of the float.
    constexpr float big = 0x1.8p23F + 127 + 64, log_2 = 0.693359375F, rest_of_log_2 = -2.12194440e-4F;
    const float sum = x * 1.44269504F + big, n = sum - big, r = x - n * log_2 - n * rest_of_log_2;
    const float square = r * r, high = 0.0416665545F + r * 0.00836319488F + square * 0.00139262034F;
    const float power = same_bits<float>(same_bits<uint32_t>(sum) << 23);  // 2^n itself may be too small for a float
    return (power + power * (r + square * (0.5F + r * 0.166665769F + square * high))) * 0x1p-64F;
  }
#endif
  return std::exp(x);
}

}  // namespace dl
