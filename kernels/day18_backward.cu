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

// A team's rows. dx leaves from the place of x.
template <int W>
struct Stage {
  RowBox x[W / RowBox::cols], dy[W / RowBox::cols];
};

template <int W, bool gated>
struct TeamBuffers {
  Stage<W> stages[2];                                      // for this turn and the next
  Strips<team_rows, Sizes<W, gated>::hidden_cols> hidden;  // r dz, and then h
  Barrier landed[2], full, empty;
};

template <int W, bool gated>
struct Buffers {
  TeamBuffers<W, gated> teams[row_teams];
  ChunkWeights<W, gated> weights[Sizes<W, gated>::units / chunk_units];
  Strips<1, W> gain;
};

struct Maps {
  CUtensorMap x, dy, dx;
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

// The warp's 16 x 16 square of some boxes, from column `left` on.
struct Square {
  RowBox* boxes;
  int left;

  __device__ uint16_t* at(int row, int col) const {
    return boxes[left / RowBox::cols].at(own_top() + row, left % RowBox::cols + col);
  }
  __device__ Fragment load() const { return load_fragment<false>(at(threadIdx.x % 16, threadIdx.x % 32 / 16 * 8)); }
};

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
    start_product<K::across, K::down, W>(dh_sums, own.stages[round % 2].dy, weights[chunk].down.tile(), false);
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

// One turn of a team, from x and dy in their boxes to dx in its. `top` is the team's first row.
template <int W, bool gated, typename Meanwhile>
__device__ __forceinline__ void take_turn(const WholeBlockBackwardJob& job, uint64_t key, const Slice& slice,
                                          ChunkWeights<W, gated>* weights, TeamBuffers<W, gated>& own, int round,
                                          int top, Meanwhile meanwhile) {
  Stage<W>& stage = own.stages[round % 2];
  own.landed[round % 2].wait_for_round(round / 2);
  HeldRows<W> x;
#pragma unroll
  for (int step = 0; step < W / 16; ++step) x.squares[step][0] = Square{stage.x, 16 * step}.load();
  const RowFactors inverse_rms = measure_rows<Number>(x, job.x.cols, job.weights.eps);
  meanwhile();
  through_gates(job, key, slice, weights, own, round, top + own_top(), x, inverse_rms);
  publish_writes();
  own.full.arrive();
  own.full.wait_for_round(round);
  Sums<16, W> g = through_expand(slice, weights, own);
  own.empty.arrive();
  through_norm<Number>(g, x, inverse_rms, job.x.cols);
  own.empty.wait_for_round(round);
#pragma unroll
  for (int step = 0; step < W / 16; ++step) {
    const Fragment dy = slice.first_unit == 0 ? Square{stage.dy, 16 * step}.load() : Fragment{};
    store_fragment(Square{stage.x, 16 * step}, plus_sums<Number>(dy, g, step));
  }
  publish_writes();
}

// A team's first thread has the accelerator fetch its next rows and send its last ones. Later slices add to dx.
template <int W, bool gated>
__device__ __forceinline__ void take_rows(const WholeBlockBackwardJob& job, const Maps& maps, const Slice& slice,
                                          int team, Buffers<W, gated>& buffers) {
  constexpr int boxes = W / RowBox::cols;
  TeamBuffers<W, gated>& own = buffers.teams[team];
  const bool leads = threadIdx.x % team_threads == 0, adds = slice.first_unit > 0;
  const auto top_of = [&](int turn) { return slice.turns.top(turn) + team * team_rows; };
  const auto fetch = [&](int turn) {
    if (!leads || turn >= slice.turns.count) return;
    Stage<W>& stage = own.stages[(slice.first_round + turn) % 2];
    Barrier& landed = own.landed[(slice.first_round + turn) % 2];
    landed.arrive_and_announce(sizeof stage);
    for (int i = 0; i < boxes; ++i) copy_box<1>(stage.dy[i], maps.dy, top_of(turn), i * RowBox::cols, landed);
    wait_until_read();
    for (int i = 0; i < boxes; ++i) copy_box<1>(stage.x[i], maps.x, top_of(turn), i * RowBox::cols, landed);
  };
  fetch(0);
  load_chunks<4 * row_teams>(buffers.weights, slice.chunks, buffers.gain, job.weights, slice.first_unit);
  const uint64_t key = dropout_key(job.layer);

  for (int turn = 0; turn < slice.turns.count; ++turn) {
    const int round = slice.first_round + turn;
    take_turn(job, key, slice, buffers.weights, own, round, top_of(turn), [&] { fetch(turn + 1); });
    sync_team(1 + team, team_threads);
    if (!leads) continue;
    for (int i = 0; i < boxes; ++i) send_box(maps.dx, top_of(turn), i * RowBox::cols, own.stages[round % 2].x[i], adds);
  }
  if (leads) wait_until_sent();  // so the slices add in their order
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
    const Stage<W>& stage = team.stages[round % 2];
    team.full.wait_for_round(round);
#pragma unroll
    for (int col = 0; col < 64 * count; col += 64) {
      const bool is_h = col >= dz_cols;
      if ((is_h ? col - dz_cols : col / halves) >= slice.chunks * chunk_units) continue;
      begin_products();
      start_product<K::down, K::down, team_rows>(sums[col / 64], team.hidden.tile().col_range(col, 64),
                                                 is_h ? stage.dy : stage.x, true);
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
    hopper_block_backward(const __grid_constant__ WholeBlockBackwardJob job, const __grid_constant__ Maps maps) {
  constexpr int units = Sizes<W, gated>::units;
  auto& buffers = aligned_shared_memory<Buffers<W, gated>>();
  if (threadIdx.x < row_teams) {
    for (Barrier& landed : buffers.teams[threadIdx.x].landed) landed.set_up(1);
    buffers.teams[threadIdx.x].full.set_up(team_threads);
    buffers.teams[threadIdx.x].empty.set_up(2 * team_threads);  // the team itself, and the summer
  }
  __syncthreads();
  wait_for_previous_kernel();
  const int team = own_warpgroup(), slices = (job.layer.units + units - 1) / units;
  if (team < row_teams) {
    shrink_to<136>();
    for (int i = 0; i < slices; ++i) take_rows(job, maps, Slice(job, i, units), team, buffers);
  } else {
    grow_to<232>();
    for (int i = 0; i < slices; ++i) sum_gradients(job, Slice(job, i, units), buffers);
  }
}

// ---- The accelerator wants every row to start on 16 bytes. Other rows are copied, with zeros at their ends.

__global__ void copy_rows(const __grid_constant__ Matrix to, const __grid_constant__ Matrix from) {
  const int warp = threadIdx.x / 32, top = blockIdx.x * block_rows + 16 * warp;
  const auto tile = Tile<Number>::place(warp * tile_bytes(16, widest_block), 16, widest_block);
  wait_for_previous_kernel();
  load_rows<widest_block>(tile, from, top);
  wait_for_rows();
  const HeldRows<widest_block> rows(tile);
  __syncwarp();
  store_rows(to, top, rows, tile, false);
}

void copy_if_other(const Matrix& to, const Matrix& from) {
  if (to.data == from.data) return;
  launch(copy_rows, dim3(divide_up(to.rows, block_rows)),
         Block(block_size, tile_bytes(block_rows, widest_block)).overlapping(Overlap::start), to, from);
}

// The matrix itself if its rows will do, and else the workspace's stand-in number `place` of 3.
Matrix aligned(const Matrix& matrix, int place) {
  if (matrix.grain == 8) return matrix;
  const int64_t cols = round_up(matrix.cols, 8), count = matrix.rows * cols;
  return {{workspace<Number>(3 * count) + place * count, matrix.type}, matrix.rows, cols, cols};
}

}  // namespace

bool launch_hopper_block_backward(const WholeBlockBackwardJob& job) {
  return with_hopper_block(job.x.type, job.x.cols, job.layer.gated, [&](auto W, auto gated) {
    constexpr int bytes = sizeof(Buffers<W(), gated()>) + alignof(RowBox);
    static_assert(bytes <= 227 * 1024);
    const Matrix x = aligned(job.x, 0), dy = aligned(job.dy, 1), dx = aligned(job.dx, 2);
    const auto map = [](const Matrix& matrix) {
      return map_of<RowBox>({matrix.data, matrix.type}, matrix.rows, matrix.cols);
    };
    copy_if_other(x, job.x);
    copy_if_other(dy, job.dy);
    launch(hopper_block_backward<W(), gated()>, dim3(job.parts.rows), Block(block_threads, bytes).overlapping(), job,
           Maps{map(x), map(dy), map(dx)});
    copy_if_other(job.dx, dx);
  });
}

#else

bool launch_hopper_block_backward(const WholeBlockBackwardJob&) { return false; }

#endif

}  // namespace dl::gpu
