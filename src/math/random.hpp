// Random numbers without a state to pass along: number i of a stream is a hash of the stream's key and i. So any
// thread can draw any number, and a CPU and a GPU draw alike.
#pragma once

#include "math/number.hpp"

namespace dl {

// The key of the same stream, less its first n numbers.
HOST_DEVICE uint64_t skipped(uint64_t key, uint64_t n) { return key + n * 0x9e3779b97f4a7c15; }

// 64 random bits, by the SplitMix64 generator (Steele, Lea and Flood). They can serve as the key of another stream.
HOST_DEVICE uint64_t random_bits(uint64_t key, uint64_t i) {
  uint64_t z = skipped(key, i + 1);
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return z ^ (z >> 31);
}

// 32 random bits at a third of the cost, for hot loops. The multipliers are those of MurmurHash3's last step.
HOST_DEVICE uint32_t quick_bits(uint64_t key, uint64_t i) {
  uint32_t z = (static_cast<uint32_t>(i) + static_cast<uint32_t>(key)) * 0x9e3779b9;
  z = (z ^ (z >> 16) ^ static_cast<uint32_t>((key + (i >> 32 << 32)) >> 32)) * 0x85ebca6b;
  z = (z ^ (z >> 13)) * 0xc2b2ae35;
  return z ^ (z >> 16);
}

// In [0, 1).
HOST_DEVICE double random_uniform(uint64_t key, uint64_t i) {
  return static_cast<double>(random_bits(key, i) >> 11) * 0x1p-53;
}

constexpr double two_pi = 6.2831853071795865;

// Two uniform numbers make one with mean 0 and deviation 1, by the Box-Muller transform.
HOST_DEVICE double box_muller(double u, double v) { return std::sqrt(-2 * std::log(1 - u)) * std::cos(two_pi * v); }
HOST_DEVICE double random_normal(uint64_t key, uint64_t i) {
  return box_muller(random_uniform(key, 2 * i), random_uniform(key, 2 * i + 1));
}

// A source of keys that lives on the device, so that a replayed step draws new ones.
struct KeySource {
  uint64_t seed, drawn;
  HOST_DEVICE uint64_t next() { return random_bits(seed, drawn++); }
};

// Dropout zeroes each element with some probability, and scales up the rest so that the mean stays.
struct DropoutMask {
  const uint64_t* key = nullptr;  // none: nothing is dropped
  uint32_t threshold = 0;         // the probability, times 2^32
  double scale = 1;

  HOST_DEVICE bool keeps(uint64_t key_value, int64_t i) const { return quick_bits(key_value, i) >= threshold; }
  template <typename C>
  HOST_DEVICE C factor(uint64_t key_value, int64_t i) const {
    return keeps(key_value, i) ? C(scale) : C(0);
  }
};

}  // namespace dl
