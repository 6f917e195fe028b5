// Part of day 18b: whole products by a warpgroup, of operands that threads lay out or that TMA brings.
#pragma once

#include "hopper_ptx.cuh"

namespace dl::gpu {

// Versions "whole" and "chained" are only for bf16: this card trains in it, and every type adds to the build's time.
using Number = BFloat16;

// Without a swizzle, wgmma reads day 14a's quarters of 8 x 8, each of them 128 bytes in a row. So here a tile is cut
// into *strips* of 8 columns, which lie one after another:
//
//   strip 0: row 0, row 1, ...   (gap)   strip 1: row 0, row 1, ...   (gap)   ...
//
// The same tile serves with k running either way. A gap of 8 numbers puts the strips of one row in different banks.
template <int rows, int cols>
struct Strips {
  static constexpr int pitch = 8 * rows + 8;
  alignas(16) uint16_t numbers[cols / 8 * pitch];

  __device__ Tile<Number, pitch> tile() { return {reinterpret_cast<Number*>(numbers), rows, cols, 8}; }
};

// What wgmma is told of a tile of strips, from k on. Its steps are from one quarter to the next along k, and along the
// other axis. In units of 16 bytes, the next quarter across is a strip on, and the next one down is 8 rows on.
template <K direction, int pitch>
__device__ __forceinline__ uint64_t describe(Tile<Number, pitch> tile, int k) {
  constexpr uint32_t across = pitch / 8, down = 8, along_k = direction == K::across ? across : down;
  return Operand(tile.data, along_k, across + down - along_k, 0).moved_on(k / 8 * along_k);
}

// The same for 64 rows that TMA has brought, as boxes side by side. Only backward has those. `element` is how far on k
// starts: k rows down, or in box k / 32 at column k % 32.
using RowBox = Box<64, 32>;

template <K direction>
__device__ __forceinline__ uint64_t describe(const RowBox* boxes, int k) {
  const int element =
      direction == K::down ? k * RowBox::cols : k / RowBox::cols * sizeof(RowBox) / 2 + k % RowBox::cols;
  return operand_of(boxes, 1).moved_on(element / 8);
}

// Starts sums = a b, or += if it `adds`, for `depth` along k. Each operand is strips or boxes.
template <K a_direction, K b_direction, int depth, int cols, typename A, typename B>
__device__ __forceinline__ void start_product(Accumulator<16, cols>& acc, A a, B b, bool adds) {
#pragma unroll
  for (int k = 0; k < depth; k += 16) {
    start_step<Number, a_direction, b_direction>(acc, describe<a_direction>(a, k), describe<b_direction>(b, k),
                                                 adds || k > 0);
  }
}

// The same, with `a` held in registers. b's k may start further on.
template <K b_direction = K::across, int depth, int cols, typename B>
__device__ __forceinline__ void start_product(Accumulator<16, cols>& acc, const HeldRows<depth>& a, B b, bool adds,
                                              int first_k = 0) {
#pragma unroll
  for (int k = 0; k < depth; k += 16) {
    start_step<Number, b_direction>(acc, a.squares[k / 16][0], describe<b_direction>(b, first_k + k), adds || k > 0);
  }
}

}  // namespace dl::gpu
