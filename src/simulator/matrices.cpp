#include "simulator/matrices.hpp"

#include <algorithm>
#include <array>

#include "math/number.hpp"
#include "simulator/machine.hpp"

namespace dl::sim {
namespace {

// Lane 8 q + r gives row r of square q. Of each square, lane l holds row l / 4, and columns 2 (l % 4) and the next.
struct Move {
  uint16_t* row;
  uint16_t numbers[4][2];
};

template <bool transposed, bool stores>
void combine_moves(void* const* records) {
  const auto move = [&](int lane) -> Move& { return *static_cast<Move*>(records[lane]); };
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < 8; ++i) {
      const int square = i / 2, r = lane / 4, c = lane % 4 * 2 + i % 2;
      uint16_t &in_memory = transposed ? move(8 * square + c).row[r] : move(8 * square + r).row[c],
               &in_lane = move(lane).numbers[square][i % 2];
      stores ? in_memory = in_lane : in_lane = in_memory;
    }
  }
}

struct Product {
  float* acc;
  uint32_t words[6];  // four of a, and two of b
};

template <typename T>
void combine_products(void* const* records) {
  float a[16][16], b[8][16];
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < 12; ++i) {
      const int word = i / 2, k = lane % 4 * 2 + i % 2;
      const float number =
          float(same_bits<T>(uint16_t(static_cast<Product*>(records[lane])->words[word] >> i % 2 * 16)));
      (word < 4 ? a[lane / 4 + word % 2 * 8][k + word / 2 * 8] : b[lane / 4][k + word % 2 * 8]) = number;
    }
  }
  for (int lane = 0; lane < 32; ++lane) {
    float* acc = static_cast<Product*>(records[lane])->acc;
    for (int i = 0; i < 4; ++i) {
      float sum = acc[i];
      for (int k = 0; k < 16; ++k) sum += a[lane / 4 + i / 2 * 8][k] * b[lane % 4 * 2 + i % 2][k];
      acc[i] = sum;
    }
  }
}

// 32 bytes of k at one position of an operand, which must be in boxes with rows of 128 bytes.
template <typename T, int depth>
void read_operand(SharedOperand operand, int position, float (&numbers)[depth]) {
  const uint32_t start = operand.bits % (1 << 14) * 16, first_step = (operand.bits >> 16) % (1 << 14) * 16,
                 second_step = (operand.bits >> 32) % (1 << 14) * 16;
  const uintptr_t shared = own_dynamic_shared().start;
  for (int k = 0; k < 16; ++k) {
    const int line = operand.k_runs_across ? position : k, along = operand.k_runs_across ? k : position;
    const uint32_t at = start + line / 8 * second_step + line % 8 * 128 + along / 64 * first_step + along % 64 * 2;
    const uintptr_t address = shared + (at ^ at / 128 % 8 * 16);
    if (settings.check && along % 8 == 0)
      access_in_pieces({running.thread->waits_at}, address, 16, 0, Access::load, Manner::plain);
    for (int i = 0; i < depth / 16; ++i) numbers[k * depth / 16 + i] = float(reinterpret_cast<const T*>(address)[i]);
  }
}

struct SharedProduct {
  float* acc;
  int cols;
  SharedOperand a, b;
  bool adds;
};

// One row of an `a` that is in the registers of a warp's lanes.
template <typename T, int depth>
void read_fragments(void* const* records, int row, float (&numbers)[depth]) {
  constexpr int per_word = depth / 8;
  for (int k = 0; k < depth; ++k) {
    const uint32_t* words = static_cast<SharedProduct*>(records[row % 8 * 4 + k / per_word % 4])->a.words;
    numbers[k] = float(same_bits<std::array<T, per_word>>(words[k / (depth / 2) * 2 + row / 8])[k % per_word]);
  }
}

template <typename A, typename B = A, int depth = 32 / sizeof(A)>
void combine_shared_products(void* const* records) {
  const SharedProduct& product = *static_cast<SharedProduct*>(records[0]);
  float a[16][depth], column[depth];
  for (int row = 0; row < 16; ++row) {
    product.a.words != nullptr ? read_fragments<A>(records, row, a[row])
                               : read_operand<A>(product.a, thread_index.x % 128 / 32 * 16 + row, a[row]);
  }
  for (int col = 0; col < product.cols; ++col) {
    read_operand<B>(product.b, col, column);
    for (int row = 0; row < 16; ++row) {
      float& acc =
          static_cast<SharedProduct*>(records[row % 8 * 4 + col % 8 / 2])->acc[col / 8 * 4 + row / 8 * 2 + col % 2];
      float sum = product.adds ? acc : 0;
      for (int k = 0; k < depth; ++k) sum += a[row][k] * column[k];
      acc = sum;
    }
  }
}

template <Combine combine>
void with_whole_warp(void* const* records) {
  if (std::count(records, records + 32, nullptr) == 0) return combine(records);
  add_fault("divergent_shuffle", running.thread->waits_at, 0,
            "the matrix instruction at {here} needs all 32 lanes of a warp, and some have ended. Let all of them make "
            "the call.");
  stop_launch(Outcome::hung);
}

}  // namespace

void load_matrices(uint32_t (&words)[4], const void* row, bool transposed) {
  if (settings.check)
    access_in_pieces(DL_CALLER, reinterpret_cast<uintptr_t>(row), 16, 16, Access::load, Manner::plain);
  Move move{static_cast<uint16_t*>(const_cast<void*>(row))};
  meet_warp(DL_CALLER, ~0U, &move,
            transposed ? with_whole_warp<combine_moves<true, false>> : with_whole_warp<combine_moves<false, false>>);
  std::memcpy(words, move.numbers, sizeof words);
}

void store_matrices_transposed(void* row, const uint32_t (&words)[4]) {
  access_in_pieces(DL_CALLER, reinterpret_cast<uintptr_t>(row), 16, 16, Access::store, Manner::plain);
  Move move{static_cast<uint16_t*>(row)};
  std::memcpy(move.numbers, words, sizeof words);
  meet_warp(DL_CALLER, ~0U, &move, with_whole_warp<combine_moves<true, true>>);
}

void multiply_matrices(float (&acc)[4], const uint32_t (&a)[4], uint32_t b_low, uint32_t b_high, bool is_half) {
  Product product{acc, {a[0], a[1], a[2], a[3], b_low, b_high}};
  meet_warp(DL_CALLER, ~0U, &product,
            is_half ? with_whole_warp<combine_products<Half>> : with_whole_warp<combine_products<BFloat16>>);
}

void multiply_in_shared(float* acc, int cols, SharedOperand a, SharedOperand b, bool adds, DType type) {
  SharedProduct product{acc, cols, a, b, adds};
  meet_warp(DL_CALLER, ~0U, &product,
            type == DType::f16    ? with_whole_warp<combine_shared_products<Half>>
            : type == DType::bf16 ? with_whole_warp<combine_shared_products<BFloat16>>
                                  : with_whole_warp<combine_shared_products<Fp8E5M2, Fp8E4M3>>);
}

}  // namespace dl::sim
