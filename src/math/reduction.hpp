// What a reduction carries along. Each kind starts empty, and `+` merges two of them in any grouping.
#pragma once

#include "math/dtype.hpp"

namespace dl {

enum class Reduction { sum, max, argmax };

template <typename C>
struct Total {
  C value = 0;
  HOST_DEVICE static Total of(C x, int64_t) { return {x}; }
  HOST_DEVICE Total operator+(Total other) const { return {value + other.value}; }
  HOST_DEVICE double result(Reduction) const { return value; }
};

// A NaN beats every number, and the earlier of two equals wins.
template <typename C>
struct Largest {
  C value = -INFINITY;
  int64_t index = INT64_MAX;
  HOST_DEVICE static Largest of(C x, int64_t i) { return {x, i}; }
  HOST_DEVICE Largest operator+(Largest other) const {
    const bool is_nan = value != value, tie = value == other.value || (is_nan && other.value != other.value);
    return (tie ? index < other.index : is_nan || value > other.value) ? *this : other;
  }
  HOST_DEVICE double result(Reduction kind) const {
    return kind == Reduction::argmax ? static_cast<double>(index) : value;
  }
};

// Calls `body` with an empty one of the kind that this reduction of this type needs.
template <typename Body>
void with_reduction(Reduction kind, DType type, Body body) {
  with_compute_type(type, [&]<typename C>(C) { kind == Reduction::sum ? body(Total<C>{}) : body(Largest<C>{}); });
}

}  // namespace dl
