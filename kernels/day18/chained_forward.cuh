// Day 18e.2: version "chained", in which a block's two products are one kernel. The usual name for this is
// *back-to-back GEMM*. First a warpgroup's way forward, through its 64 rows of a tile.
//
// Formula. Day 18a.5's, with the same jobs and the same ends. But a chunk's sums go through the gate where they lie,
// and become the next product's `a`, as on day 18b. So neither z nor h is stored:
//
//   z = r gained expand^T   -->   h   -->   y += h down^T
//
// Cost. The two warpgroups share only the ring, so one can multiply while the other applies its gate.
#pragma once

#include "day18/output_patches.cuh"
#include "day18/panel_ring.cuh"

namespace dl::gpu {
namespace {

constexpr int tile_rows = 128, panel_units = 2 * chunk_units;

// ---- From an accumulator to patches

// 32 columns of a warp's sums, rounded, and still laid out as an accumulator is.
using RoundedPatch = HeldRows<32>;

__device__ __forceinline__ RoundedPatch rounded_patch(const Vec<float, 16>& values) {
  RoundedPatch patch;
  for (int i = 0; i < 2; ++i) patch.squares[i][0] = fragment_of<Number>(values, i);
  return patch;
}

template <int cols>
__device__ __forceinline__ void round_to_patches(const Accumulator<16, cols>& acc, RoundedPatch (&patches)[cols / 32]) {
#pragma unroll
  for (int i = 0; i < cols / 16; ++i) patches[i / 2].squares[i % 2][0] = fragment_of<Number>(values_of(acc), i);
}

// A lane has a pair from each of a row's four runs of 8 columns, and a patch wants it to have one whole run. That is a
// transpose of 4 x 4 words among four lanes, done in two rounds of swaps.
__device__ __forceinline__ PatchWords patch_words_of(const RoundedPatch& patch) {
  PatchWords words;
#pragma unroll
  for (int i = 0; i < 8; ++i) words[i] = patch.squares[i % 4 / 2][0].words[i % 2 * 2 + i / 4];
#pragma unroll
  for (int bit = 1; bit <= 2; ++bit) {
    const bool is_higher = (threadIdx.x & bit) != 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if ((i & bit) != 0) continue;
      const uint32_t got = __shfl_xor_sync(0xffffffff, is_higher ? words[i] : words[i + bit], bit);
      words[i] = is_higher ? got : words[i], words[i + bit] = is_higher ? words[i + bit] : got;
    }
  }
  return words;
}

__device__ Patch<Number> patch_at(int top, int left) {
  return {top + row_of_value(0), left + int(threadIdx.x % 4) * 8};
}

// A lane's part of a patch of its warpgroup's rows.
__device__ PatchWords words_in(PanelBox* rows, int left) {
  const int row = own_warp() % 4 * 16 + row_of_value(0), col = left % 64 + threadIdx.x % 4 * 8;
  const auto words = [&](int half) { return *reinterpret_cast<const Words*>(rows[left / 64].at(row + 8 * half, col)); };
  return same_bits<PatchWords>(Vec<Words, 2>{words(0), words(1)});
}

// Waits for the last product, and calls load(left).finish() for each patch of a warp's rows. Unrolled, this would be
// code that runs too seldom to stay in the instruction cache. But only a constant can pick a register, so the patches
// move up by one at each turn.
template <int W, int inputs, typename Job, typename Load, typename... More>
__device__ __forceinline__ void finish_rows(const Job& job, const Matrix& result, int top, Accumulator<16, W>& acc,
                                            PanelTaker<W, inputs>& panels, Load load, More... more) {
  wait_for_products();
  collect(acc);
  panels.free_oldest();
  RoundedPatch patches[W / 32];
  round_to_patches(acc, patches);
  panels.wait_for_rows(true);
  auto next = load(0);
#pragma unroll 1
  for (int left = 0; left < result.cols && top < result.rows; left += 32) {
    const auto loaded = next;
    next = load(min(left + 32, W - 32));
    loaded.finish(job, patch_at(top, left), floats_of<Number>(patch_words_of(patches[0])), more...);
#pragma unroll
    for (int i = 1; i < W / 32; ++i) patches[i - 1] = patches[i];
  }
  panels.free_rows();
}

// ---- Both ways

__device__ int next_top(int top) { return top + gridDim.x * tile_rows; }

// Rows can be loaded only when their panel is free, which is late. So halfway through a tile, the L2 cache is asked for
// them.
__device__ bool is_halfway(const HiddenLayer& layer, int unit) {
  return unit / panel_units == layer.units / 2 / panel_units;
}
__device__ void prefetch_own(const Matrix& matrix, int top) {
  prefetch_tile(matrix, Sums<Number>{{nullptr, min(16, matrix.rows - top), matrix.cols}, top, 0},
                {int(threadIdx.x % 32), 32});
}

// A chunk's z. It calls meanwhile(), and then waits for that product and all before it. In a panel, up's 32 rows follow
// the gate's.
template <int W, bool gated, typename Meanwhile>
__device__ __forceinline__ HiddenUnits<16> chunk_of(const PanelBox* gained, const PanelBox* expand, RowFactors r,
                                                    Meanwhile meanwhile) {
  Accumulator<16, (gated ? 2 : 1) * chunk_units> sums;
  begin_products();
  start_product<K::across, K::across, W>(sums, gained, expand, false);
  end_products();
  meanwhile();
  wait_for_products();
  collect(sums);
  HiddenUnits<16> z;
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    z.gate[i] = values_of(sums)[i] * r[i / 2 % 2];
    z.up[i] = gated ? values_of(sums)[16 + i] * r[i / 2 % 2] : 1;
  }
  return z;
}

// ---- Forward

// Four lanes share the partial sums of a row, one for each 32 columns and so at most eight.
__device__ RowFactors inverse_rms_at(const HiddenProductJob& job, int top) {
  const auto partial = [&](int i) {
    return load_per_row(job.squares.row<float>(i), top, i < job.squares.rows ? job.gained.rows : 0);
  };
  RowFactors r = partial(threadIdx.x % 4);
  r += partial(threadIdx.x % 4 + 4);
  for (int half = 0; half < 2; ++half) r[half] = inverse_rms_of(warp_sum(r[half], 4), job.width, job.eps);
  if (job.inverse_rms != nullptr) store_per_row(job.inverse_rms, top, job.gained.rows, r);
  return r;
}

template <int W, bool gated>
__device__ __forceinline__ void take_tile(const ChainedProductsJob& job, PanelTaker<W, 1>& panels, int top) {
  const HiddenLayer& layer = job.first.layer;
  const uint64_t key = dropout_key(layer);
  const RowFactors r = inverse_rms_at(job.first, top);
  const PanelBox* gained = panels.rows(0);
  Accumulator<16, W> y;
  collect(y);
  panels.wait_for_rows(false);
#pragma unroll 1
  for (int unit = 0; unit < layer.units; unit += panel_units) {
    const bool is_last = unit + panel_units >= layer.units;
    if (is_halfway(layer, unit)) prefetch_own(job.second.residual, top), prefetch_own(job.first.gained, next_top(top));
    HeldRows<panel_units> h;
#pragma unroll
    for (int chunk = 0; chunk < 2; ++chunk) {
      const HiddenUnits<16> z = chunk_of<W, gated>(gained, panels.take(), r, [] {});
      if (chunk == 0 && unit > 0) panels.free_oldest();  // the last panel of down
      panels.free_oldest();
      if (chunk == 1 && is_last) panels.free_rows();
      const auto values = z.forward(layer, key, UnitIndex{top, unit + chunk * chunk_units, layer.units});
      for (int i = 0; i < 2; ++i) h.squares[2 * chunk + i][0] = fragment_of<Number>(values, i);
    }
    const PanelBox* down = panels.take();
    begin_products();
    start_product(y, h, down, true);
    end_products();
  }
  const auto load = [&](int left) {
    return OutputPatch(job.second, patch_at(top, left), words_in(panels.rows(0), left));
  };
  finish_rows(job.second, job.second.y, top, y, panels, load);
}

}  // namespace
}  // namespace dl::gpu

// Exercise. Follow the word that lane 1 has of columns 16 to 23, in its upper row, through patch_words_of(). Which lane
// has it after each round?
