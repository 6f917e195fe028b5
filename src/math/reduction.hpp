// What a reduction carries along. Each kind starts empty. add() takes in element number i, which comes after all that
// it has, and `+` merges two of them in any grouping.
#pragma once

#include "math/dtype.hpp"

namespace dl {

enum class Reduction { sum, max, argmax };

template <typename C>
struct Total {
  C value = 0;
  HOST_DEVICE void add(C x, int64_t) { value += x; }
  HOST_DEVICE Total operator+(Total other) const { return {value + other.value}; }
  HOST_DEVICE double result(Reduction) const { return value; }
};

// A NaN beats every number, and the earlier of two equals wins.
template <typename C>
struct Largest {
  C value = -INFINITY;
  int64_t index = 0;  // which is right if nothing ever beats -inf
  HOST_DEVICE void add(C x, int64_t i) {
    if (!(x <= value) && value == value) *this = {x, i};
  }
  HOST_DEVICE Largest operator+(Largest other) const {
    const bool is_nan = value != value, tie = value == other.value || (is_nan && other.value != other.value);
    return (tie ? index < other.index : is_nan || value > other.value) ? *this : other;
  }
  HOST_DEVICE double result(Reduction kind) const {
    return kind == Reduction::argmax ? static_cast<double>(index) : value;
  }
};

}  // namespace dl
