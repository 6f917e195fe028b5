// Day 20a.2: how the blocks of a cluster add up their partial sums, and pass the rows on to the next layer.
//
// Each block *owns* 32 of the 256 columns, and each of its threads 8 of those, in one row. In a *reduce-scatter* every
// block sends every owner that owner's columns, and the owner adds them up. In an *all-gather* every owner sends its
// columns to all. Together they make day 19's all-reduce, and in between the owner adds the residual.
//
// Both write straight into other blocks' shared memory. They use send(), of day 18.4, whose bytes count themselves in
// at a barrier there, as TMA's do. No box is overwritten too early, since each exchange needs every block to have
// finished the one before.
//
// A narrow stack needs fewer owners: two for each box of 64 columns. The other blocks still take their share of the
// hidden units, so they hear every all-gather and send to every reduce-scatter.
#pragma once

#include "panels.cuh"

namespace dl::gpu {

using OwnValues = Vec<float, 8>;

// `inbox` is what the reduce-scatter fills, with a part for each sender. A norm needs sums along each row: going
// forward each owner sends its part to `row_sums`, and going back each block's 4 warps send one each to `along`.
struct StackBuffers {
  PanelRing ring;
  RowBox rows[most_boxes];  // what the all-gather fills
  RowBox units[2][2];       // for each half; chunks use the two sets in turn, so one barrier a chunk is enough
  Words inbox[cluster_blocks][consumers];
  float row_sums[cluster_blocks][stack_rows], along[4 * cluster_blocks][stack_rows];
  alignas(16) uint16_t vectors[deepest_stack][32];  // the own columns of each layer's gain, or of a first Linear's bias
  float logits[stack_rows][chunk + 4];              // a chunk of a last Linear's result, or of its gradient
  Barrier gathered, scattered;
  Words scores[stack_rows];  // these two are for day 20c
  Barrier scored;
};

__device__ inline StackBuffers& set_up_buffers(const Stack& job) {
  auto& buffers = aligned_shared_memory<StackBuffers>();
  const int lane = threadIdx.x % 32, col = own_block() * 32 + lane;
#pragma unroll 1
  for (int i = threadIdx.x / 32; i < job.count; i += stack_threads / 32) {
    const Matrix& vector = job.layers[i].gain ? job.layers[i].gain : job.layers[i].bias;
    buffers.vectors[i][lane] = col < vector.cols ? vector.row<uint16_t>(0)[col] : 0;
  }
  if (threadIdx.x < panel_count) {
    buffers.ring.full[threadIdx.x].set_up(1);
    buffers.ring.empty[threadIdx.x].set_up(consumers / 32);
  }
  if (threadIdx.x == 0) buffers.gathered.set_up(1), buffers.scattered.set_up(1), buffers.scored.set_up(consumers);
  sync_cluster();
  return buffers;
}

// The products are transposed, so a lane's columns in day 15a.1's picture are rows of x. It has 8 of the 32, its *run*,
// and the four lanes of a row of that picture have different ones:
//
//   place            0  1   2   3   4   5   6   7
//   lane % 4 == 0    0  1   8   9  16  17  24  25
//   lane % 4 == 1    2  3  10  11  18  19  26  27      and so on
__device__ inline int row_at_place(int place, int lane_in_four) { return place / 2 * 8 + 2 * lane_in_four + place % 2; }

// The numbers that this thread owns. Warp w has the rows of run w, since a run travels as one piece of 16 bytes. Four
// neighbouring lanes have one row, with 8 columns each.
template <typename T>
struct Own {
  int width;
  int row = row_at_place(threadIdx.x % 32 / 4, threadIdx.x / 32);
  int col = own_block() * 32 + threadIdx.x % 4 * 8;

  __device__ OwnValues vector_of(const StackBuffers& buffers, int layer) const {
    return floats_of<T>(*reinterpret_cast<const Words*>(&buffers.vectors[layer][col % 32]));
  }
  __device__ Loaded<T> of_matrix(const Matrix& matrix) const {
    return {matrix.row<T>(top_row() + row) + col, top_row() + row < matrix.rows ? width - col : 0};
  }
  __device__ void store(const Matrix& matrix, const OwnValues& values) const {
    if (top_row() + row < matrix.rows) store_vec(matrix.row<T>(top_row() + row) + col, values, width - col);
  }

  // In one of the matrices that a StackLayer keeps.
  __device__ T* in_kept(void* kept) const {
    return static_cast<T*>(kept) + int64_t{top_row() + row} * ((width + 7) / 8 * 8) + col;
  }
  __device__ void keep(void* kept, const OwnValues& values) const {
    if (kept != nullptr && col < width) store_aligned(in_kept(kept), values);
  }
};

template <typename T>
__device__ __forceinline__ Words words_of(const OwnValues& values) {
  return same_bits<Words>(fragment_of<T>(values, 0));
}

// Calls body(logit, row, column) for a chunk of the logits, from `unit` on, as far as `matrix` has them. Four lanes
// take a row, and each every fourth column.
template <typename Body>
__device__ __forceinline__ void each_logit(StackBuffers& buffers, const Matrix& matrix, int unit, Body body) {
  const int row = threadIdx.x / 4, cols = top_row() + row < matrix.rows ? min(chunk, matrix.cols - unit) : 0;
#pragma unroll 1
  for (int i = threadIdx.x % 4; i < cols; i += 4) body(buffers.logits[row][i], top_row() + row, unit + i);
}

template <typename T, int boxes>
class Exchange {
 public:
  __device__ explicit Exchange(StackBuffers& buffers) : buffers_(buffers) {}

  // The owners are the first blocks. Only they may call all_gather() and sum_of_scattered().
  static constexpr int owners = 2 * boxes;
  __device__ static bool is_owner() { return own_block() < owners; }

  // Each block starts with its neighbour, so that they do not all write to one at a time.
  __device__ void all_gather(const Own<T>& own, const OwnValues& values) {
    uint16_t* place = buffers_.rows[own.col / 64].at(own.row, own.col % 64);
    const Words words = words_of<T>(values);
#pragma unroll 2
    for (int i = 1; i <= cluster_blocks; ++i) send(place, words, (own_block() + i) % cluster_blocks, buffers_.gathered);
  }

  // `more_bytes`, here and below, are those of any sums along the rows that count in at the same barrier. The
  // writers are in other blocks, so here it is the reader that calls publish_writes(), once the bytes have landed.
  __device__ void wait_for_rows(int more_bytes) {
    if (threadIdx.x == 0) buffers_.gathered.arrive_and_announce(boxes * sizeof(RowBox) + more_bytes);
    buffers_.gathered.wait_for_phase(gathers_++);
    publish_writes();
  }

  // A lane's 8 values of one column travel as 16 bytes. A box has 64 columns and a warp 16 of those, so their owner is
  // block 2 box + warp / 2. The accumulators are left at 0, for the next layer.
  __device__ __forceinline__ void scatter(Piece (&acc)[boxes]) {
    const int warp = threadIdx.x / 32;
#pragma unroll
    for (int i = 0; i < 2 * boxes; ++i) {
      const int box = i / 2, half = i % 2, col = warp % 2 * 16 + row_of_value(2 * half);
      Words words;
      for (int j = 0; j < 4; ++j) words[j] = pack_pair<T>(acc[box].of[0][j][2 * half], acc[box].of[0][j][2 * half + 1]);
      send(&buffers_.inbox[own_block()][slot(col, threadIdx.x % 4)], words, 2 * box + warp / 2, buffers_.scattered);
    }
    for (Piece& piece : acc) piece = {};
  }

  // After a transposing load, word q of lane l has element l / 4 of the two runs of 16 bytes that lanes 8 q + 2 (l % 4)
  // and the next pointed at. Here such a run is 8 rows of one column, so each lane gets 8 columns of one row. Lane l
  // points at the column that is to become element l % 2 of word l / 8, in the lanes that own the l % 8 / 2-th run of 8
  // columns.
  __device__ __forceinline__ OwnValues sum_of_scattered(int more_bytes) {
    if (threadIdx.x == 0) buffers_.scattered.arrive_and_announce(sizeof(buffers_.inbox) + more_bytes);
    const int lane = threadIdx.x % 32, at = slot(lane % 8 / 2 * 8 + lane / 8 * 2 + lane % 2, threadIdx.x / 32);
    buffers_.scattered.wait_for_phase(scatters_++);
    OwnValues sum{};
#pragma unroll 2
    for (int from = 0; from < cluster_blocks; ++from) {
      sum += floats_of<T>(same_bits<Words>(load_fragment<true>(&buffers_.inbox[from][at])));
    }
    return sum;
  }

 private:
  // A column's four runs of rows lie side by side, swizzled so that the loads have no bank conflict.
  __device__ static int slot(int col, int run) { return 4 * col + (run ^ col / 8); }

  StackBuffers& buffers_;
  int gathers_ = 0, scatters_ = 0;
};

}  // namespace dl::gpu
