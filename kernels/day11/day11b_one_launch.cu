// Day 11b: the whole update in one launch. Read common/launch_list.cuh first.
//
// A launch takes a microsecond or two even with nothing to do, and a small model has a dozen small tensors. So the
// kernel here takes a list of them, and makes the plan and counts the step itself. It also does three
// things that day 11a left out:
//
// - A step of 0.001 is lost on a bf16 weight of 1. So the *master* weights are f32, and the kernel also writes the
//   16-bit `copy` that the next forward pass reads.
// - *Clipping* scales all gradients down when their length, the root of the sum of all their squares, is too large.
//   heed_gradients() turns that sum into a factor, min(1, limit / length), and move() multiplies g by it.
// - plan.move(rule, w, g, m, s) applies day 11a's formulas, which src/math/optimizers.hpp has as *rules*. If a result
//   would not be finite, it changes nothing and returns false, and training stops with the last good weights.
#include "day11/day11a_adamw.cuh"
#include "launch_list.cuh"
#include "reduce.cuh"
#include "vec.cuh"

namespace dl::gpu {
namespace {

constexpr int N = 4, vecs_per_thread = 2, weights_per_block = block_size * vecs_per_thread * N;

using TensorList = LaunchList<UpdateSlot, 48>;  // so many fit in the 4 KB

// A block takes 2048 weights of one tensor. This is a thread's portion of them: two vectors, a block's width apart,
// from element `first` on. `left` counts the elements from there to the tensor's end, or is large enough not to matter.
template <typename C>
struct Portion {
  using Vecs = Vec<C, N>[vecs_per_thread];
  const UpdateSlot* slot;
  int64_t first;
  int left;

  Portion() = default;
  __device__ Portion(const TensorList& list, int block) {
    const int i = list.owner_of(block);
    slot = &list.items[i];
    first = int64_t{block - list.first_block[i]} * weights_per_block + threadIdx.x * N;
    left = static_cast<int>(min(slot->count - first, int64_t{weights_per_block}));
  }

  // A rule may not use both moments, so a tensor may be missing.
  __device__ __forceinline__ void load(const void* tensor, Vecs& vecs) const {
    const C* from = static_cast<const C*>(tensor) + first;
#pragma unroll
    for (int p = 0; p < vecs_per_thread; ++p) {
      vecs[p] = load_vec<N>(from + p * block_size * N, tensor != nullptr ? left - p * block_size * N : 0);
    }
  }
  template <typename T>
  __device__ __forceinline__ void store(void* tensor, const Vecs& vecs) const {
    if (tensor == nullptr) return;
    T* to = static_cast<T*>(tensor) + first;
#pragma unroll
    for (int p = 0; p < vecs_per_thread; ++p) store_vec(to + p * block_size * N, vecs[p], left - p * block_size * N);
  }
};

// Clipping needs the length of all gradients before any weight moves, so that is a kernel of its own. Its blocks queue
// for GridSum's ticket, so there are fewer, with four portions each. __grid_constant__ lets a kernel point into an
// argument without each thread making a copy of it. Many tensors take several lists, and each list but the one that
// `is_first` adds to the total so far. That is kept in the UpdateState, the optimizer's record on the device.
constexpr int portions_to_square = 4;

template <typename C>
__global__ void add_squares(const __grid_constant__ TensorList list, UpdateState* state, bool is_first,
                            GridSum<double> grid_sum) {
  Portion<C> portions[portions_to_square];
  Vec<C, N> vecs[portions_to_square][vecs_per_thread];
#pragma unroll
  for (int s = 0; s < portions_to_square; ++s) portions[s] = Portion<C>(list, portions_to_square * blockIdx.x + s);
  wait_for_previous_kernel();
#pragma unroll
  for (int s = 0; s < portions_to_square; ++s) portions[s].load(portions[s].slot->gradient, vecs[s]);
  double sum = 0;
#pragma unroll
  for (int p = 0; p < portions_to_square * vecs_per_thread; ++p) {
    const Vec<C, N>& g = vecs[p / vecs_per_thread][p % vecs_per_thread];
    for (int i = 0; i < N; ++i) sum += double{g[i]} * g[i];
  }
  if (grid_sum.add_up(sum)) state->squared_norm = sum + (is_first ? 0 : state->squared_norm);
}

// One thread of each block makes the plan, while the others' loads are in flight. The counts of steps may advance only
// when every block has read them, so the block that draws the last ticket (day 5b) does that. Only the last list's
// launch `ends_step`. Doubles take twice the registers, so then half as many blocks fit an SM.
template <typename C>
__global__ void __launch_bounds__(block_size, sizeof(C) == 4 ? 4 : 2)
    update(const __grid_constant__ TensorList list, const __grid_constant__ UpdateStep step, unsigned* tickets,
           bool ends_step) {
  __shared__ UpdatePlan<C> plan;
  __shared__ bool is_last;
  const Portion<C> portion(list, blockIdx.x);
  const UpdateSlot& slot = *portion.slot;
  Vec<C, N> w[vecs_per_thread], m[vecs_per_thread], s[vecs_per_thread], g[vecs_per_thread];
  portion.load(slot.master, w);
  portion.load(slot.mean, m);
  portion.load(slot.square, s);
  if (threadIdx.x == 0 && list.count > 0) plan.prepare(step, slot);
  wait_for_previous_kernel();
  portion.load(slot.gradient, g);
  if (threadIdx.x == 0) plan.heed_gradients(step);
  __syncthreads();
  // The ticket is drawn now and looked at last, so that nobody waits for it.
  const bool drew_last = threadIdx.x == 0 && is_last_block(tickets);

  if (!plan.skip && portion.left > 0) {
    bool finite = true;
    step.settings.rule.visit([&](auto rule) {
#pragma unroll
      for (int p = 0; p < vecs_per_thread; ++p) {
        for (int i = 0; i < N; ++i) {
          // What lies past the tensor's end does not count.
          finite &= plan.move(rule, w[p][i], g[p][i], m[p][i], s[p][i]) || p * block_size * N + i >= portion.left;
        }
      }
    });
    // A note for the host, of the step that went wrong. All threads that get here write the same number.
    if (!finite) step.state->bad_update_at = plan.step + 1;
    portion.template store<C>(slot.master, w);
    portion.template store<C>(slot.mean, m);
    portion.template store<C>(slot.square, s);
    if (slot.copy.type == DType::bf16) portion.template store<BFloat16>(slot.copy.data, w);
    if (slot.copy.type == DType::f16) portion.template store<Half>(slot.copy.data, w);
  }
  if (threadIdx.x == 0) is_last = drew_last;
  __syncthreads();
  // The last block advances each tensor's t, with a thread for each, and the optimizer's own count.
  if (is_last && !plan.skip && int(threadIdx.x) < list.count) *list.items[threadIdx.x].updates += 1;
  if (is_last && ends_step && threadIdx.x == block_size - 1) step.finish();
}

// ---- Version "each" gives each tensor a launch. "together" gives one launch as many as the list holds.

template <int tensors_per_launch>
bool launch_update(const UpdateJob& job) {
  const auto blocks_of = [](const UpdateSlot& slot) { return divide_up(slot.count, weights_per_block); };
  std::vector<TensorList> lists = TensorList::of(job.slots, job.slot_count, blocks_of, tensors_per_launch);
  if (lists.empty()) lists.emplace_back();  // a step without gradients counts too
  with_compute_type(job.type, [&]<typename C>(C) {
    for (const TensorList& list : lists) {
      if (!job.step.needs_norm()) break;
      const dim3 grid(divide_up(list.grid().x, portions_to_square));
      launch(add_squares<C>, grid, Block(block_size).overlapping(), list, job.step.state, &list == &lists.front(),
             GridSum<double>(grid));
    }
    for (const TensorList& list : lists) {
      launch(update<C>, list.grid(), Block(block_size).overlapping(Overlap::start), list, job.step,
             driver(this_device).tickets, &list == &lists.back());
    }
  });
  return true;
}

// The `true` keeps a version out of training, unless --kernels asks for it.
const Day day(11, "AdamW and SGD in one launch",
              {{"plain", "a thread for each weight", {launch_plain}, true},
               {"each", "vectors, and a launch for each tensor", {launch_update<1>}},
               {"together", "one launch for all", {launch_update<TensorList::capacity>}}});

}  // namespace
}  // namespace dl::gpu

// Exercises.
// 1. Let block 0 call step.finish() without a ticket. What may the other blocks then read?
// 2. Compare ./train_mlp bench small under --kernels 11=each and 11=together. What does one launch cost on your card?
//
// Further reading: Loshchilov and Hutter, "Decoupled Weight Decay Regularization".
//
// Puzzle: 11_one_launch.
