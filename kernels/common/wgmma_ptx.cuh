// Day 18.5: the rest of hopper_ptx.cuh, which includes this. A *warpgroup* is four warps, from a multiple of four on.
// All its threads must start products, wait for them and trade registers together. The other calls are for any warp.
#pragma once

#include "tile_products.cuh"

namespace dl::gpu {

struct Fp8Pairs;

// An asm statement must name each register, and only macros can shorten that. After a and b, wgmma takes whether to
// add (p), a sign for each operand (1, 1), and whether each that is in shared memory is transposed.
// clang-format off
#define ACC_4(j) "+f"(acc.of[0][j][0]), "+f"(acc.of[0][j][1]), "+f"(acc.of[0][j][2]), "+f"(acc.of[0][j][3])
#define ACC_16(j) ACC_4(j), ACC_4((j) + 1), ACC_4((j) + 2), ACC_4((j) + 3)
#define ACC_32(j) ACC_16(j), ACC_16((j) + 4)
#define NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define NAMES_32 NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES_48 NAMES_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define NAMES_64 NAMES_48 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define NAMES_96 NAMES_64 ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
                          ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define NAMES_128 NAMES_96 ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110" \
  ", %111, %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define WGMMA_IN(types, n, names, adds, operands, ...) \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, " adds ", 0; wgmma.mma_async.sync.aligned.m64n" #n types \
               " {" names "}, " operands "; }" : __VA_ARGS__ : INPUTS)
#define WGMMA(n, ...) \
  if constexpr (cols == n && std::is_same_v<T, Half>) WGMMA_IN("k16.f32.f16.f16", n, __VA_ARGS__); \
  else if constexpr (cols == n && std::is_same_v<T, BFloat16>) WGMMA_IN("k16.f32.bf16.bf16", n, __VA_ARGS__)

// Starts sums = a[64, 16] b[16, cols], or += if it `adds`. Each warp gets 16 rows of the sums, laid out as on day 14.
template <typename T, K a_direction, K b_direction, int cols>
__device__ __forceinline__ void start_step(Accumulator<16, cols>& acc, uint64_t a, uint64_t b, bool adds) {
  static_assert(cols == 32 || cols == 64 || cols == 96 || cols == 128 || cols == 192 || cols == 256);
#define INPUTS "r"(int{adds}), "l"(a), "l"(b), "n"(int{a_direction == K::down}), "n"(int{b_direction == K::down})
  WGMMA(32, NAMES_16, "%16", "%17, %18, p, 1, 1, %19, %20", ACC_16(0));
  WGMMA(64, NAMES_32, "%32", "%33, %34, p, 1, 1, %35, %36", ACC_32(0));
  WGMMA(96, NAMES_48, "%48", "%49, %50, p, 1, 1, %51, %52", ACC_32(0), ACC_16(8));
  WGMMA(128, NAMES_64, "%64", "%65, %66, p, 1, 1, %67, %68", ACC_32(0), ACC_32(8));
  WGMMA(192, NAMES_96, "%96", "%97, %98, p, 1, 1, %99, %100", ACC_32(0), ACC_32(8), ACC_32(16));
  WGMMA(256, NAMES_128, "%128", "%129, %130, p, 1, 1, %131, %132", ACC_32(0), ACC_32(8), ACC_32(16), ACC_32(24));
  if constexpr (std::is_same_v<T, Fp8Pairs>) {
    WGMMA_IN("k32.f32.e5m2.e4m3", 128, NAMES_64, "%64", "%65, %66, p, 1, 1", ACC_32(0), ACC_32(8));
  }
#undef INPUTS
}

// The same, with each warp's 16 rows of `a` in its registers.
template <typename T, K b_direction, int cols>
__device__ __forceinline__ void start_step(Accumulator<16, cols>& acc, const Fragment& a, uint64_t b, bool adds) {
  static_assert(cols == 32 || cols == 64 || cols == 96 || cols == 128 || cols == 192 || cols == 256);
#define INPUTS "r"(int{adds}), "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]), "l"(b), \
               "n"(int{b_direction == K::down})
  WGMMA(32, NAMES_16, "%16", "{%17, %18, %19, %20}, %21, p, 1, 1, %22", ACC_16(0));
  WGMMA(64, NAMES_32, "%32", "{%33, %34, %35, %36}, %37, p, 1, 1, %38", ACC_32(0));
  WGMMA(96, NAMES_48, "%48", "{%49, %50, %51, %52}, %53, p, 1, 1, %54", ACC_32(0), ACC_16(8));
  WGMMA(128, NAMES_64, "%64", "{%65, %66, %67, %68}, %69, p, 1, 1, %70", ACC_32(0), ACC_32(8));
  WGMMA(192, NAMES_96, "%96", "{%97, %98, %99, %100}, %101, p, 1, 1, %102", ACC_32(0), ACC_32(8), ACC_32(16));
  WGMMA(256, NAMES_128, "%128", "{%129, %130, %131, %132}, %133, p, 1, 1, %134", ACC_32(0), ACC_32(8), ACC_32(16),
        ACC_32(24));
#undef INPUTS
}
// clang-format on

// Products are started between these two, once their registers are ready. The second is like end_copy_group().
__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void end_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Until at most `pending` of the groups that this warpgroup has started are unfinished.
template <int pending = 0>
__device__ void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}

// The compiler does not know that sums go on changing until that wait. This, after it, stops the compiler from reading
// them any earlier. Before the products, it stops the compiler from setting them to zero any later.
template <int cols>
__device__ __forceinline__ void collect(Accumulator<16, cols>& acc) {
#pragma unroll
  for (int i = 0; i < cols / 2; ++i) asm volatile("" : "+f"(acc.of[0][i / 4][i % 4]));
}

// wgmma and TMA read shared memory by a path of their own. A thread that has written what they will read calls this,
// ahead of a barrier.
__device__ inline void publish_writes() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// The number of this thread's warpgroup. The shuffle shows the compiler that it is the same in every lane.
__device__ inline int own_warpgroup() { return __shfl_sync(0xffffffff, threadIdx.x / 128, 0); }
__device__ inline int own_warp() { return __shfl_sync(0xffffffff, threadIdx.x / 32, 0); }

// True in one lane of a whole warp. TMA's arguments go in registers that the warp shares, and this shows the compiler
// that no other lane wants them.
__device__ inline bool is_elected() {
  int elected = 0;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

// A *named barrier*: __syncthreads() for some of a block's warps. Each team that meets at one time needs a number of
// its own, 1 to 15.
__device__ inline void sync_team(int number, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

// A block's threads start with equal numbers of the SM's 65536 registers. One warpgroup can give some up for another to
// take. The numbers are multiples of 8.
template <int registers>
__device__ __forceinline__ void shrink_to() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(registers));
}
template <int registers>
__device__ __forceinline__ void grow_to() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(registers));
}

}  // namespace dl::gpu
