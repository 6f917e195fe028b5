// Day 5: reductions. Read reduce.cuh beside it, from version 3 on.
//
// A sum, a mean or a maximum makes one number out of many, so for the first time threads must work together. Any axis
// of any tensor is the middle one of x[outer, length, inner]: the sums of a matrix's rows have inner = 1, and those of
// its columns outer = 1.
//
// Formula. y = x_1 + ... + x_n. Each x_i moves y one for one, so dx_i = dy: backward is day 1's copy with a stride of
// 0. For a maximum, only the largest x_i moves y, and it gets all of dy.
//
// Cost. One read of x.
//
// Float addition rounds, so the order changes the last digits. CUDA has an atomicAdd() by which all threads could add
// into one place, but in whatever order they arrive. No kernel here uses it, so a run repeats to the last bit.
#include "reduce.cuh"

namespace dl::gpu {
namespace {

// The offset of the first element that goes into an output. The others follow `inner` apart.
__device__ int64_t first_offset(const ReduceJob& job, int64_t output) {
  return output / job.inner * job.length * job.inner + output % job.inner;
}

bool is_float_sum(const ReduceJob& job) { return job.kind == Reduction::sum && job.x.type == DType::f32; }

// ---- Version 1: a thread for each output. With one output, one thread works and the rest of the card looks on.

__global__ void sum_serially(ReduceJob job) {
  const int64_t output = thread_number();
  if (output >= job.outer * job.inner) return;
  const float* x = job.x.as<float>() + first_offset(job, output);
  float sum = 0;
  for (int64_t i = 0; i < job.length; ++i) sum += x[i * job.inner];
  job.out.as<float>()[output] = static_cast<float>(sum / job.divisor);
}

bool launch_serial(const ReduceJob& job) {
  if (!is_float_sum(job)) return false;
  launch(sum_serially, blocks_for(job.outer * job.inner), block_size, job);
  return true;
}

// ---- Version 2: a block for each output.
//
// *Shared memory* is a small, fast memory on the multiprocessor, which the threads of one block all see. They do not
// run in step, so between one thread's write and another's read there must be a *barrier*: __syncthreads() lets none go
// on until all have come. Each thread sums its share, and then the block halves the list until one number is left:
//
//   a      b      c   d
//   a+c    b+d
//   a+c+b+d
//
// The launcher asks for the shared memory, in bytes, beside the size of the block.

__global__ void sum_by_tree(ReduceJob job) {
  float* sums = shared_memory<float>();
  const float* x = job.x.as<float>() + first_offset(job, blockIdx.x);
  float sum = 0;
  for (int64_t i = threadIdx.x; i < job.length; i += blockDim.x) sum += x[i * job.inner];
  sums[threadIdx.x] = sum;
  for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
  }
  if (threadIdx.x == 0) job.out.as<float>()[blockIdx.x] = static_cast<float>(sums[0] / job.divisor);
}

bool launch_tree(const ReduceJob& job) {
  if (!is_float_sum(job)) return false;
  launch(sum_by_tree, dim3(job.outer * job.inner), {block_size, block_size * sizeof(float)}, job);
  return true;
}

// ---- Version 3: fit the threads to the shape.
//
// Memory is read in runs of 32 bytes or more, so a warp should read neighbouring addresses; such reads are *coalesced*.
// The threads that share an output are a *team*. If inner is 1, neighbours belong to one output, and a team is some
// *lanes*, as the threads of a warp are called. They add up by *shuffles*, which read another lane's register with no
// shared memory and no barrier. Otherwise neighbours belong to different outputs, and a team is one thread. If that
// makes too few threads to fill the card, several teams each take a part of an output, and a second kernel merges the
// parts.
//
// State (math/reduction.hpp) is a running sum or a running maximum, with `+` to merge two.

template <typename State, typename T>
__global__ void reduce_parts(ReduceJob job, int team, int64_t parts, State* states) {
  const int64_t outputs = job.outer * job.inner, lane = threadIdx.x % team, number = team_number(team);
  const int64_t output = number % outputs, part = number / outputs;
  const T* x = job.x.as<T>() + first_offset(job, output);
  State state;
  if (part < parts) {
#pragma unroll 8  // eight loads on the way at once
    for (int64_t i = part * team + lane; i < job.length; i += parts * team) {
      state = state + State::of(convert<Compute<T>>(x[i * job.inner]), i);
    }
  }
  state = warp_sum(state, team);  // a thread with nothing to do must still take part in the shuffles
  if (part >= parts || lane != 0) return;
  if (parts == 1) return job.out.store(output, state.result(job.kind) / job.divisor);
  states[output * parts + part] = state;
}

template <typename State>
__global__ void merge_parts(ReduceJob job, int team, int64_t parts, const State* states) {
  const int64_t output = team_number(team);
  const bool exists = output < job.outer * job.inner;
  State state;
  for (int64_t part = threadIdx.x % team; exists && part < parts; part += team) {
    state = state + states[output * parts + part];
  }
  state = team_sum(state, team);
  if (exists && threadIdx.x % team == 0) job.out.store(output, state.result(job.kind) / job.divisor);
}

template <typename State, typename T>
void launch_fitted_as(const ReduceJob& job) {
  const int64_t outputs = job.outer * job.inner, full_card = 2048 * card().multiprocessors;
  const int team = job.inner == 1 ? team_for(job.length / 4) : 1;
  const int64_t parts = max(int64_t{1}, min(full_card / (outputs * team), job.length / (16 * team)));
  State* states = parts > 1 ? workspace<State>(outputs * parts) : nullptr;
  launch(reduce_parts<State, T>, blocks_for(outputs * parts * team), block_size, job, team, parts, states);
  if (parts == 1) return;
  const int mergers = team_for(parts / 4, block_size);
  launch(merge_parts<State>, blocks_for(outputs * mergers), block_size, job, mergers, parts, states);
}

bool launch_fitted(const ReduceJob& job) {
  with_type(job.x.type, [&]<typename T>(T) {
    if (job.kind == Reduction::sum) return launch_fitted_as<Total<Compute<T>>, T>(job);
    launch_fitted_as<Largest<Compute<T>>, T>(job);
  });
  return true;
}

const Day day(5, "reductions",
              {{"serial", "a thread for each output", {launch_serial}},
               {"tree", "a block for each output, through shared memory", {launch_tree}},
               {"fitted", "teams fitted to the shape, through shuffles", {launch_fitted}}});

// Exercises.
// 1. Take the barrier out of version 2. A card may get away with it; see what the simulated device says.
// 2. Replace version 2's tree by one call of team_sum(), with the whole block as the team.

}  // namespace
}  // namespace dl::gpu
