// Day 18e.1: a block's weights, streaming past its rows.
//
// Day 18b keeps the weights in shared memory, and its backward keeps their gradients in registers. Past width 128
// neither fits. Day 18a's products take any width, but z and h go to memory and back between them, and at these widths
// that takes longer than the arithmetic.
//
// So here it is the rows that stay, 64 to a warpgroup, and the weights go by them in a ring, from the L2 cache. This is
// how FlashAttention treats its queries and keys. Everything in shared memory is a *panel* of 64 x W numbers, where W
// is the width rounded up to 192 or 256:
//
//   a warpgroup's rows   64 rows of the gained x, or of dy
//   a chunk of expand    the gate's rows of 32 units, and then up's. A plain layer leaves that half empty.
//   two chunks of down   its columns for 64 units
//
// A panel is W / 64 boxes, side by side in the first two cases, and one below the other in the third. For each 64
// units the ring brings two panels of expand and then one of down; in backward, down comes first. All is in bf16.
#pragma once

#include "day18/warpgroup_products.cuh"
#include "whole_block.cuh"

namespace dl::gpu {

using PanelBox = Box<64, 64>;

// What wgmma is told of a panel, from k on. A step along k stays in a box until it has gone 64 across. If k runs down,
// it goes on through boxes that lie one below the other, and the first step leads to those that lie side by side.
template <K direction>
__device__ __forceinline__ uint64_t describe(const PanelBox* boxes, int k) {
  const int element = direction == K::down ? 64 * k : k / 64 * 64 * 64 + k % 64;
  return operand_of(boxes, 1).moved_on(element / 8);
}

namespace {

template <int W>
using Panel = PanelBox[W / 64];

// All of a block's shared memory. Each warpgroup has `inputs` panels of rows, and the ring gets whatever is left.
template <int W, int inputs>
struct Panels {
  static constexpr int stages = (224 << 10) / sizeof(Panel<W>) - 2 * inputs;
  Panel<W> rows[2][inputs], ring[stages];
  Barrier rows_full, rows_empty, full[stages], empty[stages];

  // Each of the 8 warps of consumers arrives at an `empty`.
  __device__ void set_up() {
    if (threadIdx.x < stages) full[threadIdx.x].set_up(1), empty[threadIdx.x].set_up(8);
    if (threadIdx.x == 0) rows_full.set_up(1), rows_empty.set_up(8);
    __syncthreads();
  }
};

struct PanelMaps {
  CUtensorMap gained, dy, x, expand[2], down;

  PanelMaps(const Matrix& gained, const Matrix& dy, const Matrix& x, const Halves& halves, const Matrix& down)
      : gained(map_of<PanelBox>(gained)),
        dy(map_of<PanelBox>(dy)),
        x(map_of<PanelBox>(x)),
        expand{map_of<PanelBox>(halves.half[0], chunk_units), map_of<PanelBox>(halves.half[1], chunk_units)},
        down(map_of<PanelBox>(down)) {}
};

// The producer: one thread, which must load the weights in the very order in which the consumers take them.
template <int W, int inputs>
class PanelLoader {
 public:
  __device__ PanelLoader(Panels<W, inputs>& panels, const PanelMaps& maps) : panels_(panels), maps_(maps) {}

  // A tile starts with the gained x, and in backward with dy too. Its end needs x itself, for the residual or for
  // dx, and that takes the first one's place.
  __device__ void load_rows(int top, bool for_end) {
    const int count = for_end ? 1 : inputs;
    panels_.rows_empty.wait_for_phase(rows_phase_++ - 1);
    panels_.rows_full.arrive_and_announce(2 * count * sizeof(Panel<W>));
    for (int i = 0; i < 2 * count; ++i) {
      const CUtensorMap& map = for_end ? maps_.x : i < 2 ? maps_.gained : maps_.dy;
      for (int box = 0; box < W / 64; ++box) {
        tma_load<1>(panels_.rows[i % 2][i / 2][box], map, top + i % 2 * 64, 64 * box, panels_.rows_full);
      }
    }
  }

  __device__ void load_expand(int unit, int halves) {
    const int stage = next_stage(halves * sizeof(Panel<W>) / 2);
    for (int box = 0; box < W / 64; ++box) {
      auto* half_boxes = reinterpret_cast<Box<chunk_units, 64>*>(&panels_.ring[stage][box]);
      for (int i = 0; i < halves; ++i) tma_load<1>(half_boxes[i], maps_.expand[i], unit, 64 * box, panels_.full[stage]);
    }
  }

  __device__ void load_down(int unit) {
    const int stage = next_stage(sizeof(Panel<W>));
    for (int box = 0; box < W / 64; ++box) {
      tma_load<1>(panels_.ring[stage][box], maps_.down, 64 * box, unit, panels_.full[stage]);
    }
  }

 private:
  __device__ int next_stage(int bytes) {
    const int stage = next_.stage;
    panels_.empty[stage].wait_for_phase(next_.phase - 1);
    panels_.full[stage].arrive_and_announce(bytes);
    next_.advance();
    return stage;
  }

  Panels<W, inputs>& panels_;
  const PanelMaps& maps_;
  PipelineState<Panels<W, inputs>::stages> next_;
  int rows_phase_ = 0;
};

// A consumer's side of the ring. It frees panels in the order in which it took them, once their products have ended.
template <int W, int inputs>
class PanelTaker {
 public:
  __device__ explicit PanelTaker(Panels<W, inputs>& panels) : panels_(panels) {}

  // Rows are loaded twice a tile, and only a phase's last bit counts.
  __device__ void wait_for_rows(bool for_end) const { panels_.rows_full.wait_for_phase(for_end ? 1 : 0); }
  // Asking for the warpgroup anew stops the compiler from keeping a descriptor for every step in registers.
  __device__ PanelBox* rows(int input) const { return panels_.rows[own_warpgroup()][input]; }
  __device__ void free_rows() const { arrive_once(panels_.rows_empty); }

  __device__ const PanelBox* take() {
    const int stage = next_.stage;
    panels_.full[stage].wait_for_phase(next_.phase);
    next_.advance();
    return panels_.ring[stage];
  }

  __device__ void free_oldest() {
    arrive_once(panels_.empty[oldest_.stage]);
    oldest_.advance();
  }

 private:
  __device__ static void arrive_once(Barrier& barrier) {
    __syncwarp();
    if (threadIdx.x % 32 == 0) barrier.arrive();
  }

  Panels<W, inputs>& panels_;
  PipelineState<Panels<W, inputs>::stages> next_, oldest_;
};

}  // namespace
}  // namespace dl::gpu

// Exercise. How many stages has the ring, forward and backward, at each W? A tile of 128 rows reads all the weights:
// how many bytes is that for each row at width 192 with 384 gated units, and how many would its z and h have been?
