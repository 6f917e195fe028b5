// Enough of CUDA for a plain C++ compiler to build the kernels. Each GPU thread becomes a fiber; see fibers.cpp.
#pragma once

#include <functional>

#include "device/device.hpp"

// A build with CUDA holds the kernels twice, so this copy needs a namespace of its own.
#define gpu simulated_gpu

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static  // blocks run one at a time
#define NOT_INLINED __attribute__((noinline))

namespace dl::gpu {

constexpr Device this_device = Device::simulated;

struct dim3 {
  unsigned x, y, z;
  dim3(int64_t x = 1, int64_t y = 1, int64_t z = 1) : x(x), y(y), z(z) {}
};
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

// Runs `thread` for every thread of the grid: now, or at each replay if a capture is on.
void submit(dim3 grid, dim3 block, size_t shared_bytes, std::function<void()> thread);
void run_grid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()>& thread);
void* block_shared_memory();

void __syncthreads();
void __syncwarp();
inline void __threadfence() {}

// Every lane of the warp hands in a value, and gets all 32.
int own_lane();
void* warp_mailboxes();
template <typename T>
const T* share_with_warp(const T& value) {
  static_assert(sizeof(T) <= 32);
  T* all = static_cast<T*>(warp_mailboxes());
  all[own_lane()] = value;
  __syncwarp();
  return all;
}

template <typename T>
T __shfl_sync(unsigned, T value, int lane) {
  return share_with_warp(value)[lane % 32];
}
template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int flip) {
  return __shfl_sync(mask, value, own_lane() ^ flip);
}
template <typename T>
T __shfl_down_sync(unsigned mask, T value, int by) {
  return __shfl_sync(mask, value, own_lane() + by < 32 ? own_lane() + by : own_lane());
}

inline unsigned atomicInc(unsigned* counter, unsigned last) {
  const unsigned before = *counter;
  *counter = before >= last ? 0 : before + 1;
  return before;
}

inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t shift) {
  return static_cast<uint32_t>((uint64_t{high} << 32 | low) >> shift % 32);
}

inline int __ffs(int bits) { return __builtin_ffs(bits); }

inline void atomicMax(int* to, int value) { *to = *to < value ? value : *to; }

// Each hexadecimal digit of `picks`, the lowest first, picks one of the eight bytes of `low` and `high`.
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  unsigned word = 0;
  for (int i = 0; i < 4; ++i) word |= (bytes >> 8 * (picks >> 4 * i & 7) & 0xff) << 8 * i;
  return word;
}

template <typename T>
T min(T a, T b) {
  return b < a ? b : a;
}
template <typename T>
T max(T a, T b) {
  return a < b ? b : a;
}

}  // namespace dl::gpu
