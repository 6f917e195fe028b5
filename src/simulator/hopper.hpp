// The instructions of kernels/common/hopper_ptx.cuh and wgmma_ptx.cuh, as plain code. Copies and products are done as
// soon as they start.
#pragma once

#include "simulator/cuda.hpp"
#include "simulator/matrices.hpp"

#define __maxnreg__(registers)

namespace dl::gpu {

using sim::sync_cluster, sim::sync_team;

// The twin, in another block of the cluster, of a place in shared memory.
template <typename T>
T* in_block(T* place, int block) {
  return reinterpret_cast<T*>(sim::shared_slots + block * sim::shared_slot + sim::shared_slot / 2 +
                              shared_address(place));
}

class Barrier {
 public:
  void set_up(int arrivals) { state_.set_up(arrivals); }
  void arrive() { state_.count(1, 0); }
  void arrive_and_announce(int bytes) { state_.count(1, bytes); }
  void arrive_in(int block) { in_block(this, block)->arrive(); }
  void count_in(size_t bytes) { state_.count(0, -static_cast<int>(bytes)); }
  DL_INLINE void wait_for_phase(int phase) { state_.wait_for_phase(phase); }

 private:
  sim::MemoryBarrier state_;
};

template <typename Value>
DL_INLINE void send(void* place, const Value& value, int block, Barrier& landed) {
  sim::copy_uncounted(in_block(place, block), &value, sizeof value);
  in_block(&landed, block)->count_in(sizeof value);
}

struct CUtensorMap {
  const uint16_t* data;
  int64_t rows, cols, stride, box_rows;
};

template <typename Box>
CUtensorMap tensor_map_of(Buffer matrix, int64_t rows, int64_t cols, int64_t stride = 0, int box_rows = Box::rows) {
  if (!is_aligned(matrix.data, 16) || max(cols, stride) % 8 != 0) fail("the TMA needs rows that start on 16 bytes");
  return {matrix.as<uint16_t>(), rows, cols, max(cols, stride), box_rows};
}

inline void wait_and_hold_next_kernel() {}

template <int blocks, typename Box>
DL_INLINE void tma_load(Box& to, const CUtensorMap& map, int row, int col, Barrier& landed) {
  const uint16_t zeros[8] = {};
  for (int block = 0; block < blocks; ++block) {
    Box& box = blocks == 1 ? to : *in_block(&to, block);
    for (int r = 0; r < map.box_rows; ++r) {
      for (int c = 0; c < Box::cols; c += 8) {
        const bool there = row + r < map.rows && col + c < map.cols;
        sim::copy_uncounted(box.at(r, c), there ? map.data + (row + r) * map.stride + col + c : zeros, 16);
      }
    }
    (blocks == 1 ? &landed : in_block(&landed, block))->count_in(map.box_rows * Box::cols * 2);
  }
}

template <typename T, K a_direction, K b_direction, int cols>
DL_INLINE void start_step(Accumulator<16, cols>& acc, uint64_t a, uint64_t b, bool adds) {
  sim::multiply_in_shared(&acc.of[0][0][0], cols, {a, a_direction == K::across}, {b, b_direction == K::across}, adds,
                          std::is_same_v<T, Fp8Pairs> ? DType::e4m3
                          : std::is_same_v<T, Half>   ? DType::f16
                                                      : DType::bf16);
}

template <typename T, K b_direction, int cols>
DL_INLINE void start_step(Accumulator<16, cols>& acc, const Fragment& a, uint64_t b, bool adds) {
  sim::multiply_in_shared(&acc.of[0][0][0], cols, {.words = a.words}, {b, b_direction == K::across}, adds,
                          dtype_of<T>());
}

inline void begin_products() {}
inline void end_products() {}
template <int pending = 0>
void wait_for_products() {
  __syncwarp();  // all lanes of a real warp finish together
}
template <int cols>
void collect(Accumulator<16, cols>&) {}
inline void publish_writes() {}
template <int registers>
void shrink_to() {}
template <int registers>
void grow_to() {}
inline int own_warp() { return static_cast<int>(threadIdx.x / 32); }
inline bool is_elected() { return threadIdx.x % 32 == 0; }
inline int own_warpgroup() { return static_cast<int>(threadIdx.x / 128); }

DL_INLINE void store_transposed(void* row, const Fragment& fragment) {
  sim::store_matrices_transposed(row, fragment.words);
}

}  // namespace dl::gpu
