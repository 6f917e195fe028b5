// Day 2: activations and their derivatives.
//
// Matrix products alone can only make linear functions, however many are stacked. An *activation* bends each number
// between them.
//
// Formula. y = f(x), and dx = dy * f'(x). Take SiLU, f(x) = x s(x), with the sigmoid s(x) = 1 / (1 + exp(-x)):
//
//   s'(x) = exp(-x) / (1 + exp(-x))^2 = s (1 - s)
//   f'(x) = s + x s (1 - s)                            by the product rule
//
// Typed in like that it fails at the edges. In f32, s(20) rounds to 1, so 1 - s is 0 where it should be 2e-9; and
// f(-inf) is -inf * 0, which is NaN. math/activation.hpp has forms that hold everywhere. A function that a kernel
// calls must be marked __device__. These are marked HOST_DEVICE, which compiles them for the CPU as well, so the
// kernels here and the CPU's loops share them.
//
// Cost. Forward reads x and writes y. Backward reads x and dy and writes dx. It works out s again rather than keep it
// from forward: some 20 instructions are cheaper than 8 more bytes of traffic.
#include "gpu.cuh"

namespace dl::gpu {
namespace {

// ---- Version 1: SiLU on floats, a kernel for each direction.

__global__ void silu_forward(const float* x, float* y, int64_t count) {
  const int64_t i = thread_number();
  if (i < count) y[i] = Silu{}.value(x[i]);
}

__global__ void silu_backward(const float* x, const float* dy, float* dx, int64_t count) {
  const int64_t i = thread_number();
  if (i < count) dx[i] = dy[i] * Silu{}.derivative(x[i]);
}

bool launch_silu(const ActivationJob& job) {
  if (!job.function.is<Silu>() || job.x.type != DType::f32) return false;
  const dim3 grid = blocks_for(job.count);
  if (job.dy) {
    launch(silu_backward, grid, block_size, job.x.as<float>(), job.dy.as<float>(), job.out.as<float>(), job.count);
  } else {
    launch(silu_forward, grid, block_size, job.x.as<float>(), job.out.as<float>(), job.count);
  }
  return true;
}

// ---- Version 2: the function is an argument.
//
// visit() (math/one_of.hpp) is a switch with a case for each function in the list. So one kernel serves all the
// activations, and a second copy of it all the other functions of one number, such as log and sin.

template <typename C, typename Job>
__global__ void map(Job job) {
  const int64_t i = thread_number();
  if (i >= job.count) return;
  const C x = job.x.template load<C>(i);
  C result = 0;
  job.function.visit([&](auto f) { result = job.dy ? f.derivative(x) : f.value(x); });
  job.out.store(i, job.dy ? job.dy.template load<C>(i) * result : result);
}

template <typename Job>
bool launch_map(const Job& job) {
  with_compute_type(job.x.type, [&]<typename C>(C) { launch(map<C, Job>, blocks_for(job.count), block_size, job); });
  return true;
}

const Day day(
    2, "activations and their derivatives",
    {{"silu", "one function, a kernel each way", {launch_silu}},
     {"general", "any function and type, chosen at run time", {launch_map<ActivationJob>, launch_map<UnaryJob>}}});

// Exercises.
// 1. Write SiLU's backward with the textbook formula, and leave out its second term. Which index does ./lesson blame?
// 2. Add an activation of your own to training: docs/add_an_activation.md.

}  // namespace
}  // namespace dl::gpu
