// Day 20d: every gradient and the whole update in one launch, for a short batch.
//
// Formula. As on day 18d, dw = dz^T x, and then day 11's update. A bias is a weight whose only input is 1. A gain's
// gradient comes as partial sums, which need only be added up, and so does that of a first Linear's bias. So this one
// launch can move every parameter, and then it also counts the step.
//
// Cost. With a short batch the product is over in no time, and what counts is moving w, m and s. A block takes 64 x 64
// weights, and asks for all of those before it waits for the kernel ahead. The default model's stack fills only 64 of
// 132 SMs, so the others do that while it still runs:
//
//   64 SMs   forward, loss, backward ............ | load w, m, s | multiply, move, store
//   68 SMs                  load w, m, s, and wait               | multiply, move, store
//
// A wide model has thousands of tiles. Then an SM holds three blocks, and one's loads hide behind another's work.
//
// The job is a list of SmallGradients (src/fused/stack_jobs.hpp), each with day 18d's GradientTarget: a gradient is
// stored, or its weights are moved, or both. Read update_tile() first, and then the parts that it calls.
#include "fused/stack_jobs.hpp"
#include "other_ops.cuh"

#ifdef WITH_HOPPER
#include "day18/held_weights.cuh"
#include "hopper_ptx.cuh"
#include "launch_list.cuh"
#include "reduce.cuh"
#endif

namespace dl::gpu {

#ifdef WITH_HOPPER

namespace {

constexpr int side = 64;        // of a tile, and of a box
constexpr int most_stages = 4;  // a stage is a box of dz and one of x: 64 rows of the batch

using OperandBox = Box<side, side>;

// A SmallGradient, with tensor maps for its operands. A gain is cut into rows of 64, and its tiles have only 4 of
// those, so that each thread has one number to add up.
struct Entry {
  CUtensorMap dz, x;
  GradientTarget target;
  Matrix partials;
  int64_t weights;   // how many: a gain's last row may be short
  int k, tile_rows;  // k is the batch
  bool is_bias;

  HOST_DEVICE int tiles_across() const { return (target.cols + side - 1) / side; }
};

using EntryList = LaunchList<Entry, 28>;  // 7 layers of 4. That is over 4 KB, which CUDA allows since 12.1.

// What is the same for all entries.
struct Common {
  UpdateStep step;
  unsigned* tickets;  // null unless this launch ends the step
  bool is_settled;    // as on day 15d: the operands are there, so it need not wait
  StepCounts counts;  // each parameter's t, for the last block to advance
};

// The start of shared memory. The stages follow it, and then the tile of sums takes their place.
struct alignas(OperandBox) Header {
  Barrier landed[most_stages];
  UpdatePlan<float> plan;
  bool is_last;  // whether this block drew the last ticket

  __device__ OperandBox* dz(int stage) { return reinterpret_cast<OperandBox*>(this + 1) + 2 * stage; }
  __device__ OperandBox* x(int stage) { return dz(stage) + 1; }
  __device__ Tile<float> sums() { return {reinterpret_cast<float*>(this + 1), side, side, tile_stride(side)}; }
};

// All stages are filled at once, and most batches need only one such round. Each warpgroup takes 32 of the columns.
// A descriptor counts in 16 bytes: 32 columns are 4 of those, and 16 rows of a box are 128.
template <typename T>
__device__ __forceinline__ void multiply(const Entry& entry, Header& header, int top, int left) {
  const int warpgroup = own_warpgroup();
  Accumulator<16, 32> acc;
  collect(acc);
#pragma unroll 1
  for (int k = 0, round = 0; k < entry.k; k += most_stages * side, ++round) {
    const int stages = min(most_stages, (entry.k - k + side - 1) / side);
#pragma unroll 1
    for (int s = 0; s < stages && threadIdx.x == 0; ++s) {
      header.landed[s].arrive_and_announce((entry.is_bias ? 1 : 2) * sizeof(OperandBox));
      tma_load<1>(*header.dz(s), entry.dz, k + s * side, top, header.landed[s]);
      if (!entry.is_bias) tma_load<1>(*header.x(s), entry.x, k + s * side, left, header.landed[s]);
    }
#pragma unroll 1
    for (int s = 0; s < stages; ++s) {
      const Operand a = operand_of(header.dz(s), 1), b = operand_of(header.x(entry.is_bias ? 0 : s), 1);
      header.landed[s].wait_for_phase(round);
      begin_products();
#pragma unroll
      for (int i = 0; i < side / 16; ++i)
        start_step<T, K::down, K::down>(acc, a.moved_on(128 * i), b.moved_on(128 * i + 4 * warpgroup), true);
      end_products();
    }
    wait_for_products();
    __syncthreads();  // both warpgroups are done with the boxes
  }
  collect(acc);
  // A warp has 16 rows of its warpgroup's columns.
  const Tile<float> own = header.sums().row_range(threadIdx.x % 128 / 32 * 16, 16).col_range(32 * warpgroup, 32);
  acc.each_pair([&](int row, int col, Vec<float, 2> pair) { store_aligned(own.at(row, col), pair); });
}

// A bias's x. One box serves for every stage, since TMA gives zeros for dz's rows past the batch.
template <typename T>
__device__ void fill_with_ones(OperandBox& box) {
  for (int i = threadIdx.x; i < side * side / 2; i += block_size)
    reinterpret_cast<uint32_t*>(box.numbers)[i] = pack_pair<T>(1, 1);
  publish_writes();
}

// A thread adds up one column.
__device__ __forceinline__ void add_partials(const Matrix& partials, Tile<float> sums, int top) {
  constexpr int batch = 16;
  const int col = top * side + threadIdx.x;
  float total = 0;
#pragma unroll 1
  for (int first = 0; first < partials.rows && col < partials.cols; first += batch) {
    Vec<float, batch> loaded{};  // all in flight before the first is used
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      if (first + i < partials.rows) loaded[i] = partials.row<float>(first + i)[col];
    }
    for (int i = 0; i < batch; ++i) total += loaded[i];
  }
  *sums.at(threadIdx.x / side, threadIdx.x % side) = total;
}

// A thread has 16 of the tile's weights: N columns, of every `step`-th row.
template <int N>
struct OwnWeights {
  static constexpr int step = block_size / (side / N), count = side / step;
  const GradientTarget& target;
  int row = threadIdx.x / (side / N), col = threadIdx.x % (side / N) * N;
  int64_t first;  // its element in the parameter
  int to_end;     // how many elements there are from that one to the tile's end; 0 or less if it has none
  HeldWeights<N> held[count];

  __device__ __forceinline__ OwnWeights(const Entry& entry, int top, int left) : target(entry.target) {
    first = int64_t{top + row} * target.cols + left + col;
    const int64_t end = min(entry.weights, int64_t{top + entry.tile_rows} * target.cols);
    to_end = left + col < target.cols ? int(end - first) : 0;
  }

  // Calls body(held weights, their element in the parameter, their row in the tile).
  template <typename Body>
  __device__ __forceinline__ void each(Body body) {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      if (i * step * target.cols < to_end) body(held[i], first + i * step * unsigned(target.cols), row + i * step);
    }
  }

  __device__ __forceinline__ void load() {
    each([&](HeldWeights<N>& weights, int64_t at, int) { weights.load(target.slot, at, moments_of(target.slot)); });
  }

  __device__ __forceinline__ void store_gradient(Tile<float> sums) {
    each([&](auto&, int64_t at, int r) { store_aligned(target.gradient + at, load_aligned<N>(sums.at(r, col))); });
  }

  template <typename T>
  __device__ __forceinline__ void move(Tile<float> sums, const UpdatePlan<float> plan, const UpdateStep& update) {
    bool finite = true;
    update.settings.rule.visit([&](auto rule) {
      each([&](HeldWeights<N>& weights, int64_t at, int r) {
        finite &= weights.move(plan, rule, load_aligned<N>(sums.at(r, col)));
        weights.template store<T>(target.slot, at, rule.moments);
      });
    });
    if (!finite) update.state->bad_update_at = plan.step + 1;
  }
};

// One tile, from (top, left) on. Three threads have work of their own, and each is in another warp, so that they do it
// at the same time: the first starts the copies, and the middle one and the last make the two parts of day 11b's plan.
template <typename T, int N>
__device__ __forceinline__ void update_tile(const Entry& entry, int tile, const Common& common, Header& header) {
  const int top = tile / entry.tiles_across() * entry.tile_rows, left = tile % entry.tiles_across() * side;
  const bool moves = entry.target.slot.master != nullptr, is_planner = threadIdx.x == block_size - 1;
  // Ahead of the wait: only an update writes these, and none that is still running has this parameter.
  if (is_planner && moves) header.plan.prepare(common.step, entry.target.slot);
  OwnWeights<N> own(entry, top, left);
  if (moves) own.load();
  common.is_settled ? let_next_kernel_start() : wait_for_previous_kernel();
  // After it: the kernel ahead may have found that the loss is not finite.
  if (threadIdx.x == block_size / 2 && moves) header.plan.heed_gradients(common.step);
  entry.partials ? add_partials(entry.partials, header.sums(), top) : multiply<T>(entry, header, top, left);
  __syncthreads();
  // The ticket is drawn now and looked at last, so that nobody waits for it. No real ticket is gridDim.x.
  const unsigned ticket = is_planner && common.tickets != nullptr ? draw_ticket(common.tickets) : gridDim.x;
  if (entry.target.gradient != nullptr) own.store_gradient(header.sums());
  if (moves && !header.plan.skip) own.template move<T>(header.sums(), header.plan, common.step);
  if (is_planner) header.is_last = ticket == gridDim.x - 1;
}

template <typename T>
__global__ void __launch_bounds__(block_size, 3)
    small_gradients(const __grid_constant__ EntryList list, const __grid_constant__ Common common) {
  Header& header = aligned_shared_memory<Header>();
  const int i = list.owner_of(blockIdx.x), tile = blockIdx.x - list.first_block[i];
  const Entry& entry = list.items[i];
  if (threadIdx.x < most_stages) header.landed[threadIdx.x].set_up(1);
  if (entry.is_bias) fill_with_ones<T>(*header.x(0));
  __syncthreads();
  const bool has_vectors = entry.target.cols % 4 == 0 && entry.weights % 4 == 0;  // the second is for a gain
  has_vectors ? update_tile<T, 4>(entry, tile, common, header) : update_tile<T, 1>(entry, tile, common, header);
  __syncthreads();
  // A settled launch has not waited. One block must, since the next kernel waits only for this one. So must the block
  // that advances the counts, which the kernel ahead may be reading.
  if (header.is_last || blockIdx.x == gridDim.x - 1) wait_for_previous_kernel();
  if (!header.is_last) return;
  // Nobody else adds to these. But a plain += would first have to wait for the old value.
  if (!header.plan.skip && int(threadIdx.x) < common.counts.count) atomicAdd(common.counts.updates[threadIdx.x], 1.0);
  if (threadIdx.x == block_size - 1) common.step.finish();
}

Entry entry_for(const SmallGradient& given) {
  const auto& [dz, x, partials, target] = given;
  Entry entry{map_of<OperandBox>(dz),
              map_of<OperandBox>(x),
              target,
              partials,
              int64_t{target.rows} * target.cols,
              dz.rows,
              side,
              dz && !x};
  if (!partials) return entry;
  entry.target.rows = int(divide_up(target.cols, side)), entry.target.cols = side, entry.tile_rows = block_size / side;
  return entry;
}

int64_t tiles_of(const Entry& entry) { return divide_up(entry.target.rows, entry.tile_rows) * entry.tiles_across(); }

// Three blocks fit an SM, so those that start early would crowd the idle ones. If two to an SM are enough, they ask for
// so much shared memory that no third fits.
size_t shared_bytes_for(const std::vector<Entry>& entries) {
  int64_t stages = 0, tiles = 0;
  for (const Entry& entry : entries) stages = max(stages, divide_up(entry.k, side)), tiles += tiles_of(entry);
  if (tiles <= 2 * card().multiprocessors) return card().shared_bytes * 2 / 5;
  const size_t operands = 2 * min(stages, int64_t{most_stages}) * sizeof(OperandBox);
  return alignof(Header) + sizeof(Header) + max(operands, side * tile_stride(side) * sizeof(float));
}

}  // namespace

// A launch that ends the step keeps day 13's rule: nothing starts until it is over. Any other that moves weights is
// followed by this kernel or day 11b's, as on day 18d. The first launch has waited, so later ones need not.
bool launch_small_gradients(const SmallGradientsJob& job) {
  std::vector<Entry> entries;
  for (const SmallGradient& given : job.gradients) entries.push_back(entry_for(given));
  const std::vector<EntryList> lists = EntryList::of(entries.data(), int(entries.size()), tiles_of);
  const Block block(block_size, shared_bytes_for(entries));
  return with_tensor_type(job.type, [&]<typename T>(T) {
    for (const EntryList& list : lists) {
      const bool ends_step = job.counts.count > 0 && &list == &lists.back();
      const Common common{job.step, ends_step ? driver(this_device).tickets : nullptr,
                          job.is_settled || &list != &lists.front(), job.counts};
      launch(small_gradients<T>, list.grid(), block.overlapping(ends_step ? Overlap::start : Overlap::both_ends), list,
             common);
    }
  });
}

#endif

// Exercise. The counts of steps move on only after every block has drawn its ticket. Which of a block's reads must come
// before its ticket, and what sees to that?

}  // namespace dl::gpu
