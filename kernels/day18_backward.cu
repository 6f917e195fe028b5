// Day 18, third part: a whole block's backward pass, on warpgroups.
//
// The formula and its two steps are those of day16_backward.cu. There all warps did step 1, met, did step 2 and met
// again, so the tensor cores idled during the gates. Here the steps are roles:
//
//   2 row teams, 64 rows each:   x, dy --> z, dh --> h, r dz --> g --> dx
//                                                       |
//                                             `full`    v    `empty`
//   1 summer, each team in turn:              dE += (r dz)^T x,  ddown^T += h^T dy
//
// Each is a warpgroup. The summer does nothing but start products, and its sums take 192 registers of each thread. So
// the row teams give it some of theirs.
#include "hopper_block.cuh"

namespace dl::gpu {

#ifdef WITH_SM_90A

namespace {

constexpr int row_teams = 2, team_rows = 64, team_threads = 128, block_threads = (row_teams + 1) * team_threads;

// The summer's products each make 64 rows of W sums. A slice has as many units as it can hold the sums of.
template <int W, bool gated>
struct Sizes {
  static constexpr int halves = gated ? 2 : 1, units = 192 / ((halves + 1) * W / 2) * 64;
  static constexpr int dz_cols = halves * units, hidden_cols = dz_cols + units;
};

template <int W, bool gated>
struct TeamBuffers {
  Strips<team_rows, W, 8> x[2], dy[2];  // for this turn and the next
  union {
    Strips<team_rows, Sizes<W, gated>::hidden_cols> hidden;  // r dz, and then h
    uint16_t outgoing[4][16 * tile_stride(W)];               // each warp's dx, once those are used up
  };
  Barrier full, empty;
};

template <int W, bool gated>
struct Buffers {
  ChunkWeights<W, gated> weights[Sizes<W, gated>::units / chunk_units];
  Strips<1, W> gain;
  TeamBuffers<W, gated> teams[row_teams];
};

// One pass over the block's rows. A team's `round` counts its turns through all passes.
struct Slice {
  int first_unit, chunks;
  Turns turns;
  int first_round;

  __device__ Slice(const WholeBlockBackwardJob& job, int number, int units)
      : first_unit(number * units),
        chunks(chunks_in(job.layer, first_unit, units)),
        turns(job.x.rows, row_teams * team_rows, number % 2 == 1),
        first_round(number * turns.count) {}
};

// A warp's first row among its team's.
__device__ int own_top() { return threadIdx.x / 32 % 4 * 16; }

// ---- The row teams

// Leaves each chunk's r dz and h in the warp's rows of `hidden`.
template <int W, bool gated>
__device__ __forceinline__ void through_gates(const WholeBlockBackwardJob& job, uint64_t key, const Slice& slice,
                                              ChunkWeights<W, gated>* weights, TeamBuffers<W, gated>& own, int round,
                                              int top, const HeldRows<W>& x, RowFactors inverse_rms) {
  constexpr int halves = gated ? 2 : 1;
#pragma unroll 1
  for (int chunk = 0; chunk < slice.chunks; ++chunk) {
    Sums<16, halves * chunk_units> z_sums;
    Sums<16, chunk_units> dh_sums;
    begin_products();
    start_product(z_sums, x, weights[chunk].expand.tile(), false);
    start_product<K::across, K::down, W>(dh_sums, own.dy[round % 2].tile(), weights[chunk].down.tile(), false);
    end_products();
    wait_for_products();
    collect(z_sums);
    collect(dh_sums);
    const int unit = chunk * chunk_units;
    HiddenUnits<16> z = units_of<gated>(z_sums, inverse_rms);
    const UnitIndex index{top, slice.first_unit + unit, job.layer.units};
    const Pack<float, 16> h = z.backward(job.layer, key, index, values_of(dh_sums, inverse_rms));
    const auto rows = own.hidden.tile().row_range(own_top(), 16);
    const auto dz_out = rows.col_range(halves * unit, 0), h_out = rows.col_range(Sizes<W, gated>::dz_cols + unit, 0);
#pragma unroll
    for (int run = 0; run < 2 * halves; ++run) {
      store_fragment(dz_out.col_range(16 * run, 16),
                     fragment_of<Number>(run % halves == 0 ? z.gate : z.up, run / halves));
    }
    for (int run = 0; run < 2; ++run) store_fragment(h_out.col_range(16 * run, 16), fragment_of<Number>(h, run));
  }
}

// g = (r dz) E
template <int W, bool gated>
__device__ __forceinline__ Sums<16, W> through_expand(const Slice& slice, ChunkWeights<W, gated>* weights,
                                                      TeamBuffers<W, gated>& own) {
  constexpr int z_cols = ChunkWeights<W, gated>::z_cols;
  Sums<16, W> g;
  collect(g);
#pragma unroll 1
  for (int chunk = 0; chunk < slice.chunks; ++chunk) {
    begin_products();
    start_product<K::across, K::down, z_cols>(g, own.hidden.tile().col_range(chunk * z_cols, z_cols),
                                              weights[chunk].expand.tile(), true);
    end_products();
  }
  wait_for_products();
  collect(g);
  return g;
}

template <int W, bool gated>
__device__ __forceinline__ void take_rows(const WholeBlockBackwardJob& job, const Slice& slice, int team,
                                          Buffers<W, gated>& buffers) {
  TeamBuffers<W, gated>& own = buffers.teams[team];
  const auto top_of = [&](int turn) { return slice.turns.top(turn) + team * team_rows + own_top(); };
  const auto rows_of = [](auto& strips, int round) { return strips[round % 2].tile().row_range(own_top(), 16); };
  const auto load = [&](int turn) {
    if (turn < slice.turns.count) {
      load_rows<W>(rows_of(own.x, slice.first_round + turn), job.x, top_of(turn));
      load_rows<W>(rows_of(own.dy, slice.first_round + turn), job.dy, top_of(turn));
    }
    end_copy_group();
    if (turn + 1 >= slice.turns.count) return;
    prefetch_rows<Number>(job.x, top_of(turn + 1));
    prefetch_rows<Number>(job.dy, top_of(turn + 1));
  };
  const bool adds = slice.first_unit > 0;
  if (adds) load(0);  // the first slice must wait for the kernel before
  load_chunks<4 * row_teams>(buffers.weights, slice.chunks, buffers.gain, job.weights, slice.first_unit);
  if (!adds) wait_for_previous_kernel();
  if (!adds) load(0);
  const uint64_t key = dropout_key(job.layer);

  for (int turn = 0; turn < slice.turns.count; ++turn) {
    const int round = slice.first_round + turn, top = top_of(turn);
    wait_for_copies<0>();
    publish_to_products();
    sync_team(1 + team, team_threads);
    load(turn + 1);
    if (adds) prefetch_rows<Number>(job.dx, top);
    const HeldRows<W> x(rows_of(own.x, round));
    const RowFactors inverse_rms = measure_rows<Number>(x, job.x.cols, job.weights.eps);
    through_gates(job, key, slice, buffers.weights, own, round, top, x, inverse_rms);
    publish_to_products();
    own.full.arrive();
    own.full.wait_for_round(round);
    Sums<16, W> g = through_expand(slice, buffers.weights, own);
    own.empty.arrive();
    through_norm<Number>(g, x, inverse_rms, job.x.cols);
    HeldRows<W> dx;
    if (!adds) dx = HeldRows<W>(rows_of(own.dy, round));
    add_sums<Number>(dx, g);
    own.empty.wait_for_round(round);
    const Tile<Number> through{reinterpret_cast<Number*>(own.outgoing[own_top() / 16]), 16, W, tile_stride(W)};
    store_rows(job.dx, top, dx, through, adds);
  }
}

// ---- The summer

template <int W, bool gated>
__device__ __forceinline__ void sum_gradients(const WholeBlockBackwardJob& job, const Slice& slice,
                                              Buffers<W, gated>& buffers) {
  constexpr int halves = gated ? 2 : 1, dz_cols = Sizes<W, gated>::dz_cols, count = Sizes<W, gated>::hidden_cols / 64;
  Sums<16, W> sums[count];
  for (Sums<16, W>& zeros : sums) collect(zeros);
#pragma unroll 1
  for (int i = 0; i < row_teams * slice.turns.count; ++i) {
    TeamBuffers<W, gated>& team = buffers.teams[i % row_teams];
    const int round = slice.first_round + i / row_teams;
    team.full.wait_for_round(round);
#pragma unroll
    for (int col = 0; col < 64 * count; col += 64) {
      const bool is_h = col >= dz_cols;
      if ((is_h ? col - dz_cols : col / halves) >= slice.chunks * chunk_units) continue;
      begin_products();
      start_product<K::down, K::down, team_rows>(sums[col / 64], team.hidden.tile().col_range(col, 64),
                                                 (is_h ? team.dy : team.x)[round % 2].tile(), true);
      end_products();
    }
    wait_for_products();
    team.empty.arrive();
  }
  // Of each 64 columns of `hidden`, a warp has the sums of one run of 16.
#pragma unroll
  for (int col = 0; col < 64 * count; col += 64) {
    const int run = (col + own_top()) / 16;
    const Weight weight = col >= dz_cols ? Weight::down : run % halves == 0 ? Weight::gate : Weight::up;
    const int unit = col >= dz_cols ? 16 * run - dz_cols : run / halves * 16;
    collect(sums[col / 64]);
    write_units(job, weight, slice.first_unit + unit, 0, sums[col / 64].of[0]);
  }
}

// ---- The kernel

template <int W, bool gated>
__global__ void __launch_bounds__(block_threads, 1)
    hopper_block_backward(const __grid_constant__ WholeBlockBackwardJob job) {
  constexpr int units = Sizes<W, gated>::units;
  auto& buffers = *shared_memory<Buffers<W, gated>>();
  if (threadIdx.x < row_teams) {
    buffers.teams[threadIdx.x].full.set_up(team_threads);
    buffers.teams[threadIdx.x].empty.set_up(2 * team_threads);  // the team itself, and the summer
  }
  __syncthreads();
  const int team = own_warpgroup(), slices = (job.layer.units + units - 1) / units;
  if (team < row_teams) {
    shrink_to<136>();
    for (int i = 0; i < slices; ++i) take_rows(job, Slice(job, i, units), team, buffers);
  } else {
    grow_to<232>();
    wait_for_previous_kernel();
    for (int i = 0; i < slices; ++i) sum_gradients(job, Slice(job, i, units), buffers);
  }
}

}  // namespace

bool launch_hopper_block_backward(const WholeBlockBackwardJob& job) {
  return with_hopper_block(job.x.type, job.x.cols, job.layer.gated, [&](auto W, auto gated) {
    static_assert(sizeof(Buffers<W(), gated()>) <= 227 * 1024);
    launch(hopper_block_backward<W(), gated()>, dim3(job.parts.rows),
           Block(block_threads, sizeof(Buffers<W(), gated()>)).overlapping(), job);
  });
}

#else

bool launch_hopper_block_backward(const WholeBlockBackwardJob&) { return false; }

#endif

}  // namespace dl::gpu
