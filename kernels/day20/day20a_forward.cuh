// Day 20a.3: forward through every layer. Start at through(), near the end, which is the picture at the top of
// panels.cuh. A Stack (src/fused/stack_jobs.hpp) is a list of layers. A first Linear has only a `down`, and a last one
// only an `expand`. The first one's units are its inputs, and the last one's its outputs. The kernel is in day 20c.
#pragma once

#include "kept.cuh"

namespace dl::gpu {

template <int boxes>
__device__ void produce_forward(const Stack& job, const StackMaps& maps, Panels<boxes>& panels) {
#pragma unroll 1
  for (int i = 0; i < job.count; ++i) {
    const StackLayer& layer = job.layers[i];
    if (layer.is_padded) wait_and_hold_next_kernel();  // its weights are copies, which the kernel before makes
#pragma unroll 1
    for (int unit = first_unit(); is_own_unit(unit, layer.hidden.units); unit += unit_step) {
      if (layer.expand) panels.load_expand(maps.expand[i], layer.hidden, unit);
      if (layer.down) panels.load_down(maps.down[i], unit);
    }
  }
}

// What a consumer thread carries from layer to layer.
template <typename T, typename Known, int boxes>
struct Forward {
  const Stack& job;
  StackBuffers& buffers;
  Panels<boxes>& panels;
  Exchange<T, boxes>& exchange;
  Own<T> own{job.width};
  OwnValues x{};
  Piece partial[boxes];
  int set = 0;  // of buffers.units

  // A first Linear's h is its input. A thread moves 8 numbers in each of two rows.
  __device__ __forceinline__ void put_input(RowBox& h, int unit) const {
    const int row = threadIdx.x / 8, col = threadIdx.x % 8 * 8, left = job.x.cols - unit - col;
    Words words[2] = {};
    wait_and_hold_next_kernel();
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int at = top_row() + row + 16 * i;
      if (at < job.rows && left > 0) words[i] = Loaded<T>(job.x.row<T>(at) + unit + col, left).words;
    }
    for (int i = 0; i < 2; ++i) *reinterpret_cast<Words*>(h.at(row + 16 * i, col)) = words[i];
  }

  // The owners send x * gain, and their part of each row's sum of squares. 1 / rms comes in after the product. A row's
  // four lanes each send that sum to two of the 8 blocks.
  __device__ __forceinline__ void gather_rows(OwnValues gain) {
    if (exchange.is_owner()) {
      gain *= x;
      exchange.all_gather(own, gain);
      const float squares = warp_sum(sum_of_squares(x), 4);
      for (int i = 0; i < 2; ++i)
        send(&buffers.row_sums[own_block()][own.row], squares, threadIdx.x % 4 + 4 * i, buffers.gathered);
    }
    exchange.wait_for_rows(exchange.owners * stack_rows * sizeof(float));
  }

  // Lane l measures row l.
  __device__ __forceinline__ float measure_rows(const StackLayer& layer) const {
    float total = 0;
    for (int from = 0; from < exchange.owners; ++from) total += buffers.row_sums[from][threadIdx.x % 32];
    return inverse_rms_of(total, job.width, layer.eps);
  }

  __device__ __forceinline__ HiddenUnits<16> chunk_of_z(const StackLayer& layer, float& inverse_rms) {
    Piece acc[2];
    for (Piece& piece : acc) collect(piece);
    start_to_units<T, K::across>(acc[0], panels, buffers.rows);
    if (layer.hidden.gated) start_to_units<T, K::across>(acc[1], panels, buffers.rows);
    inverse_rms = measure_rows(layer);
    // Values i and i - 2 of each four are in the same row of x, so one shuffle serves both.
    PieceValues factors;
#pragma unroll
    for (int i = 0; i < 16; ++i)
      factors[i] = i % 4 < 2 ? __shfl_sync(0xffffffff, inverse_rms, col_of_value(i)) : factors[i - 2];
    finish_products(acc, panels, halves_of(layer.hidden));
    HiddenUnits<16> z(values_of(acc[0]));
    z.gate *= factors;
    if (layer.hidden.gated) z.up = values_of(acc[1]), z.up *= factors;
    return z;
  }

  // What backward and the weights' gradients need: x, the norm's result, and 1 / rms. Like z, the last is kept for
  // each thread, since only the same thread of backward reads it.
  __device__ __forceinline__ void keep_rows(const StackLayer& layer, OwnValues gain, float inverse_rms) const {
    const RowNorm<float> norm{0, __shfl_sync(0xffffffff, inverse_rms, own.row)};
    for (int i = 0; i < 8; ++i) gain[i] *= norm.normed(x[i]);
    own.keep(layer.x, x);
    own.keep(layer.normed, gain);
    if (layer.inverse_rms != nullptr) layer.inverse_rms[blockIdx.x * consumers + threadIdx.x] = norm.inverse_rms;
  }

  // A last Linear's z is its result, less the bias. That goes by way of shared memory, where day 20c wants it.
  __device__ __forceinline__ void put_logits(const PieceValues& z, Vec<float, 2> bias, int unit) const {
    if (unit != first_unit()) sync_team(1, consumers);
#pragma unroll
    for (int i = 0; i < 16; ++i) buffers.logits[col_of_value(i)][unit_of_value(i)] = z[i] + bias[i / 2 % 2];
    sync_team(1, consumers);
    each_logit(buffers, job.y, unit, [&](float logit, int row, int col) { job.y.row<float>(row)[col] = logit; });
  }

  // Returns z, for backward. The bias is asked for first, so that it is there when the product ends.
  __device__ __forceinline__ KeptZ make_units(const StackLayer& layer, int unit, RowBox& h, float& inverse_rms) {
    const auto bias_of = [&](int at) { return at < layer.bias.cols ? layer.bias.row<T>(0)[at] : T(0); };
    const T bias[2] = {bias_of(unit + unit_of_value(0)), bias_of(unit + unit_of_value(2))};
    const HiddenLayer hidden = hidden_of<Known>(layer);
    const uint64_t key = dropout_key(hidden);
    const HiddenUnits<16> z = chunk_of_z(layer, inverse_rms);
    if (layer.down) put_units<T>(h, z.forward(hidden, key, TransposedIndex{unit, hidden.units}));
    if (!layer.down) put_logits(z.gate, {float(bias[0]), float(bias[1])}, unit);
    KeptZ kept;
    kept.set<T>(0, z.gate), kept.set<T>(1, z.up);
    return kept;
  }

  // partial += h down^T. Stores go out while that runs.
  __device__ __forceinline__ void add_chunk(const StackLayer& layer, int unit, RowBox& h, const KeptZ& z) {
    for (Piece& piece : partial) collect(piece);
    meet_consumers();
    start_to_rows<T, K::across>(partial, panels, h);
    keep_units(layer.h, h, layer.hidden.units, unit);
    z.store(layer, unit);
    finish_products(partial, panels, 1);
  }

  // `vector` is the layer's gain, or a first Linear's bias, which takes the place of the residual.
  __device__ __forceinline__ void through(const StackLayer& layer, const OwnValues& vector) {
    float inverse_rms = 0;
    if (layer.expand)
      gather_rows(vector);
    else
      x = vector;
#pragma unroll 1
    for (int unit = first_unit(); is_own_unit(unit, layer.hidden.units); unit += unit_step, set ^= 1) {
      RowBox& h = buffers.units[set][0];
      KeptZ z;
      if (layer.expand)
        z = make_units(layer, unit, h, inverse_rms);
      else
        put_input(h, unit);
      if (layer.down)
        add_chunk(layer, unit, h, z);
      else
        z.store(layer, unit);
    }
    if (layer.down) exchange.scatter(partial);
    if (!exchange.is_owner()) return;
    if (layer.expand) keep_rows(layer, vector, inverse_rms);
    if (!layer.down) return;
    x += exchange.sum_of_scattered(0);
    x = floats_of<T>(words_of<T>(x));  // rounded, as a store would
  }

  // The wait for the previous kernel comes as late as it can: where x is read, here or in put_input(). Ahead of the
  // last layer, the next kernel may start. But if a loss and backward follow, day 20c asks for its labels instead.
  template <typename Work>
  __device__ __forceinline__ void run(Work ahead_of_loss) {
    if (job.layers[0].expand) wait_and_hold_next_kernel(), x = floats_of<T>(own.of_matrix(job.x).words);
#pragma unroll 1
    for (int i = 0; i < job.count; ++i) {
      if (i == job.count - 1) job.dy ? ahead_of_loss() : let_next_kernel_start();
      through(job.layers[i], own.vector_of(buffers, i));
    }
    if (job.layers[job.count - 1].down) own.store(job.y, x);
  }
};

}  // namespace dl::gpu

// Exercises. Change these files themselves: a copy in mine/ is not compiled for Hopper.
// 1. Count the bytes that one SM receives from the others in a layer. How many would it be if every block sent its
//    whole partial sum to every other, in one exchange?
// 2. Set panel_count to 3 and time ./train_mlp bench small. Which wait has grown?
//
// Puzzle: 20_reduce_scatter.
