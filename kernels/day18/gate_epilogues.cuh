// Day 18a.4: a first pair of epilogues, for a gated layer's two products with the hidden units.
//
// Formula. Forward, z = x expand^T and h = f(gate) * up. It need not keep z: backward wants only the *slopes*, h's
// derivatives by the gate and by up, and forward has all that it takes to work those out. Then dz = slopes * (dy down).
//
// Cost. wgmma's operands already take most of shared memory's bandwidth, and the loads and stores of an epilogue go
// through the same hardware. So neighbouring threads take neighbouring 16 bytes, all along a row of the tile.
#pragma once

#include "day18/persistent.cuh"
#include "fused/large_jobs.hpp"

namespace dl::gpu {

// A thread takes N columns of every `step`-th row of a tile, from `first_row` up to `rows`.
template <int N>
struct OwnColumns {
  int col, first_row, step, rows, top, left;

  template <typename Sum>
  __device__ OwnColumns(const Sums<Sum>& sums, Workers workers) : top(sums.top), left(sums.left) {
    const int across = max(1, (sums.tile.cols + N - 1) / N);
    col = workers.own % across * N, first_row = workers.own / across, step = workers.count / across;
    rows = first_row < step && col < sums.tile.cols ? sums.tile.rows : 0;
  }

  // Where those of a row lie in a matrix of the job.
  __device__ int64_t offset(int row, int stride) const { return int64_t{top + row} * stride + (left + col); }
  __device__ Words* in(const Matrix& matrix, int row) const {
    return reinterpret_cast<Words*>(static_cast<uint16_t*>(matrix.data) + offset(row, matrix.stride));
  }
};

// Asks L2 for the tile's part of a matrix. Its lines are 128 bytes, or 64 numbers.
template <typename T>
__device__ void prefetch_tile(const Matrix& matrix, const Sums<T>& sums, Workers workers) {
  for (int row = workers.own / 4; matrix && row < sums.tile.rows; row += workers.count / 4) {
    const int col = workers.own % 4 * 64;
    if (col < sums.tile.cols) prefetch(matrix.row<T>(sums.top + row) + sums.left + col);
  }
}

// What the kernels want to know of every epilogue in a layer. b is a weight, and the notes are a number for each row.
template <typename T, typename JobType, K weight_direction>
struct LayerEpilogue {
  using Number = T;
  using Sum = T;
  using Job = JobType;
  using Notes = float[128];
  static constexpr K a_direction = K::across, b_direction = weight_direction;
  static constexpr int depth = 64, most_products = 1;
};

// A gated tile has the gate's columns, and then up's. They start at half its width, which is the stride less 8.
template <typename T>
__device__ int first_of_up(const Sums<T>& sums) {
  return (sums.tile.stride - 8) / 2;
}

// Eight units. A plain layer is a gated one whose `up` is 1, and a dropped unit has no slopes. Nothing needs those
// again soon, so they are `passing`.
template <typename T, typename F>
__device__ __forceinline__ void apply_gate(const GatedProductJob& job, F f, uint64_t key, const T* gates, const T* ups,
                                           int64_t in_h, int64_t in_slopes) {
  Vec<float, 8> gate = load_aligned<8>(gates), up{{1, 1, 1, 1, 1, 1, 1, 1}}, h, slopes[2];
  if (job.layer.gated) up = load_aligned<8>(ups);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const GateGradients<float> by = gate_gradients(f, gate[i], up[i], 1.0F);
    h[i] = gate_value(f, gate[i], up[i]), slopes[0][i] = by.gate, slopes[1][i] = by.up;
  }
  if (job.layer.dropout.key != nullptr) {
    Vec<float, 8> factors;
#pragma unroll
    for (int i = 0; i < 8; ++i) factors[i] = job.layer.dropout.factor<float>(key, in_h + i);
    h *= factors, slopes[0] *= factors, slopes[1] *= factors;
  }
  store_aligned(job.h.row<T>(0) + in_h, h);
  for (int half = 0; half < 2; ++half) {
    const auto words = same_bits<Words>(fragment_of<T>(slopes[half], 0));
    if (half == 0 || job.layer.gated) store_words(job.slopes.half[half].row<T>(0) + in_slopes, words, true);
  }
}

template <typename T>
struct Gate : LayerEpilogue<T, GatedProductJob, K::across> {
  __device__ void prepare(const GatedProductJob&, const Sums<T>&, float (&)[128], Workers) const {}

  __device__ void finish(const GatedProductJob& job, const Sums<T>& sums, float (&)[128], Workers workers) const {
    const OwnColumns<8> own(sums, workers);
    const uint64_t key = dropout_key(job.layer);
    with_activation<T, true>(job.layer.activation, [&](auto f) {
      const T* z = sums.tile.at(own.first_row, own.col);
      int64_t in_h = own.offset(own.first_row, job.h.stride),
              in_slopes = own.offset(own.first_row, job.slopes.half[0].stride);
#pragma unroll 1
      for (int row = own.first_row; row < own.rows; row += own.step) {
        apply_gate(job, f, key, z, z + first_of_up(sums), in_h, in_slopes);
        z += own.step * sums.tile.stride, in_h += own.step * job.h.stride,
            in_slopes += own.step * job.slopes.half[0].stride;
      }
    });
  }
};

template <typename T>
struct GateBackward : LayerEpilogue<T, GatedProductBackwardJob, K::down> {
  using Job = GatedProductBackwardJob;

  __device__ void prepare(const Job& job, const Sums<T>& sums, float (&)[128], Workers workers) const {
    for (const Matrix& half : job.slopes.half) prefetch_tile(half, sums, workers);
  }

  // So few threads can keep memory busy only if each asks for the slopes of many rows before it uses any. dz is written
  // over the slopes.
  __device__ void finish(const Job& job, const Sums<T>& sums, float (&)[128], Workers workers) const {
    constexpr int batch = 8;  // about half of a thread's rows
    const OwnColumns<8> own(sums, workers);
    for (int top = own.first_row; top < own.rows; top += batch * own.step) {
      Words slopes[batch][2] = {};
#pragma unroll
      for (int i = 0; i < 2 * batch; ++i) {
        const int row = top + i / 2 * own.step;
        if (row < own.rows && job.slopes.half[i % 2]) slopes[i / 2][i % 2] = *own.in(job.slopes.half[i % 2], row);
      }
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const int row = top + i * own.step;
        if (row >= own.rows) break;
        const Words dh = *reinterpret_cast<const Words*>(sums.tile.at(row, own.col));
        *own.in(job.slopes.half[0], row) = product_of<T>(slopes[i][0], dh);
        if (job.layer.gated) *own.in(job.slopes.half[1], row) = product_of<T>(slopes[i][1], dh);
      }
    }
  }
};

}  // namespace dl::gpu
