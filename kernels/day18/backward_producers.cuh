// Day 18c.1: a whole block's backward pass, on warpgroups. First the plan, and the producers.
//
// The formula and its two steps are those of day 16b. There all warps did step 1, met, did step 2 and met
// again, so the tensor cores idled during the gates. Here each step has warpgroups of its own: two producers, which
// here compute what they hand over, and a consumer.
//
//   2 producers, 64 rows each:  x, dy --> z, dh --> h, r dz --> g --> dx
//                                                     |
//                                             `full`  v  `empty`
//   1 consumer, for each in turn:      dE += (r dz)^T x,   ddown^T += h^T dy
//
// In a *round*, each producer takes its next 64 rows. The consumer does nothing but start products, and its sums take
// up to 192 registers of each thread. So the producers give it some of theirs.
//
// Those sums are still only a slice's. Day 16 went over the slices one after another, and at each paid for loading
// weights and for writing a partial sum from every SM. Here each block keeps to one slice. As on day 15, the grid has a
// column for each slice, and a row for each group of rows. The blocks of one group never wait for each other. But they
// go through the same rows at the same pace, so the first to ask for a row brings it into the L2 cache for the rest.
// Each leaves its slice's partial sum of g. A last kernel adds the partial sums and goes on to dx, once for all of
// them.
#pragma once

#include "staging.cuh"

namespace dl::gpu {
namespace {

constexpr int producers = 2, producer_rows = RowBox::rows, producer_threads = 128,
              block_threads = (producers + 1) * producer_threads;
static_assert(producers * producer_rows == block_rows);

// Each of the consumer's products makes 64 x W sums, or W / 2 a thread, and 64 units take one such product for each
// half of dz and one for h. That sets the most units that a slice can have.
template <int W, bool gated>
struct Sizes {
  static constexpr int halves = gated ? 2 : 1, units = 192 / ((halves + 1) * W / 2) * 64;
  static constexpr int dz_cols = halves * units, hidden_cols = dz_cols + units;
};

// A producer's rows. Its result leaves from the place of x.
template <int W>
struct Stage {
  static constexpr int boxes = W / RowBox::cols;
  RowBox x[boxes], dy[boxes];
};

template <int W, bool gated>
struct ProducerBuffers {
  Stage<W> stages[2];                                          // for this round and the next
  Strips<producer_rows, Sizes<W, gated>::hidden_cols> hidden;  // r dz, and then h
  Barrier landed[2], full, empty;                              // of the stages; of `hidden`
};

template <int W, bool gated>
struct Buffers {
  ProducerBuffers<W, gated> of_producer[producers];
  ChunkWeights<W, gated> weights[Sizes<W, gated>::units / chunk_units];
  Strips<1, W> gain;
};

// Staging, in the next sitting, has x, dy and room for the partial sums, with rows that TMA can take.
struct TensorMaps {
  CUtensorMap x, dy, partials;
  int partial_rows;

  explicit TensorMaps(const Staging& staging)
      : x(map_of<RowBox>(staging.x)),
        dy(map_of<RowBox>(staging.dy)),
        partials(map_of<RowBox>(staging.partials)),
        partial_rows(staging.partial_rows) {}
};

// A block's work. The grid has a column for each slice, and a row for each group of rows.
struct Work {
  int first_unit, chunks, rounds;

  __device__ Work(const WholeBlockBackwardJob& job, int slice)
      : first_unit(blockIdx.x * slice),
        chunks(chunks_in(job.layer, first_unit, slice)),
        rounds((job.x.rows - top(0, 0) + top_step() - 1) / top_step()) {}

  __device__ static int top_step() { return block_rows * gridDim.y; }
  __device__ static int top(int round, int producer) {
    return (producers * blockIdx.y + producer) * producer_rows + round * top_step();
  }
};

// A warp's first row among its producer's.
__device__ int own_top() { return threadIdx.x / 32 % 4 * 16; }

// ---- The producers

// The warp's 16 x 16 square of some boxes, from column `left` on.
struct Square {
  RowBox* boxes;
  int left;

  __device__ uint16_t* at(int row, int col) const {
    return boxes[left / RowBox::cols].at(own_top() + row, left % RowBox::cols + col);
  }
  __device__ Fragment load() const { return load_fragment<false>(at(threadIdx.x % 16, threadIdx.x % 32 / 16 * 8)); }
};

// One chunk's r dz and h, into the warp's rows of `hidden`.
template <int W, bool gated, int pitch>
__device__ __forceinline__ void through_gate(const HiddenLayer& layer, uint64_t key, UnitIndex index,
                                             ChunkWeights<W, gated>& weights, const HeldRows<W>& x, const RowBox* dy,
                                             RowFactors inverse_rms, Tile<Number, pitch> hidden, int chunk) {
  constexpr int halves = gated ? 2 : 1;
  Accumulator<16, halves * chunk_units> z_acc;
  Accumulator<16, chunk_units> dh_acc;
  begin_products();
  start_product(z_acc, x, weights.expand.tile(), false);
  start_product<K::across, K::down, W>(dh_acc, dy, weights.down.tile(), false);
  end_products();
  wait_for_products();
  collect(z_acc);
  collect(dh_acc);
  HiddenUnits<16> z = units_of<gated>(z_acc, inverse_rms);
  const Vec<float, 16> h = z.backward(layer, key, index, values_of(dh_acc, inverse_rms));
  const auto dz_out = hidden.col_range(halves * chunk * chunk_units, halves * chunk_units);
  const auto h_out = hidden.col_range(Sizes<W, gated>::dz_cols + chunk * chunk_units, chunk_units);
#pragma unroll
  for (int run = 0; run < 2 * halves; ++run) {
    store_fragment(dz_out.col_range(16 * run, 16),
                   fragment_of<Number>(run % halves == 0 ? z.gate : z.up, run / halves));
  }
  for (int run = 0; run < 2; ++run) store_fragment(h_out.col_range(16 * run, 16), fragment_of<Number>(h, run));
}

// g = (r dz) E
template <int W, bool gated, int pitch>
__device__ __forceinline__ Accumulator<16, W> through_expand(Tile<Number, pitch> hidden,
                                                             ChunkWeights<W, gated>* weights, int chunks) {
  constexpr int z_cols = ChunkWeights<W, gated>::z_cols;
  Accumulator<16, W> g;
  collect(g);
#pragma unroll 1
  for (int chunk = 0; chunk < chunks; ++chunk) {
    begin_products();
    start_product<K::across, K::down, z_cols>(g, hidden.col_range(chunk * z_cols, z_cols), weights[chunk].expand.tile(),
                                              true);
    end_products();
  }
  wait_for_products();
  collect(g);
  return g;
}

template <int W>
__device__ __forceinline__ HeldRows<W> rows_of(RowBox* boxes) {
  HeldRows<W> rows;
#pragma unroll
  for (int step = 0; step < W / 16; ++step) rows.squares[step][0] = Square{boxes, 16 * step}.load();
  return rows;
}

// The slice's partial sum of g. But a slice that is the whole layer goes on to dx, and then
// `partials` is dx itself, or an aligned staging buffer for it.
template <int W>
__device__ __forceinline__ HeldRows<W> result_of(Accumulator<16, W>& g, Stage<W>& stage, RowFactors inverse_rms,
                                                 int width) {
  HeldRows<W> result;
  if (gridDim.x == 1) {
    through_norm<Number>(g, rows_of<W>(stage.x), inverse_rms, width);
#pragma unroll
    for (int step = 0; step < W / 16; ++step)
      result.squares[step][0] = plus_accumulator<Number>(Square{stage.dy, 16 * step}.load(), g, step);
  } else {
#pragma unroll
    for (int step = 0; step < W / 16; ++step) result.squares[step][0] = fragment_of<Number>(values_of(g), step);
  }
  return result;
}

// One round of a producer, from x and dy in their boxes to its result in x's. The two stages are used in turn, so a
// round is phase round / 2 of its `landed`. meanwhile() fetches the next round, into the box that the last result is
// leaving. After one chunk that has gone, so nobody stalls. The barrier `full` counts the producer's 128 threads, and
// `empty` those and the consumer's 128, since both read `hidden`.
template <int W, bool gated, typename Meanwhile>
__device__ __forceinline__ void take_round(const WholeBlockBackwardJob& job, uint64_t key, const Work& work,
                                           Buffers<W, gated>& buffers, int producer, int round, Meanwhile meanwhile) {
  ProducerBuffers<W, gated>& own = buffers.of_producer[producer];
  Stage<W>& stage = own.stages[round % 2];
  const int top = work.top(round, producer) + own_top();
  const RowFactors inverse_rms = load_per_row(job.inverse_rms, top, job.x.rows);
  if (top + work.top_step() < job.x.rows) prefetch(job.inverse_rms + top + work.top_step());
  own.landed[round % 2].wait_for_phase(round / 2);
  const HeldRows<W> x = rows_of<W>(stage.x);
#pragma unroll 1
  for (int chunk = 0; chunk < work.chunks; ++chunk) {
    const UnitIndex index{top, work.first_unit + chunk * chunk_units, job.layer.units};
    through_gate(job.layer, key, index, buffers.weights[chunk], x, stage.dy, inverse_rms,
                 own.hidden.tile().row_range(own_top(), 16), chunk);
    if (chunk == 0) meanwhile();
  }
  publish_writes();
  own.full.arrive();
  own.full.wait_for_phase(round);  // the producer reads `hidden` too
  Accumulator<16, W> g = through_expand(own.hidden.tile(), buffers.weights, work.chunks);
  own.empty.arrive();
  const HeldRows<W> result = result_of(g, stage, inverse_rms, job.x.cols);
  own.empty.wait_for_phase(round);  // the consumer is done with x, which the result now replaces
#pragma unroll
  for (int step = 0; step < W / 16; ++step) store_fragment(Square{stage.x, 16 * step}, result.squares[step][0]);
  publish_writes();
}

// Each of a producer's warps looks after one box of x and of dy: its first lane `leads`, and has TMA fetch the next
// round's and store the last round's result.
template <int W, bool gated>
__device__ __forceinline__ void take_rows(const WholeBlockBackwardJob& job, const TensorMaps& maps, const Work& work,
                                          Buffers<W, gated>& buffers, int producer) {
  ProducerBuffers<W, gated>& own = buffers.of_producer[producer];
  // The shuffle is for the compiler, as in own_warpgroup().
  const int box = __shfl_sync(0xffffffff, threadIdx.x / 32 % 4, 0), left = box * RowBox::cols;
  const bool leads = threadIdx.x % 32 == 0 && box < Stage<W>::boxes;
  const auto fetch = [&](int round) {
    if (!leads || round >= work.rounds) return;
    Stage<W>& stage = own.stages[round % 2];
    Barrier& landed = own.landed[round % 2];
    wait_for_tma_stores();  // the result of two rounds before is in x's box
    landed.arrive_and_announce(2 * sizeof(RowBox));
    tma_load<1>(stage.x[box], maps.x, work.top(round, producer), left, landed);
    tma_load<1>(stage.dy[box], maps.dy, work.top(round, producer), left, landed);
  };
  fetch(0);
  load_chunks<4 * producers>(buffers.weights, work.chunks, buffers.gain, job.weights, work.first_unit);
  const uint64_t key = dropout_key(job.layer);
  for (int round = 0; round < work.rounds; ++round) {
    take_round(job, key, work, buffers, producer, round, [&] { fetch(round + 1); });
    sync_team(1 + producer, producer_threads);  // all of the result is in its boxes
    const int top = blockIdx.x * maps.partial_rows + work.top(round, producer);
    if (leads) tma_store(maps.partials, top, left, own.stages[round % 2].x[box]);
  }
  wait_for_tma_stores();
}

}  // namespace
}  // namespace dl::gpu
