// Enough of CUDA for a plain C++ compiler to build the course's kernels. docs/simulator.md says how they then run.
#pragma once

#include "device/device.hpp"
#include "simulator/include/vector_types.h"
#include "simulator/threads.hpp"

// A build with CUDA holds the kernels twice, so this copy needs a namespace of its own.
#define gpu simulated_gpu

#define __global__
#define __device__
#define __constant__ const
#define __host__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static DL_VARIABLE_IN(shared, 16384)  // blocks run one at a time, but for those of a cluster
#define NOT_INLINED __attribute__((noinline))

namespace dl::gpu {

using namespace sim::cuda;
using sim::own_lane;

constexpr Device this_device = Device::simulated;

// Runs `kernel` for every thread of the grid: now, or at each replay if a capture is on. It copies the closure.
void submit(const sim::Kernel& kernel, const sim::Shape& shape);

template <typename Closure>
void submit(const void* code, const sim::Shape& shape, const Closure& closure) {
  submit({nullptr, code, [](const void* copy) { (*static_cast<const Closure*>(copy))(); }, &closure, sizeof closure},
         shape);
}

__attribute__((const)) void* block_shared_memory();

template <typename T>
T min(T a, T b) {
  return b < a ? b : a;
}
template <typename T>
T max(T a, T b) {
  return a < b ? b : a;
}

}  // namespace dl::gpu
