// Ways to find an element in a buffer.
#pragma once

#include "math/dtype.hpp"

namespace dl {

HOST_DEVICE constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
HOST_DEVICE constexpr int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

// The sizes of the axes that an elementwise job walks, last axis fastest.
constexpr int max_rank = 6;
struct Extents {
  int rank = 0;
  int64_t sizes[max_rank] = {};
  int64_t count = 1;
};

// How one operand follows that walk: a step along an axis moves it by that axis's stride. Broadcasting is a stride of
// 0, and a transpose swaps two strides. Without a buffer it stands for `constant` plus its own offset, which is a plain
// number when all strides are 0.
struct Strided {
  Buffer buffer;
  double constant = 0;
  int64_t strides[max_rank] = {};

  HOST_DEVICE int64_t offset(const Extents& extents, int64_t i) const {
    int64_t result = 0;
    for (int axis = extents.rank - 1; axis > 0; --axis) {
      result += i % extents.sizes[axis] * strides[axis];
      i /= extents.sizes[axis];
    }
    return result + i * strides[0];
  }

  template <typename C>
  HOST_DEVICE C load(int64_t at) const {
    if (buffer) return buffer.load<C>(at);
    return static_cast<C>(at == 0 ? constant : constant + static_cast<double>(at));  // -0.0 + 0 would lose its sign
  }
};

}  // namespace dl
