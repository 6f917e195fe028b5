// Day 18.4: the instructions that Hopper added, in PTX. They compile only for sm_90a.
// simulator/hopper.hpp has most of them as plain code.
#pragma once

#include "tile_products.cuh"

namespace dl::gpu {

// ---- What the instructions below work on

// A *box* is what one copy brings: numbers of 16 bits, in rows of 128 or 64 bytes. A column would lie in one or two
// banks, and conflict. Day 14 padded the rows; here they are swizzled (day 14b). A row is 8 or 4 pieces of 16
// bytes, and piece i is kept in place i ^ (row % 8) or i ^ (row / 2 % 4).
template <int height, int width>
struct alignas(16 * width) Box {
  static constexpr int rows = height, cols = width;
  uint16_t numbers[rows * cols];

  // What col is xored with comes to 8 (row % 8) for 64 columns, and to 8 (row / 2 % 4) for 32.
  __device__ uint16_t* at(int row, int col) { return numbers + row * cols + (col ^ row * cols / 64 * 8 % cols); }
};

// Shared memory as a struct that holds boxes, whose swizzle goes by their addresses. The launch must leave room for
// that. -address % n is the distance up to a multiple of n.
template <typename Buffers>
__device__ Buffers& aligned_shared_memory() {
  char* bytes = shared_memory<char>();
  return *reinterpret_cast<Buffers*>(bytes + -shared_address(bytes) % alignof(Buffers));
}

// Day 18.1's descriptor. It says, in units of 16 bytes, where an operand starts and two steps from one part of it to
// the next. `swizzle` is 1 for rows of 128 bytes, 2 for 64, and 0 for none. moved_on() gives the 64 bits, with the
// start moved on by so many units. Only an address's low 18 bits go in: they cover a block's shared memory.
//
//   bits   0-13    16-29        32-45         62-63
//   hold   start   first step   second step   swizzle
struct Operand {
  uint32_t low, high;

  __device__ Operand(const void* start, uint32_t first_step, uint32_t second_step, uint32_t swizzle)
      : low(shared_address(start) % (1 << 18) / 16 + (first_step << 16)), high(second_step | swizzle << 30) {}
  __device__ uint64_t moved_on(uint32_t by) const { return uint64_t{high} << 32 | (low + by); }
};

// For boxes, the second step is to the next 8 rows: 8 x cols x 2 bytes, or `cols` units. The first counts only if k
// runs down. Then a box's rows are values of k, and its columns are rows of a or columns of b. A wider operand is
// several boxes, and the first step leads from one to the next.
template <typename Box>
__device__ Operand operand_of(const Box* boxes, int boxes_to_next_columns) {
  return {boxes, uint32_t(boxes_to_next_columns * sizeof(Box) / 16), Box::cols, Box::cols == 64 ? 1U : 2U};
}

// For day 18d: in place of a 16-bit type, two numbers in fp8. They are e5m2 in an `a`, and e4m3 in a `b`.
struct Fp8Pairs {};

// The stages are used in a ring. Each time round it is one phase of their barriers.
template <int stage_count>
struct PipelineState {
  int stage = 0, phase = 0;
  __device__ void advance() {
    if (++stage < stage_count) return;
    stage = 0;
    ++phase;
  }
};

}  // namespace dl::gpu

#ifndef __CUDACC__
#include "simulator/hopper.hpp"
#else
#include <cudaTypedefs.h>

namespace dl::gpu {

// ---- Clusters: blocks that run at the same time, and can reach each other's shared memory.
//
// Block::in_clusters_of(n) makes each n neighbouring blocks a cluster, in which a block's number is blockIdx.x % n.

// __syncthreads() for a whole cluster. A thread that has ended counts as having arrived.
// It is for shared memory alone. Since CUDA 12.8 a fence can say so, and then nobody waits for global memory's writes.
__device__ inline void sync_cluster() {
#if CUDART_VERSION >= 12080
  asm volatile("fence.release.sync_restrict::shared::cta.cluster; barrier.cluster.arrive.relaxed;" ::: "memory");
#else
  asm volatile("barrier.cluster.arrive;" ::: "memory");
#endif
  asm volatile("barrier.cluster.wait;" ::: "memory");
}

// The address of a place's twin, in the shared memory of one of the cluster's blocks.
__device__ inline uint32_t address_in(const void* place, int block) {
  uint32_t twin = 0;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(twin) : "r"(shared_address(place)), "r"(block));
  return twin;
}

// The same as a pointer, for plain loads.
template <typename T>
__device__ T* in_block(T* place, int block) {
  return static_cast<T*>(__cluster_map_shared_rank(place, block));
}

// For day 20: wait_for_previous_kernel(), but without its let_next_kernel_start().
__device__ inline void wait_and_hold_next_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

// ---- A barrier in shared memory, at which arriving and waiting are separate acts.
//
// It is used again and again, in *phases* that count from 0. A phase ends when the set number of threads have arrived,
// and all bytes that were announced have been copied. Bytes may land before they are announced: the count then goes
// below 0, and the phase stays open, since the announcing thread has yet to arrive.
class Barrier {
 public:
  __device__ void set_up(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  __device__ void arrive() { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address()) : "memory"); }
  __device__ void arrive_and_announce(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }

  // At this barrier's twin in one of the cluster's blocks.
  __device__ void arrive_in(int block) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in(this, block)) : "memory");
  }

  // The barrier knows only whether its phase is odd or even. So a thread may wait only for the current phase or the
  // one before, and phase -1 is over from the start.
  __device__ void wait_for_phase(int phase) {
    for (int over = 0; over == 0;) {
      asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                   : "=r"(over)
                   : "r"(address()), "r"(phase & 1)
                   : "memory");
    }
  }

  __device__ uint32_t address() const { return shared_address(&state_); }

 private:
  uint64_t state_;
};

// For day 20: starts a store to a place's twin in a block. The twin of `landed` counts the bytes.
__device__ inline void send(void* place, const Words& words, int block, Barrier& landed) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(
                   address_in(place, block)),
               "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]), "r"(address_in(&landed, block))
               : "memory");
}
__device__ inline void send(void* place, float value, int block, Barrier& landed) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %1, [%2];" ::"r"(address_in(place, block)),
      "f"(value), "r"(address_in(&landed, block))
      : "memory");
}

// For day 20: the reverse of load_fragment<true>().
__device__ __forceinline__ void store_transposed(void* row, const Fragment& f) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
               "r"(f.words[0]), "r"(f.words[1]), "r"(f.words[2]), "r"(f.words[3])
               : "memory");
}

// ---- TMA

// A *tensor map* describes a matrix, and the size of its boxes, to TMA. The function that encodes one is in CUDA's
// driver, and is looked up so that the program need not link to that. check() throws if a CUDA call failed. A
// `stride` of 0 means `cols`, and `box_rows` may give the boxes another height.
template <typename Box>
CUtensorMap tensor_map_of(Buffer matrix, uint64_t rows, uint64_t cols, uint64_t stride = 0,
                          cuuint32_t box_rows = Box::rows) {
  static void* encode = nullptr;
  if (encode == nullptr) {
#if CUDART_VERSION >= 12050
    check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &encode, 12000, cudaEnableDefault), "starting");
#else
    check(cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &encode, cudaEnableDefault), "starting");
#endif
    if (encode == nullptr) fail("the driver lacks cuTensorMapEncodeTiled");
  }
  const cuuint64_t sizes[] = {cols, rows}, row_bytes = 2 * std::max(cols, stride);
  const cuuint32_t box[] = {Box::cols, box_rows}, steps[] = {1, 1};
  const auto swizzle = Box::cols == 64 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B;
  CUtensorMap map;
  const CUresult status = reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(encode)(
      &map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 2, matrix.data, sizes, &row_bytes, box, steps,
      CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) fail("CUDA cannot map a matrix of ", rows, " x ", cols, ": error ", int(status));
  return map;
}

// Starts copying the box with this corner, with zeros for what lies outside the matrix. `landed` counts the bytes.
// With more `blocks` than one, the box goes to the same place in each block of the cluster, and each counts it. That is
// a *multicast*; its last operand, of 16 bits ("h"), has a bit for each block.
template <int blocks, typename Box>
__device__ void tma_load(Box& to, const CUtensorMap& map, int row, int col, Barrier& landed) {
  if constexpr (blocks == 1) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(
            shared_address(&to)),
        "l"(&map), "r"(col), "r"(row), "r"(landed.address())
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
        "[%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(&to)),
        "l"(&map), "r"(col), "r"(row), "r"(landed.address()), "h"(uint16_t{(1 << blocks) - 1})
        : "memory");
  }
}

// The way back, as far as the matrix goes.
template <typename Box>
__device__ void tma_store(const CUtensorMap& map, int row, int col, const Box& from) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&map), "r"(col),
               "r"(row), "r"(shared_address(&from))
               : "memory");
}

// Until the boxes that this thread has sent may be written over.
__device__ inline void wait_for_tma_stores() {
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
}

}  // namespace dl::gpu

#include "wgmma_ptx.cuh"

#endif

namespace dl::gpu {

// The tensor map of a Matrix. An empty one is never copied from, and needs none.
template <typename Box>
CUtensorMap map_of(const Matrix& m, int box_rows = Box::rows) {
  return m ? tensor_map_of<Box>({m.data, m.type}, m.rows, m.cols, m.stride, box_rows) : CUtensorMap{};
}

}  // namespace dl::gpu
