// Day 18a.7: a residual block as four products, with everything else in their epilogues. The jobs are in
// src/fused/large_jobs.hpp.
//
//   job                       product             epilogue
//   hidden product            gained expand^T     z = r sums;  h = f(gate) * up
//   output product            h down^T            y = x + sums;  for the next block, y * gain and sums of y^2
//   hidden product backward   dy down             dz from z and dh;  sums of dz * z;  dz' = r dz, stored over z
//   output product backward   dz' expand          dx by day 18a.5's formula;  sums for dgain
//
// A model's first Linear is an output product too, with a bias and no residual, and the first block's last job sums its
// dbias. Without such a Linear, an output product with an empty k and no y makes the first gained x.
//
// Versions "roles", "persistent" and "paired" run day 18a.4's two epilogues, between day 8's norm and cuBLASLt. "roles"
// is the persistent kernel with a block for each tile: copies overlap products, but the epilogue warps work alone at
// the end. In "persistent" they work on one tile while the consumers multiply the next, and "paired" adds the
// multicast. "wide" has the widest tile, going forward and for day 18d. That is the quickest way for the largest
// layers. Version "folded" has the four epilogues below, and fits its kernel and tiles to each product.
#include "day18/day18_3_producer.cuh"
#include "day18/hopper_block.cuh"
#include "day18/tile_config.cuh"
#include "fused/large_jobs.hpp"
#include "other_ops.cuh"

#ifdef WITH_HOPPER
#include "day18/output_patches.cuh"
#endif

namespace dl::gpu {
namespace {

#ifdef WITH_HOPPER

using TwoPatches = Vec<PatchWords, 2>;

template <typename T>
struct Hidden : LayerEpilogue<T, HiddenProductJob, K::across> {
  __device__ void prepare(const HiddenProductJob& job, const Sums<T>& sums, float (&r)[128], Workers workers) const {
    add_row_sums(job.squares, sums, workers, [&](int row, float total) {
      r[row] = inverse_rms_of(total, job.width, job.eps);
      if (job.inverse_rms != nullptr && sums.left == 0) job.inverse_rms[sums.top + row] = r[row];
    });
  }

  // z is not needed again until backward, so it is marked as the first to leave the cache.
  __device__ void finish(const HiddenProductJob& job, const Sums<T>& sums, float (&r)[128], Workers workers) const {
    const uint64_t key = dropout_key(job.layer);
    const auto nothing = [](const Patch<T>&) { return 0; };
    each_patch(sums, workers, nothing, [&](const TilePatch<T>& patch, int) {
      const RowFactors factors = notes_of(patch, sums, r);
      HiddenUnits<16> z(scaled(patch.sums_from(0), factors));
      if (job.layer.gated) z.up = scaled(patch.sums_from(first_of_up(sums)), factors);
      patch.store(job.h, z.forward(job.layer, key, patch.index_in(job.layer.units)));
      patch.store(job.z.half[0], z.gate, true);
      patch.store(job.z.half[1], z.up, true);
    });
  }
};

template <typename T>
struct Output : LayerEpilogue<T, OutputProductJob, K::across> {
  __device__ void prepare(const OutputProductJob& job, const Sums<T>& sums, float (&)[128], Workers workers) const {
    prefetch_tile(job.residual, sums, workers);
  }

  __device__ void finish(const OutputProductJob& job, const Sums<T>& sums, float (&)[128], Workers workers) const {
    const auto load = [&](const Patch<T>& patch) { return OutputPatch<T>(job, patch, patch.load(job.residual)); };
    each_patch(sums, workers, load,
               [&](const TilePatch<T>& patch, const auto& loaded) { loaded.finish(job, patch, patch.sums_from(0)); });
  }
};

template <typename T>
struct HiddenBackward : LayerEpilogue<T, HiddenProductBackwardJob, K::down> {
  using Job = HiddenProductBackwardJob;

  __device__ void prepare(const Job& job, const Sums<T>& sums, float (&r)[128], Workers workers) const {
    for (const Matrix& half : job.z.half) prefetch_tile(half, sums, workers);
    const int row = workers.count - 1 - workers.own;
    if (row < sums.tile.rows) r[row] = job.inverse_rms[sums.top + row];
  }

  __device__ void finish(const Job& job, const Sums<T>& sums, float (&r)[128], Workers workers) const {
    const uint64_t key = dropout_key(job.layer);
    const auto load = [&](const Patch<T>& p) { return TwoPatches{p.load(job.z.half[0]), p.load(job.z.half[1])}; };
    each_patch(sums, workers, load, [&](const TilePatch<T>& patch, const TwoPatches& z) {
      const RowFactors factors = notes_of(patch, sums, r);
      HiddenUnits<16> dz(floats_of<T>(z[0]));
      if (job.layer.gated) dz.up = floats_of<T>(z[1]);
      dz.backward(job.layer, key, patch.index_in(job.layer.units), scaled(patch.sums_from(0), factors));
      patch.store(job.z.half[0], dz.gate);
      patch.store(job.z.half[1], dz.up);
      RowFactors along = add_dots(dz.up, floats_of<T>(z[1]), add_dots(dz.gate, floats_of<T>(z[0])));
      along *= factors;
      patch.store_row_sums(job.along, along);
    });
  }
};

template <typename T>
struct OutputBackward : LayerEpilogue<T, OutputProductBackwardJob, K::down> {
  using Job = OutputProductBackwardJob;

  __device__ void prepare(const Job& job, const Sums<T>& sums, float (&means)[128], Workers workers) const {
    add_row_sums(job.along, sums, workers,
                 [&](int row, float sum) { means[row] = quick_divide(sum, float(job.width)); });
  }

  __device__ void finish(const Job& job, const Sums<T>& sums, float (&means)[128], Workers workers) const {
    const auto load = [&](const Patch<T>& patch) {
      return OutputBackwardPatch<T>(job, patch, patch.load(job.x), patch.load(job.dy));
    };
    each_patch(sums, workers, load, [&](const TilePatch<T>& patch, const auto& loaded) {
      loaded.finish(job, patch, patch.sums_from(0), notes_of(patch, sums, means));
    });
  }
};

// ---- The launchers

// Each job's a and b, and the rows, columns and k of their product.
Factors<GatedProductJob> factors_of(const GatedProductJob& job) {
  return {job.x, job.expand, {job, job.h.rows, job.h.cols, job.x.cols, job.layer.gated ? job.h.cols : 0}};
}
Factors<GatedProductBackwardJob> factors_of(const GatedProductBackwardJob& job) {
  return {job.dy, job.down, {job, job.dy.rows, job.down.cols, job.dy.cols}};
}
Factors<HiddenProductJob> factors_of(const HiddenProductJob& job) {
  return {job.gained, job.expand, {job, job.h.rows, job.h.cols, job.gained.cols, job.layer.gated ? job.h.cols : 0}};
}
Factors<OutputProductJob> factors_of(const OutputProductJob& job) {
  const Matrix& result = job.y ? job.y : job.gained;
  return {job.h, job.down, {job, result.rows, result.cols, job.h.cols}};
}
Factors<HiddenProductBackwardJob> factors_of(const HiddenProductBackwardJob& job) {
  return {job.dy, job.down, {job, job.dy.rows, job.down.cols, job.dy.cols}};
}
Factors<OutputProductBackwardJob> factors_of(const OutputProductBackwardJob& job) {
  return {job.dz, job.expand, {job, job.dx.rows, job.dx.cols, job.dz.cols}};
}

template <template <typename> class Epilogue, bool persistent, int pair>
bool launch_gated(const typename Epilogue<Half>::Job& job) {
  const TileConfig config{128, 192, 4, pair, 1, true};
  return with_tensor_type(job.slopes.half[0].type, [&]<typename T>(T) {
    launch_products(persistent_product<Epilogue<T>, 192>, {factors_of(job)}, Epilogue<T>(), config,
                    persistent ? card().multiprocessors : INT_MAX);
  });
}

bool launch_wide_gate(const GatedProductJob& job) {
  if (!wide_gate_pays(job)) return false;
  return with_tensor_type(job.h.type, [&]<typename T>(T) {
    launch_products(persistent_product<Gate<T>, wide_cols>, {factors_of(job)}, Gate<T>(),
                    {128, wide_cols, 3, 2, 1, true});
  });
}

// Only for bf16: in f16, sums that still lack their r could overflow. `effort` is how long the epilogue takes over a
// sum, against the quickest.
template <template <typename> class Epilogue, int effort>
bool launch_folded(const typename Epilogue<BFloat16>::Job& job) {
  using E = Epilogue<BFloat16>;
  const auto factors = factors_of(job);
  const auto& product = factors.product;
  const TileConfig config = config_for_layer({product.rows, product.up_row + product.cols, product.k}, effort);
  launch_products(config.persistent ? persistent_product<E, 192> : tile_product<E, 64>, {factors}, E(), config);
  return true;
}

template <bool persistent, int pair>
std::vector<Launcher> gated_launchers() {
  return {launch_gated<Gate, persistent, pair>, launch_gated<GateBackward, persistent, pair>};
}

// Backward keeps its narrower tiles, whose epilogue has more warps to wait for the slopes.
std::vector<Launcher> wide_launchers() { return {launch_wide_gate, launch_gated<GateBackward, true, 2>}; }

// launch_gradient_products() is day 18d's.
std::vector<Launcher> folded_launchers() {
  return {launch_folded<Hidden, 3>, launch_folded<Output, 1>, launch_folded<HiddenBackward, 7>,
          launch_folded<OutputBackward, 1>, launch_gradient_products};
}

#else  // Other cards leave this work to days 10, 8 and 4.

template <bool persistent, int pair>
std::vector<Launcher> gated_launchers() {
  return {};
}
std::vector<Launcher> wide_launchers() { return {}; }
std::vector<Launcher> folded_launchers() { return {}; }

#endif

const Day day(18, "Hopper: wgmma with a gate in the epilogue",
              {{"wgmma", "a plain product, by a warpgroup", {steps::launch_wgmma}, true},
               {"tma", "one thread starts all the copies", {steps::launch_tma}, true},
               {"producer", "and has a warp of its own, with a ring of stages", {steps::launch_producer}, true},
               {"roles", "warps that copy, warps that multiply, and warps that apply the gate",
                gated_launchers<false, 1>()},
               {"persistent", "a tile's gate overlaps the next tile's product", gated_launchers<true, 1>()},
               {"paired", "two blocks share each copy of the weights", gated_launchers<true, 2>()},
               {"wide", "the widest tile, which takes the least energy", wide_launchers()},
               {"folded", "norms and residuals in the epilogues, and tiles to suit the size", folded_launchers()},
               {"whole", "day 16's narrow block, on warpgroups", {launch_hopper_block, launch_hopper_block_backward}},
               {"chained",
                "wider rows stay, and the weights stream past them",
                {launch_chained_products, launch_chained_products_backward}}},
              90);

}  // namespace

// TMA wants every row to start on 16 bytes.
bool large_products_fit(const LayerShape& s) {
  const bool is_built = !folded_launchers().empty(), has_room = card().shared_bytes >= 227 << 10;
  return is_built && card().runs_sm_90a() && has_room && is_tensor_type(s.type) && (s.inputs | s.hidden) % 8 == 0;
}

}  // namespace dl::gpu

// Exercises. Change these files themselves: a copy in mine/ is not compiled for Hopper, and would decline every job.
// 1. Time ./lesson 18 --version paired with 2 stages in launch_gated(). Who waits for whom? A block may have 227 KB of
//    shared memory; why is there no room for 5 stages?
// 2. 4096 rows and 2816 gated units make 960 tiles. How many of 132 SMs work in the last turn? On paper, find a tile
//    width that wastes less. wgmma takes any multiple of 8 up to 256.
//
// Puzzle: 18_swiglu_both_ways.
