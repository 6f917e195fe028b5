// Day 18a.5: how a layer's epilogue goes through its tile, and how a norm is folded into the products around it.
//
// Formula. A residual block is n = r x * gain, with r = 1 / rms(x), and then z = n expand^T. Since r is the same for a
// whole row, it can come after the product: z = r ((x * gain) expand^T). So the epilogue that makes x also stores
// x * gain, the *gained* x, and the next product's epilogue multiplies by r.
//
// r needs the sum of a whole row's squares, and a tile has only some of the columns. So each strip of 32 columns
// leaves a partial sum for each row, and the next kernel adds those up while it waits for its operands.
//
// Going back, day 8 needs the `mean` of dn * n along a row. As on day 15b, that is the sum of dz * z over the units,
// divided by the width. It is known a product earlier and travels in the same way. With r folded into dz as well, dz' =
// r dz:
//
//   dexpand = dz'^T gained      s = dz' expand      dx = dy + gain s - x r^2 mean      dgain = the sum of s x
#pragma once

#include "day18/gate_epilogues.cuh"

namespace dl::gpu {

// A warp takes a *patch* of 16 rows and 32 columns at a time. A lane has 8 columns of two rows, 8 apart: values 0 to 7
// are of its upper row, and 8 to 15 of its lower. Four lanes cover a row, with two whole sectors.
using PatchValues = Vec<float, 16>;
using PatchWords = Vec<uint32_t, 8>;

template <typename T>
struct Patch {
  int row, col;  // of this lane's first value, in the job's matrices

  // What lies outside a matrix loads as 0 and is not stored. So an empty Matrix is a step left out.
  __device__ Words load_row(const Matrix& matrix, int r) const { return eight_of<T>(matrix, r, col); }
  __device__ PatchWords load(const Matrix& matrix) const {
    return same_bits<PatchWords>(Vec<Words, 2>{load_row(matrix, row), load_row(matrix, row + 8)});
  }
  __device__ void store(const Matrix& matrix, const PatchWords& words, bool passing = false) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      T* to = matrix.row<T>(row + 8 * half) + col;
      const bool is_inside = row + 8 * half < matrix.rows && col < matrix.cols;
      if (is_inside) store_words(to, same_bits<Vec<Words, 2>>(words)[half], passing);
    }
  }
  __device__ void store(const Matrix& matrix, const PatchValues& values, bool passing = false) const {
    PatchWords words;
    for (int i = 0; i < 8; ++i) words[i] = pack_pair<T>(values[2 * i], values[2 * i + 1]);
    store(matrix, words, passing);
  }

  // `partials` has a row for each strip, and in it a number for each row of the batch.
  __device__ void store_row_sums(const Matrix& partials, RowFactors own) const {
    const float upper = warp_sum(own[0], 4), lower = warp_sum(own[1], 4);
    const int half = threadIdx.x % 4;
    if (half < 2 && row + 8 * half < partials.cols)
      partials.row<float>(col / 32)[row + 8 * half] = half == 0 ? upper : lower;
  }

  // Here `partials` has a row for each 16 rows of the batch.
  __device__ void store_col_sums(const Matrix& partials, const PatchValues& values) const {
    Vec<float, 8> both;
    for (int i = 0; i < 8; ++i) both[i] = values[i] + values[8 + i];
    const float sum = sum_over_lanes(both);
    const int own_col = col + threadIdx.x % 32 / 4;
    if (own_col < partials.cols) partials.row<float>(row / 16)[own_col] = sum;
  }

  // For dropout: the place of value i in a matrix that is `units` wide.
  __device__ auto index_in(int units) const {
    return [first = int64_t{row} * units + col, units](int i) { return first + (i / 8 * 8 * units + i % 8); };
  }
};

// A patch of a tile of sums. After the first four lanes, the next four take the row 4 further down, which lies in the
// other half of shared memory's banks.
template <typename T>
struct TilePatch : Patch<T> {
  int tile_row;   // of the upper row
  const T* sums;  // this lane's first
  int stride;

  __device__ TilePatch(const Sums<T>& of, int down, int across)
      : tile_row(16 * down + threadIdx.x % 32 / 8 + (threadIdx.x & 4)), stride(of.tile.stride) {
    const int tile_col = 32 * across + threadIdx.x % 4 * 8;
    this->row = of.top + tile_row, this->col = of.left + tile_col;
    sums = of.tile.at(tile_row, tile_col);
  }

  __device__ PatchValues sums_from(int offset) const {
    const auto words = [&](int half) { return *reinterpret_cast<const Words*>(sums + 8 * half * stride + offset); };
    return floats_of<T>(same_bits<PatchWords>(Vec<Words, 2>{words(0), words(1)}));
  }
};

// The sum of a * b along each of a lane's two rows, added to `sums`.
__device__ __forceinline__ RowFactors add_dots(const PatchValues& a, const PatchValues& b, RowFactors sums = {}) {
#pragma unroll
  for (int i = 0; i < 16; ++i) sums[i / 8] += a[i] * b[i];
  return sums;
}

__device__ __forceinline__ PatchValues scaled(PatchValues values, RowFactors factors) {
#pragma unroll
  for (int i = 0; i < 16; ++i) values[i] *= factors[i / 8];
  return values;
}

// Calls finish(patch, load(patch)) for this warp's patches, which it counts down the tile and then across. With so few
// warps nothing hides a wait, so the next patch's loads are in flight while one is finished.
template <typename T, typename Load, typename Finish>
__device__ __forceinline__ void each_patch(const Sums<T>& sums, Workers workers, Load load, Finish finish) {
  const int down = (sums.tile.rows + 15) / 16, count = down * ((sums.tile.cols + 31) / 32), warps = workers.count / 32;
  int i = workers.own / 32;
  if (i >= count) return;
  const int per_down = 1024 / down + 1;  // i * per_down / 1024 is i / down for such small numbers, without the division
  const auto patch_at = [&](int n) {
    return TilePatch<T>(sums, n - (n * per_down >> 10) * down, (n * per_down >> 10));
  };
  auto next = load(patch_at(i));
#pragma unroll 1
  for (; i < count; i += warps) {
    const auto loaded = next;
    if (i + warps < count) next = load(patch_at(i + warps));
    finish(patch_at(i), loaded);
  }
}

// Calls note(row in the tile, total) with the total of each row's partial sums. A team of lanes shares a row. They are
// counted from the last warp, which has had the fewest patches of the tile before.
template <typename T, typename Note>
__device__ __forceinline__ void add_row_sums(const Matrix& partials, const Sums<T>& sums, Workers workers, Note note) {
  int team = 8;
  while (team * sums.tile.rows > workers.count) team /= 2;
  const int own = workers.count - 1 - workers.own, row = per_team(own, team), first = own - row * team;
  float total = 0;
  for (int strip = first; row < sums.tile.rows && strip < partials.rows; strip += 16 * team) {
    Vec<float, 16> loaded{};  // all in flight before the first is used
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      if (strip + i * team < partials.rows) loaded[i] = partials.row<float>(strip + i * team)[sums.top + row];
    }
    for (int i = 0; i < 16; ++i) total += loaded[i];
  }
  total = warp_sum(total, team);
  if (first == 0 && row < sums.tile.rows) note(row, total);
}

// The notes of a lane's two rows. The tile's rows past the matrix's end have none.
template <typename T>
__device__ RowFactors notes_of(const TilePatch<T>& patch, const Sums<T>& sums, const float (&notes)[128]) {
  const auto note = [&](int row) { return row < sums.tile.rows ? notes[row] : 0; };
  return {note(patch.tile_row), note(patch.tile_row + 8)};
}

}  // namespace dl::gpu
