// Day 18a.6: what becomes of a patch of sums at either end of a residual block, by the last sitting's formulas. The
// jobs are in src/fused/large_jobs.hpp.
//
// Making one of these starts its loads, and finish() is the first to use them. So a caller can make it early.
#pragma once

#include "day18/patches.cuh"

namespace dl::gpu {

// A gain or a bias, for both of a lane's rows.
template <typename T>
__device__ PatchValues for_both_rows(const Words& words) {
  return floats_of<T>(same_bits<PatchWords>(Vec<Words, 2>{words, words}));
}

template <typename T>
struct OutputPatch {
  PatchWords residual;
  Words bias, gain;

  __device__ OutputPatch(const OutputProductJob& job, const Patch<T>& patch, const PatchWords& residual)
      : residual(residual), bias(patch.load_row(job.bias, 0)), gain(patch.load_row(job.next_gain, 0)) {}

  // `y` starts as h down^T.
  __device__ __forceinline__ void finish(const OutputProductJob& job, const Patch<T>& patch, PatchValues y) const {
    y += floats_of<T>(residual);
    if (job.bias) y += for_both_rows<T>(bias);
    patch.store(job.y, y);
    if (!job.squares) return;
    PatchValues gained = for_both_rows<T>(gain);
    gained *= y;
    patch.store(job.gained, gained);
    patch.store_row_sums(job.squares, add_dots(y, y));
  }
};

template <typename T>
struct OutputBackwardPatch {
  using Job = OutputProductBackwardJob;
  PatchWords x_words, dy_words;
  Words gain_words;

  __device__ OutputBackwardPatch(const Job& job, const Patch<T>& patch, const PatchWords& x, const PatchWords& dy)
      : x_words(x), dy_words(dy), gain_words(patch.load_row(job.gain, 0)) {}

  // `s` is dz' expand, and `mean` has r^2 in it already.
  __device__ __forceinline__ void finish(const Job& job, const Patch<T>& patch, PatchValues s, RowFactors mean) const {
    const PatchValues x = floats_of<T>(x_words), gain = for_both_rows<T>(gain_words);
    PatchValues dx = floats_of<T>(dy_words);
    for (int i = 0; i < 16; ++i) dx[i] += gain[i] * s[i] - x[i] * mean[i / 8];
    patch.store(job.dx, dx);
    s *= x;
    patch.store_col_sums(job.dgain_partials, s);
    if (job.dbias_partials) patch.store_col_sums(job.dbias_partials, dx);
  }
};

}  // namespace dl::gpu
