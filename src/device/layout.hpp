// Ways to find an element in a buffer.
#pragma once

#include "math/dtype.hpp"

namespace dl {

HOST_DEVICE constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
HOST_DEVICE constexpr int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

// Rows that start `stride` elements apart.
struct Matrix {
  Buffer buffer;
  int64_t rows = 0, cols = 0, stride = 0;

  HOST_DEVICE explicit operator bool() const { return buffer.data != nullptr; }
  template <typename T>
  HOST_DEVICE T* row(int64_t r) const {
    return buffer.as<T>() + r * stride;
  }
  HOST_DEVICE Matrix row_range(int64_t first, int64_t count) const {
    return {buffer + first * stride, count, cols, stride};
  }
  HOST_DEVICE Matrix col_range(int64_t first, int64_t count) const { return {buffer + first, rows, count, stride}; }
};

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
