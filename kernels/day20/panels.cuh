// Day 20a.1: the program's kernel on a cluster, with tensor cores. It needs Hopper, and builds on days 15 and 18.
//
// Day 15 left the default model's step at 15 kernels, each of which waits for the one before and then for the L2 cache.
// But a row never needs another row until the weights' gradients. So a few blocks of threads could take 32 rows
// through every layer, and wait for nobody else. A *cluster* is such a group: its blocks run at the same time, and each
// can write to the others' shared memory, which is then called *distributed shared memory*.
//
// Formula. For each residual block, n = rms_norm(x),  [gate | up] = n expand^T,  x += (f(gate) * up) down^T.
//
// As on day 15, the hidden units are dealt out, and each block makes a partial sum of the result. Each also owns some
// columns of x. In the *all-gather* it sends those to all, and in the *reduce-scatter* it is sent their partial sums:
//
//                      +--> block 0:  z --> h --> partial sum --+
//   x --> all-gather --+--> block 1:  z --> h --> partial sum --+--> reduce-scatter --> + x --> the next layer
//                      +--> ...                               --+
//
// A model's first Linear is a layer with only a `down`, whose h is the input. Its last has only an `expand`, and its z
// is the result.
//
// Cost. Each cluster reads all the weights from the L2 cache: for the default model, 96 KB a layer for each SM. A
// producer warp keeps those coming, up to five panels ahead, from before the previous kernel has ended. What is left is
// latency: for each layer, two products, the gate, and two trips from one SM to another.
//
// The code itself has to be fetched too, and an SM's cache holds only 2000 instructions. Here most run only a few
// times. So all layers share one piece of code, and `#pragma unroll 1` keeps a loop a loop.
//
// This file has the ring through which a block's weights pass, and the two products that use them.
//
// wgmma's left operand has 64 rows, and we have only 32. So every product here is transposed: the weights are on the
// left, and an accumulator has a unit or a column of x where it usually has a row. Of a lane's 16 values, value i is of
// unit unit_of_value(i), in row col_of_value(i).
#pragma once

#include "fused/stack_jobs.hpp"
#include "hidden_units.cuh"
#include "hopper_ptx.cuh"
#include "lane_values.cuh"

namespace dl::gpu {

// A cluster has stack_rows = 32 rows of at most widest_stack = 256 numbers, and a job at most deepest_stack = 7 layers.
// A StackLayer has a layer's weights, its HiddenLayer as `hidden`, and pointers to what is kept for the gradients (x,
// normed, z, h, dy, dz), which are null outside training.
constexpr int cluster_blocks = stack_blocks, chunk = 64;  // the hidden units are dealt to the blocks, a chunk at a time
constexpr int consumers = 128, stack_threads = consumers + 32, panel_count = 5;
constexpr int most_boxes = widest_stack / 64;  // across a row. A narrow stack's kernel uses fewer, its `boxes`.

using RowBox = Box<stack_rows, 64>;
using WeightBox = Box<64, 64>;
using Piece = Accumulator<16, stack_rows>;  // a warp's part of 64 units or columns
using PieceValues = Vec<float, 16>;

__device__ inline int own_block() { return blockIdx.x % cluster_blocks; }
__device__ inline int top_row() { return blockIdx.x / cluster_blocks * stack_rows; }
__device__ inline int unit_of_value(int i) { return threadIdx.x / 32 * 16 + row_of_value(i); }

// A block's chunks start at these units. Every block must take part in both exchanges, so it takes the first even if
// that is past the end. TMA gives zeros for down's columns there, so its partial sum is 0.
__device__ inline int first_unit() { return own_block() * chunk; }
__device__ inline bool is_own_unit(int unit, int units) { return unit < units || unit == first_unit(); }
constexpr int unit_step = cluster_blocks * chunk;
__device__ inline int halves_of(const HiddenLayer& hidden) { return hidden.gated ? 2 : 1; }

// A *panel* is one chunk's part of one weight: 64 rows of the gate or of up, or 64 columns of down. Each has room for
// 32 KB.
struct Panel {
  WeightBox boxes[most_boxes];
};

struct StackMaps {
  CUtensorMap expand[deepest_stack], down[deepest_stack];
};

struct PanelRing {
  Panel panels[panel_count];
  Barrier full[panel_count], empty[panel_count];
};

// One thread's place in the ring. The producer and the consumers go through the same panels in the same order. A
// consumer waits for the next one with take(), and frees the last `count` that it took with give_back().
template <int boxes>
class Panels {
 public:
  __device__ explicit Panels(PanelRing& ring) : ring_(ring) {}

  __device__ void load_expand(const CUtensorMap& map, const HiddenLayer& hidden, int unit) {
#pragma unroll 1
    for (int half = 0; half < halves_of(hidden); ++half) load(map, half * hidden.units + unit, 0, 0, 64);
  }
  __device__ void load_down(const CUtensorMap& map, int unit) { load(map, 0, unit, 64, 0); }

  __device__ const Panel& take() {
    ring_.full[at_.stage].wait_for_phase(at_.phase);
    const Panel& panel = ring_.panels[at_.stage];
    at_.advance();
    return panel;
  }
  __device__ void give_back(int count) {
#pragma unroll 1
    for (int i = 1; i <= count; ++i) {
      // The stage i places back, round the ring. One lane arrives for its warp.
      if (threadIdx.x % 32 == 0) ring_.empty[at_.stage - i + (at_.stage < i ? panel_count : 0)].arrive();
    }
  }

 private:
  // A panel's boxes lie side by side in expand, and one under another in down: hence the two steps.
  __device__ void load(const CUtensorMap& map, int row, int col, int row_step, int col_step) {
    ring_.empty[at_.stage].wait_for_phase(at_.phase - 1);
    Barrier& full = ring_.full[at_.stage];
    full.arrive_and_announce(boxes * sizeof(WeightBox));
#pragma unroll 1
    for (int b = 0; b < boxes; ++b) {
      tma_load<1>(ring_.panels[at_.stage].boxes[b], map, row + b * row_step, col + b * col_step, full);
    }
    at_.advance();
  }

  PanelRing& ring_;
  PipelineState<panel_count> at_;
};

// Step i of 4 through box b of a panel, and through a box of rows. Forward's k runs across the weights, and backward's
// down.
template <typename T, K direction>
__device__ __forceinline__ void start_box_step(Piece& acc, Operand panel, int b, Operand rows, int row_box, int i) {
  constexpr int along = 16 * 2 / 16, downward = along * WeightBox::cols;  // 16 steps of k, in units of 16 bytes
  start_step<T, direction, K::across>(
      acc, panel.moved_on(b * int{sizeof(WeightBox) / 16} + i * (direction == K::down ? downward : along)),
      rows.moved_on(row_box * int{sizeof(RowBox) / 16} + i * along), true);
}

// From whole rows to a chunk of units, by the next panel. The caller may do other work before finish_products().
template <typename T, K direction, int boxes>
__device__ __forceinline__ void start_to_units(Piece& acc, Panels<boxes>& panels, const RowBox* rows) {
  const Operand panel = operand_of(panels.take().boxes, 1);
  begin_products();
#pragma unroll
  for (int k = 0; k < 4 * boxes; ++k)
    start_box_step<T, direction>(acc, panel, k / 4, operand_of(rows, 1), k / 4, k % 4);
  end_products();
}

// From a chunk of units back to whole rows, which are added to this block's partial sums.
template <typename T, K direction, int boxes>
__device__ __forceinline__ void start_to_rows(Piece (&acc)[boxes], Panels<boxes>& panels, const RowBox& units) {
  const Operand panel = operand_of(panels.take().boxes, 1);
  begin_products();
#pragma unroll
  for (int i = 0; i < 4; ++i) {
#pragma unroll
    for (int b = 0; b < boxes; ++b) start_box_step<T, direction>(acc[b], panel, b, operand_of(&units, 1), 0, i);
  }
  end_products();
}

template <int count, int boxes>
__device__ __forceinline__ void finish_products(Piece (&acc)[count], Panels<boxes>& panels, int panels_used) {
  wait_for_products();
  for (Piece& piece : acc) collect(piece);
  panels.give_back(panels_used);
}

// Rounds a chunk's values and puts them in a box, the usual way round, as the next product's right operand. Each lane
// names one row of a quarter: lanes 0-7 and 8-15 have rows 0-7 for the warp's first 8 units and its last, and lanes
// 16-31 the same for rows 8-15.
template <typename T>
__device__ __forceinline__ void put_units(RowBox& box, const PieceValues& values) {
  const int lane = threadIdx.x % 32, unit = threadIdx.x / 32 * 16 + lane / 8 % 2 * 8;
  for (int s = 0; s < 2; ++s)
    store_transposed(box.at(16 * s + lane / 16 * 8 + lane % 8, unit), fragment_of<T>(values, s));
}

// After this the consumers' writes to a box are there for wgmma, and for each other.
__device__ inline void meet_consumers() {
  publish_writes();
  sync_team(1, consumers);
}

}  // namespace dl::gpu
