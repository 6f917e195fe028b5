// Day 18e.3: the chained products' way back, and the kernel.
//
// Formula. Forward kept no z, so each chunk's is worked out again, as on day 16b:
//
//   z, and dh = dy down   -->   h and dz'   -->   s += dz' expand
//
// A warpgroup has whole rows, so it sums dz' z by itself. h and dz' are stored, for day 18d to make the weights'
// gradients of.
//
// Cost. Making z again adds a fifth to the arithmetic of a step, and halves its trips to memory.
#include "other_ops.cuh"

#ifdef WITH_HOPPER
#include "day18/chained_forward.cuh"
#endif

namespace dl::gpu {

#ifdef WITH_HOPPER

namespace {

// dh for two chunks. It is rounded, as on day 18a, which here saves registers.
template <int W, typename Meanwhile>
__device__ __forceinline__ void make_dh(const PanelBox* dy, const PanelBox* down, RoundedPatch (&dh)[2],
                                        Meanwhile meanwhile) {
  Accumulator<16, panel_units> sums;
  begin_products();
  start_product<K::across, K::down, W>(sums, dy, down, false);
  end_products();
  meanwhile();
  wait_for_products();
  collect(sums);
  round_to_patches(sums, dh);
}

// What a chunk leaves for the weights' gradients. It is stored while the next product runs.
struct ChunkResults {
  RoundedPatch dz[2], h;

  __device__ __forceinline__ void store(const ChainedProductsBackwardJob& job, bool gated, int top, int unit) const {
    const Patch<Number> patch = patch_at(top, unit);
    patch.store(job.first.z.half[0], patch_words_of(dz[0]), true);
    if (gated) patch.store(job.first.z.half[1], patch_words_of(dz[1]), true);
    patch.store(job.h, patch_words_of(h), true);
  }
};

// `along` sums dz' z.
template <bool gated>
__device__ __forceinline__ ChunkResults through_gate(const HiddenLayer& layer, uint64_t key, UnitIndex index,
                                                     const HiddenUnits<16>& z, const RoundedPatch& dh, RowFactors r,
                                                     RowFactors& along) {
  Vec<float, 16> scaled_dh;
  for (int i = 0; i < 16; ++i) scaled_dh[i] = pair_of<Number>(dh, i / 4, i / 2 % 2)[i % 2] * r[i / 2 % 2];
  HiddenUnits<16> dz = z;
  const RoundedPatch h = rounded_patch(dz.backward(layer, key, index, scaled_dh));
  for (int i = 0; i < 16; ++i) along[i / 2 % 2] += dz.gate[i] * z.gate[i];
  for (int i = 0; gated && i < 16; ++i) along[i / 2 % 2] += dz.up[i] * z.up[i];
  return {{rounded_patch(dz.gate), rounded_patch(dz.up)}, h};
}

// s += dz' expand
template <bool gated, int W>
__device__ __forceinline__ void start_through_expand(Accumulator<16, W>& s, const ChunkResults& chunk,
                                                     const PanelBox* expand) {
  begin_products();
  start_product<K::down>(s, chunk.dz[0], expand, true);
  if constexpr (gated) start_product<K::down>(s, chunk.dz[1], expand, true, chunk_units);
  end_products();
}

template <int W, bool gated>
__device__ __forceinline__ void take_tile(const ChainedProductsBackwardJob& job, PanelTaker<W, 2>& panels, int top) {
  const HiddenLayer& layer = job.first.layer;
  const uint64_t key = dropout_key(layer);
  const RowFactors r = load_per_row(job.first.inverse_rms, top, job.gained.rows);
  RowFactors along{};
  Accumulator<16, W> s;
  collect(s);
  panels.wait_for_rows(false);
  RoundedPatch dh[2];
  make_dh<W>(panels.rows(1), panels.take(), dh, [] {});
#pragma unroll 1
  for (int unit = 0;; unit += panel_units) {
    const bool is_last = unit + panel_units >= layer.units;
    if (is_halfway(layer, unit)) {
      prefetch_own(job.second.x, top), prefetch_own(job.gained, next_top(top)),
          prefetch_own(job.first.dy, next_top(top));
    }
    panels.free_oldest();  // down
    ChunkResults results;
#pragma unroll
    for (int chunk = 0; chunk < 2; ++chunk) {
      const PanelBox* expand = panels.take();
      const HiddenUnits<16> z = chunk_of<W, gated>(panels.rows(0), expand, r, [&] {
        if (chunk == 1) results.store(job, gated, top, unit);
      });
      if (chunk == 1) panels.free_oldest();  // the first chunk's expand
      if (chunk == 1 && is_last) panels.free_rows();
      results = through_gate<gated>(layer, key, {top, unit + chunk * chunk_units, layer.units}, z, dh[chunk], r, along);
      start_through_expand<gated>(s, results, expand);
    }
    const auto store = [&] { results.store(job, gated, top, unit + chunk_units); };
    if (is_last) {
      store();
      break;
    }
    make_dh<W>(panels.rows(1), panels.take(), dh, store);
    panels.free_oldest();  // the second's
  }
  RowFactors mean;  // the formula wants r^2 in it, and dz' has only one r
  for (int i = 0; i < 2; ++i) mean[i] = quick_divide(warp_sum(along[i], 4) * r[i], float(job.second.width));
  const auto load = [&](int left) {
    return OutputBackwardPatch(job.second, patch_at(top, left), words_in(panels.rows(0), left),
                               words_in(panels.rows(1), left));
  };
  finish_rows(job.second, job.second.dx, top, s, panels, load, mean);
}

// ---- The kernel. The producer's warpgroup gives its registers to the other two.

template <typename Job, int W, bool gated>
__global__ void __launch_bounds__(3 * 128, 1)
    chained_products(const __grid_constant__ Job job, const __grid_constant__ PanelMaps maps, int rows) {
  constexpr bool backward = std::is_same_v<Job, ChainedProductsBackwardJob>;
  auto& panels = aligned_shared_memory<Panels<W, backward ? 2 : 1>>();
  panels.set_up();
  const int first_top = blockIdx.x * tile_rows, step = gridDim.x * tile_rows;
  if (own_warpgroup() < 2) {
    grow_to<240>();
    wait_for_previous_kernel();
    PanelTaker taker(panels);
#pragma unroll 1
    for (int top = first_top; top < rows; top += step) {
      take_tile<W, gated>(job, taker, top + own_warp() * 16);
    }
    return;
  }
  shrink_to<24>();
  if (own_warp() != 8 || !is_elected()) return;
  PanelLoader loader(panels, maps);
  for (int top = first_top; top < rows; top += step) {
#pragma unroll 1
    for (int unit = 0; unit < job.first.layer.units; unit += panel_units) {
      if (backward) loader.load_down(unit);
      for (int chunk = 0; chunk < 2; ++chunk) loader.load_expand(unit + chunk * chunk_units, gated ? 2 : 1);
      if (!backward) loader.load_down(unit);
      if (unit > 0) continue;
      // So three panels of weights wait neither for the previous kernel nor for the end of the last tile.
      if (top == first_top) wait_for_previous_kernel();
      loader.load_rows(top, false);
    }
    loader.load_rows(top, true);
  }
}

template <typename Job>
bool launch_chained(const Job& job, const Matrix& gained, const PanelMaps& maps) {
  const bool gated = job.first.layer.gated;
  const auto kernel = gained.cols <= 192
                          ? (gated ? chained_products<Job, 192, true> : chained_products<Job, 192, false>)
                          : (gated ? chained_products<Job, 256, true> : chained_products<Job, 256, false>);
  const dim3 grid(std::min<int64_t>(divide_up(gained.rows, tile_rows), card().multiprocessors));
  launch(kernel, grid, Block(3 * 128, sizeof(Panels<256, 2>) + alignof(PanelBox)).overlapping(), job, maps,
         gained.rows);
  return true;
}

}  // namespace

bool has_chained_products() { return true; }

bool launch_chained_products(const ChainedProductsJob& job) {
  return launch_chained(job, job.first.gained,
                        {job.first.gained, {}, job.second.residual, job.expand, job.second.down});
}

bool launch_chained_products_backward(const ChainedProductsBackwardJob& job) {
  return launch_chained(job, job.gained, {job.gained, job.first.dy, job.second.x, job.expand, job.first.down});
}

#else

bool has_chained_products() { return false; }
bool launch_chained_products(const ChainedProductsJob&) { return false; }
bool launch_chained_products_backward(const ChainedProductsBackwardJob&) { return false; }

#endif

}  // namespace dl::gpu

// Exercise. At W = 256 a thread holds 128 sums of s. Count what else it holds during through_gate(). Why does a panel
// of expand have 32 units, and not 64?
