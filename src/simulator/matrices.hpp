// The instructions with which a whole warp moves and multiplies small matrices of 16-bit numbers.
#pragma once

#include "math/dtype.hpp"

#include <cstdint>

namespace dl::sim {

void load_matrices(uint32_t (&words)[4], const void* row, bool transposed);
void store_matrices_transposed(void* row, const uint32_t (&words)[4]);
void multiply_matrices(float (&acc)[4], const uint32_t (&a)[4], uint32_t b_low, uint32_t b_high, bool is_half);

// A warp's 16 rows of a wgmma. An operand is its 64 bits, and whether k runs along the rows of its boxes.
struct SharedOperand {
  uint64_t bits;
  bool k_runs_across;
  const uint32_t* words = nullptr;  // instead, this lane's fragment of an `a` that is in registers
};
void multiply_in_shared(float* acc, int cols, SharedOperand a, SharedOperand b, bool adds, DType type);

}  // namespace dl::sim
