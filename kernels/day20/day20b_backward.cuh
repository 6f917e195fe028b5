// Day 20b: the way back through the stack.
//
// Formula. For each residual block, the last one first:
//
//   dh = dy down,  dz from dh by the gate's derivatives,  dn = dz expand,  dy += the norm's gradient, from dn
//
// That has the shape of forward: an all-gather, a product to the units, a product back, and a reduce-scatter. The same
// panels serve, with k running down them. The weights' gradients need all the rows, so the kernel only leaves dy and dz
// for day 20d's kernel. The job's dy is the gradient that comes in, and its dx the one that goes out.
//
// The norm's gradient needs the sum of dn * n along a whole row (day 8), and an owner has only 32 columns of dn. That
// would be a third exchange. But z = n expand^T, so the same sum is that of dz * z over the units, which is known a
// product earlier and can travel with the partial sums.
#pragma once

#include "kept.cuh"

namespace dl::gpu {

template <int boxes>
__device__ void produce_backward(const Stack& job, const StackMaps& maps, Panels<boxes>& panels) {
#pragma unroll 1
  for (int i = job.count - 1; i >= 0 && job.layers[i].expand; --i) {
    const StackLayer& layer = job.layers[i];
#pragma unroll 1
    for (int unit = first_unit(); is_own_unit(unit, layer.hidden.units); unit += unit_step) {
      if (layer.down) panels.load_down(maps.down[i], unit);
      panels.load_expand(maps.expand[i], layer.hidden, unit);
    }
  }
}

template <typename T, typename Known, int boxes>
struct Backward {
  const Stack& job;
  StackBuffers& buffers;
  Panels<boxes>& panels;
  Exchange<T, boxes>& exchange;
  Own<T> own{job.width};
  OwnValues dy{};
  Piece partial[boxes];
  Vec<float, 8> along{};  // the sums of dz * z, for each place of the lane's run of rows
  int set = 0;            // of buffers.units

  // partial += dz expand, for a chunk of dz. In a plain layer, up's z is 0 and its box is not used.
  __device__ __forceinline__ void add_chunk(const StackLayer& layer, int unit, const HiddenUnits<16>& dz,
                                            const KeptZ& z) {
    RowBox* of_half = buffers.units[set];
    const int halves = halves_of(layer.hidden);
    put_units<T>(of_half[0], dz.gate), put_units<T>(of_half[1], dz.up);
    for (Piece& piece : partial) collect(piece);
    meet_consumers();
#pragma unroll 1
    for (int half = 0; half < halves; ++half) {
      start_to_rows<T, K::down>(partial, panels, of_half[half]);
      keep_units(layer.dz, of_half[half], layer.hidden.units, unit, half, halves);
    }
    const PieceValues gate = z.get<T>(0), up = z.get<T>(1);
    // Value i is in the row at place i / 4 * 2 + i % 2.
#pragma unroll
    for (int i = 0; i < 16; ++i) along[i / 4 * 2 + i % 2] += dz.gate[i] * gate[i] + dz.up[i] * up[i];
    if (!is_own_unit(unit + unit_step, layer.hidden.units)) send_along();
    finish_products(partial, panels, halves);
  }

  // Each warp sends its sums to every owner.
  __device__ __forceinline__ void send_along() {
    const int lane = threadIdx.x % 32;
    float* place = &buffers.along[4 * own_block() + threadIdx.x / 32][row_at_place(lane / 4, lane % 4)];
    const float sum = sum_over_lanes(along);
#pragma unroll 2
    for (int to = 0; to < exchange.owners; ++to) send(place, sum, to, buffers.scattered);
    along = {};
  }

  // A last Linear's dz is the gradient by the logits. If the job has a y, the kernel has come forward, and day 20c has
  // left that in place.
  __device__ __forceinline__ HiddenUnits<16> given_dz(const StackLayer& layer, int unit) const {
    if (unit != first_unit()) sync_team(1, consumers);
    if (!job.y)
      each_logit(buffers, job.dy, unit, [&](float& place, int row, int col) { place = job.dy.row<float>(row)[col]; });
    sync_team(1, consumers);
    const int rows = job.rows - top_row(), units = layer.hidden.units - unit;
    PieceValues dz;
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      dz[i] =
          col_of_value(i) < rows && unit_of_value(i) < units ? buffers.logits[col_of_value(i)][unit_of_value(i)] : 0;
    }
    return HiddenUnits<16>(dz);
  }

  __device__ __forceinline__ HiddenUnits<16> dz_of_block(const StackLayer& layer, int unit, const KeptZ& z,
                                                         bool is_last) {
    const HiddenLayer hidden = hidden_of<Known>(layer);
    const uint64_t key = dropout_key(hidden);
    if (unit == first_unit()) exchange.wait_for_rows(0);
    Piece dh[1];
    collect(dh[0]);
    start_to_units<T, K::down>(dh[0], panels, buffers.rows);
    if (unit == first_unit()) own.keep(layer.dy, dy);
    HiddenUnits<16> dz(z.get<T>(0));
    if (layer.hidden.gated) dz.up = z.get<T>(1);
    finish_products(dh, panels, 1);
    // The rest of the last layer gives day 20d's kernel time to load. It starts no earlier, since once it has, code
    // that has yet to run here is much slower to fetch.
    if (is_last) let_next_kernel_start();
    dz.backward(hidden, key, TransposedIndex{unit, hidden.units}, values_of(dh[0]));
    return dz;
  }

  // Takes the cluster's partial sums of dn back through the norm. If the layer before wants dy, it leaves at once.
  __device__ __forceinline__ void through_norm(const StackLayer& layer, const OwnValues& gain, bool passes_on) {
    exchange.scatter(partial);
    if (!exchange.is_owner()) return;
    const Words kept_x = own.col < job.width ? *reinterpret_cast<const Words*>(own.in_kept(layer.x)) : Words{};
    const RowNorm<float> norm{0, layer.inverse_rms[blockIdx.x * consumers + threadIdx.x]};
    const OwnValues dn = exchange.sum_of_scattered(sizeof(buffers.along)), x = floats_of<T>(kept_x);
    // The row's 32 sums, one from each warp of the cluster: each of its four lanes adds 8.
    float mean = 0;
    for (int from = 0; from < 8; ++from) mean += buffers.along[4 * from + threadIdx.x % 4][own.row];
    mean = quick_divide(warp_sum(mean, 4), static_cast<float>(job.width));
    for (int i = 0; i < 8; ++i) dy[i] += norm.gradient(norm.normed(x[i]), dn[i] * gain[i], mean);
    dy = floats_of<T>(words_of<T>(dy));
    if (passes_on) exchange.all_gather(own, dy);

    OwnValues dgain;
    for (int i = 0; i < 8; ++i) dgain[i] = dn[i] * norm.normed(x[i]);
    store_partial_sum(layer, dgain);
  }

  // A warp owns 8 rows, and leaves one partial sum for them: of a gain's gradient, or of a first Linear's bias's.
  __device__ __forceinline__ void store_partial_sum(const StackLayer& layer, const OwnValues& values) const {
    const int col = own.col + threadIdx.x % 32 / 4;
    const float sum = sum_over_lanes(values);
    if (col < job.width) layer.partial_sums[(top_row() / 8 + threadIdx.x / 32) * job.width + col] = sum;
  }

  __device__ __forceinline__ void run() {
    const int first = job.layers[0].expand ? 0 : 1;
    wait_and_hold_next_kernel();  // after forward, this returns at once
    if (job.layers[job.count - 1].down) {
      dy = floats_of<T>(own.of_matrix(job.dy).words);
      if (exchange.is_owner()) exchange.all_gather(own, dy);
    }
#pragma unroll 1
    for (int i = job.count - 1; i >= first; --i) {
      const StackLayer& layer = job.layers[i];
#pragma unroll 1
      for (int unit = first_unit(); is_own_unit(unit, layer.hidden.units); unit += unit_step, set ^= 1) {
        KeptZ z;
        z.load(layer, unit);
        add_chunk(layer, unit, layer.down ? dz_of_block(layer, unit, z, i == first) : given_dz(layer, unit), z);
      }
      through_norm(layer, own.vector_of(buffers, i), i > first);
    }
    if (first == 1) own.keep(job.layers[0].dy, dy), store_partial_sum(job.layers[0], dy);
    if (job.dx) own.store(job.dx, dy);
  }
};

}  // namespace dl::gpu

// Exercises.
// 1. Show that the sum of dn * n over a row equals that of dz * z. Where does the argument need there to be no bias?
// 2. Why may the producer start before the previous kernel has ended, while the consumers may not?
//
// Further reading: the CUDA Programming Guide, "Programming Model", on clusters.
