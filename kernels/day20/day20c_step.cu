// Day 20c: the kernel. It runs forward, or backward, or both with the loss in between.
//
// Cost. As three kernels, each waits for the last block of the one before and then for the L2 cache, and the loss alone
// takes 5 microseconds for a few thousand numbers. But a row's gradient by its logits needs no other row: the mean only
// divides it by the size of the batch. So a cluster can turn round on the spot. Up to 64 classes are one chunk, which
// the cluster's first block has in its shared memory. With more, the library runs three kernels.
//
//   consumers   forward ------------> the rows' loss ----------> backward
//   producer    forward's weights --> backward's weights --> adds up the batch's loss, for which nobody waits
//
// A user's step is still model(x), a loss and backward(), three calls. The library puts off the first two, in
// case the third comes before anything reads their results (src/fused/waiting_pass.hpp).
#include <algorithm>

#include "fused/rules.hpp"
#include "fused/stack_jobs.hpp"
#include "other_ops.cuh"

#ifdef WITH_HOPPER
#include "day20a_forward.cuh"
#include "day20b_backward.cuh"
#include "inner_loss.cuh"
#endif

namespace dl::gpu {

#ifdef WITH_HOPPER

namespace {

// Day 6a's three passes, which leave the slopes in place of the logits. They also go to the job's dy, for the user.
__device__ __forceinline__ void take_cross_entropy(const Stack& job, Marks<float>& marks, StackBuffers& buffers) {
  Measured<float> row;
  float total = 0;
  each_logit(buffers, job.y, 0, [&](float logit, int, int) { row.largest = fmaxf(row.largest, logit); });
  row.largest = warp_sum(Maximum<float>{row.largest}, 4).value;
  each_logit(buffers, job.y, 0, [&](float logit, int, int) { total += std::exp(logit - row.largest); });
  row.set_total(warp_sum(total, 4));
  each_logit(buffers, job.y, 0,
             [&](float& logit, int r, int i) { job.dy.row<float>(r)[i] = logit = marks.add(row, i, logit); });
}

__device__ __forceinline__ void take_loss(const Stack& job, Marks<float> marks, StackBuffers& buffers) {
  if (job.loss.targets) {
    each_logit(buffers, job.y, 0,
               [&](float& y, int r, int i) { job.dy.row<float>(r)[i] = y = add_point(job.loss, marks, r, i, y); });
  } else {
    take_cross_entropy(job, marks, buffers);
  }
  const LossSums sums = score_of(job.loss, marks, 4);
  if (threadIdx.x % 4 == 0) buffers.scores[threadIdx.x / 4] = same_bits<Words>(sums);
  buffers.scored.arrive();
}

// A job with a y goes forward, and one with a dy goes back. Only one with both has a loss; else that has no rows. With
// at most 200 registers a thread, a block fits on an SM beside one of day 12's gather, and so can start early.
template <typename T, typename Known, int boxes>
__global__ void __maxnreg__(200)
    through_stack(const __grid_constant__ Stack job, const __grid_constant__ StackMaps maps, GridSum<LossSums> grid) {
  StackBuffers& buffers = set_up_buffers(job);
  Panels<boxes> panels(buffers.ring);
  const bool has_loss = job.y && job.dy && own_block() == 0;
  if (own_warpgroup() != 0) {
    if (is_elected()) {
      if (job.y) produce_forward(job, maps, panels);
      if (job.dy) produce_backward(job, maps, panels);
    }
    __syncwarp();
    if (!has_loss) return;
    buffers.scored.wait_for_phase(0);
    return add_up_loss(job.loss, same_bits<LossSums>(buffers.scores[threadIdx.x % 32]), grid,
                       blockIdx.x / cluster_blocks, gridDim.x / cluster_blocks);
  }
  Exchange<T, boxes> exchange(buffers);
  // The previous kernel may still be writing the labels, so the marks start as those of a row past the end. The label
  // is asked for one layer before it is needed.
  Marks<float> marks = marks_for(job.loss, job.loss.rows);
  const auto ask_for_label = [&] { marks = marks_for(job.loss, top_row() + threadIdx.x / 4); };
  if (job.y) Forward<T, Known, boxes>{job, buffers, panels, exchange}.run(ask_for_label);
  if (has_loss) take_loss(job, marks, buffers);
  if (job.dy) Backward<T, Known, boxes>{job, buffers, panels, exchange}.run();
}

using StackKernel = void (*)(Stack, StackMaps, GridSum<LossSums>);

// The kernel that knows this much, or null if it is not true of every block.
template <int boxes, typename F, bool may_drop = true>
StackKernel kernel_if(const Stack& job) {
  const bool holds = std::all_of(job.layers, job.layers + job.count, [](const StackLayer& layer) {
    return !layer.expand || !layer.down ||
           (layer.hidden.activation.is<F>() && (may_drop || layer.hidden.dropout.key == nullptr));
  });
  return holds ? through_stack<BFloat16, KnownLayer<F, may_drop>, boxes> : nullptr;
}

// The compiler must know `boxes`: with a count that comes at run time, the widest stacks are a few percent slower.
template <int boxes>
StackKernel kernel_for(const Stack& job) {
  if (job.type == DType::f16) return through_stack<Half, void, boxes>;
  for (const auto known : {kernel_if<boxes, GeluTanh, false>, kernel_if<boxes, Silu, false>, kernel_if<boxes, GeluTanh>,
                           kernel_if<boxes, Silu>, kernel_if<boxes, Relu>, kernel_if<boxes, Gelu>,
                           kernel_if<boxes, Sigmoid>, kernel_if<boxes, Identity>}) {
    if (const StackKernel kernel = known(job)) return kernel;
  }
  return through_stack<BFloat16, void, boxes>;
}

template <typename Job>
bool launch_stack(const Job& job) {
  StackMaps maps{};
  for (int i = 0; i < job.count; ++i) {
    maps.expand[i] = map_of<WeightBox>(job.layers[i].expand);
    maps.down[i] = map_of<WeightBox>(job.layers[i].down);
  }
  const dim3 grid(divide_up(job.rows, stack_rows) * cluster_blocks);
  const Block block(stack_threads, sizeof(StackBuffers) + alignof(StackBuffers));
  const auto choose = job.width <= 64 ? kernel_for<1> : job.width <= 128 ? kernel_for<2> : kernel_for<most_boxes>;
  launch(choose(job), grid, block.overlapping().in_clusters_of(cluster_blocks), job, maps, GridSum<LossSums>(grid));
  return true;
}

std::vector<Launcher> launchers() {
  return {launch_stack<StackJob>, launch_stack<StackBackwardJob>, launch_stack<StackStepJob>, launch_small_gradients};
}

}  // namespace

bool stack_fits(const LayerShape& shape) {
  const bool has_room = card().shared_bytes >= int(sizeof(StackBuffers) + alignof(StackBuffers));
  return card().runs_sm_90a() && has_room && is_tensor_type(shape.type);
}

#else  // Other cards keep day 15.

static std::vector<Launcher> launchers() { return {}; }
bool stack_fits(const LayerShape&) { return false; }

#endif

static const Day day(20, "a whole stack in one kernel",
                     {{"cluster", "a cluster of blocks carries its rows through every layer", launchers()},
                      {"head", "for a larger model, only the last norm and Linear, with the loss", {launch_head}}});

}  // namespace dl::gpu

// Exercise. The other seven blocks skip the loss, and are at once on their way back. What stops them from running ahead
// of the first?
