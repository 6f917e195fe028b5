// Part of day 20c: a loss inside a kernel. An InnerLoss (src/fused/stack_jobs.hpp) is day 6b's cross-entropy, or if it
// has `targets`, one of day 7's.
#pragma once

#include "day06/team_rows.cuh"
#include "fused/stack_jobs.hpp"

namespace dl::gpu {

// A thread's part of a row's score. Day 7's losses have no label, which is how Marks treats a row past the end.
__device__ inline Marks<float> marks_for(const InnerLoss& loss, int row) {
  return {loss, loss.targets ? loss.rows : row};
}

// Marks::add(), for day 7's losses: it takes in an output, and returns its slope.
__device__ __forceinline__ float add_point(const InnerLoss& loss, Marks<float>& marks, int row, int col, float y) {
  const float target = loss.targets.as<float>()[row * loss.classes + col];
  float slope = 0;
  loss.point.visit([&](auto f) { marks.loss += f.value(y, target), slope = f.derivative(y, target); });
  return slope * (1 / float(loss.rows * loss.classes));
}

// The score of a row, for the first of the `lanes` that share it.
__device__ __forceinline__ LossSums score_of(const InnerLoss& loss, const Marks<float>& marks, int lanes) {
  LossSums sums;
  marks.hand_in(loss, lanes, sums);
  sums.loss = warp_sum(float(sums.loss), lanes);
  return sums;
}

// The loss of the whole batch, for which nobody in the kernel waits. This is day 5b's GridSum, with a warp where that
// has a whole block. `count` warps of the grid call it, each with its own `number`, and each lane with the sums of some
// rows.
__device__ inline void add_up_loss(const InnerLoss& job, LossSums sums, const GridSum<LossSums>& grid, int number,
                                   int count) {
  const int lane = threadIdx.x % 32;
  sums = warp_sum(sums);
  int ticket = 0;
  if (lane == 0) {
    grid.of_block[number] = sums;
    __threadfence();
    ticket = atomicInc(grid.tickets, count - 1);
    __threadfence();
  }
  __syncwarp();
  if (__shfl_sync(0xffffffff, ticket, 0) != count - 1) return;
  sums = {};
#pragma unroll 4
  for (int i = lane; i < count; i += 32) sums = sums + grid.of_block[i];
  sums = warp_sum(sums);
  if (lane != 0) return;
  note_bad_label(sums, job.labels, job.classes, job.outputs.faults);
  finish_loss<float>(sums, job.targets ? job.rows * job.classes : job.rows, job.outputs);
}

}  // namespace dl::gpu
