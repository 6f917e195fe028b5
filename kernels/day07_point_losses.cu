// Day 7: squared error, Huber, and binary cross-entropy.
//
// These losses compare each prediction p with its own target t, and take the mean over all n of them.
//
// Formula. With e = p - t, and s the sigmoid:
//
//                          loss                                                     d loss / dp
//   squared error          e^2                                                      2 e
//   Huber                  e^2 / 2 while |e| <= delta, then a straight line         e, held within +-delta
//   binary cross-entropy   -t log s(p) - (1 - t) log(1 - s(p))                      s(p) - t
//
// The last derivative comes from s' = s (1 - s): it is -t (1 - s) + (1 - t) s. The mean divides each by n.
//
// Cost. Two reads, and one write for the gradient, which forward makes on its way as on day 6. This is an elementwise
// kernel and a reduction in one. The sum is kept in double: a float stops counting at 16 million ones.
#include "reduce.cuh"

namespace dl::gpu {
namespace {

// This thread's share of the loss. Each turn of the loop, the grid takes the next run of elements.
template <typename C>
__device__ LossSums share_of_loss(const PointLossJob& job) {
  LossSums sums;
  job.loss.visit([&](auto f) {
    for (int64_t i = thread_number(); i < job.count; i += thread_count()) {
      const C p = job.prediction.load<C>(i), t = job.target.load<C>(i);
      sums.loss += f.value(p, t);
      if (job.slope) job.slope.store(i, f.derivative(p, t) / C(job.count));
    }
  });
  return sums;
}

// ---- Version 1: one block, so that a block_sum() is all it takes. But a block is only one multiprocessor.

template <typename C>
__global__ void loss_in_one_block(PointLossJob job) {
  const LossSums sums = block_sum(share_of_loss<C>(job));
  if (threadIdx.x == 0) finish_loss<C>(sums, job.count, job.outputs);
}

bool launch_one_block(const PointLossJob& job) {
  with_compute_type(job.prediction.type, [&]<typename C>(C) { launch(loss_in_one_block<C>, 1, block_size, job); });
  return true;
}

// ---- Version 2: as many blocks as fill the card. The last one to finish adds up for all (GridSum, in reduce.cuh).

template <typename C>
__global__ void loss_in_a_grid(PointLossJob job, GridSum<LossSums> grid_sum) {
  wait_for_previous_kernel();
  LossSums sums = share_of_loss<C>(job);
  if (grid_sum.add_up(sums)) finish_loss<C>(sums, job.count, job.outputs);
}

bool launch_grid(const PointLossJob& job) {
  const dim3 grid(min(divide_up(job.count, 2 * block_size), int64_t{8} * card().multiprocessors));
  with_compute_type(job.prediction.type, [&]<typename C>(C) {
    launch(loss_in_a_grid<C>, grid, Block(block_size).overlapping(), job, GridSum<LossSums>(grid));
  });
  return true;
}

const Day day(7, "squared error, Huber, binary cross-entropy",
              {{"block", "one block does it all", {launch_one_block}},
               {"grid", "many blocks, and the last adds up", {launch_grid}}});

// Exercises.
// 1. Give the f32 case day 4's load_pack() and store_pack(). The target has a type of its own, so check both.
//    How near the ceiling does it come?
// 2. Do version 2 in two kernels: one writes each block's sum to a workspace(), and one block adds those.

}  // namespace
}  // namespace dl::gpu
