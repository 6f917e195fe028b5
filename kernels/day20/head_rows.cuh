// Day 20e.1: the head of a model that is too large for the stack. A model's *head* is its last norm and Linear.
//
// Cost. With ten classes there is next to nothing to multiply. But as day 15c's two kernels, with day 6b's between
// them, the head waits for memory three times over, and most columns of its tiles are empty. Here a team of warps
// takes 16 rows forward, through the loss and back, as day 20c does for a whole stack.
//
// Formula. Forward is y = r (x * gain) weight^T + bias, where r is the row's 1 / rms. Backward is dn = dy weight, and
// then day 15b's NormGradient. Its `along` is the row's mean of dn * n. As on day 15c, that is the sum over the classes
// of dy * (y - bias), divided by the width.
//
// The weights stay in shared memory. No number of x is used by two warps, so x goes straight to registers. A warp takes
// a *strip* of 32 columns at a time. A lane loads 8 neighbours from each of its two rows, and takes those 16 bytes for
// its part of two fragments. They are not the columns that day 14a gives it. But a sum can be taken in any order, so
// long as the other operand has the same:
//
//   column of the strip   0 1 2 3 4 5 6 7   8 ... 15   16 ... 23   24 ... 31
//   lane % 4              0 0 0 0 0 0 0 0   1          2           3
//   word                  0 0 1 1 2 2 3 3   words 0 and 1 are for one mma, and 2 and 3 for the next
//
// A block has 8 such warps, and a ninth that adds up the loss. A team is 1 to 8 of them, which take turns at the
// strips. This file has the two products, and the next the loss and the kernel.
#pragma once

#include "day15/small_step.cuh"
#include "fused/stack_jobs.hpp"
#include "lane_values.cuh"

namespace dl::gpu {

constexpr int head_warps = 8, head_threads = 32 * head_warps + 32;

// All but the first two are for each of the block's rows.
struct HeadBuffers {
  float bias[widest_head];
  float of_warp[head_warps][16][widest_head + 1];  // its part of each row's products, and last of its sum of squares
  alignas(4) uint16_t dy[16 * head_warps][widest_head];
  float inverse_rms[16 * head_warps], along[16 * head_warps];
  Words scores[16 * head_warps];  // LossSums
};

// The 16 rows from `top` on. A lane's `quad` is lane / 4. In an `a` or in sums, it has rows quad and quad + 8, and in a
// `b`, column quad. In each strip of x it has the 8 columns from `own` on.
template <typename T>
struct HeadRows {
  const HeadJob& job;
  HeadBuffers& buffers;
  Tile<T> weight;  // with the gain as its last row
  int top, team;
  int warp = threadIdx.x / 32, member = warp & (team - 1), quad = threadIdx.x % 32 / 4, own = threadIdx.x % 4 * 8;

  __device__ Words gain_at(int col) const { return *reinterpret_cast<const Words*>(weight.at(job.weight.rows, col)); }
  __device__ Words weights_at(int row, int col) const {
    return row < job.weight.rows ? *reinterpret_cast<const Words*>(weight.at(row, col)) : Words{};
  }

  // Calls body(first column, x) for each of the warp's strips. The loads of several are in flight together.
  template <int at_once, typename Body>
  __device__ __forceinline__ void each_strip(Body body) const {
    const int step = 32 * team;
#pragma unroll 1
    for (int first = 32 * member; first < job.x.cols; first += at_once * step) {
      Vec<Words, 2> x[at_once];
#pragma unroll
      for (int i = 0; i < 2 * at_once; ++i)
        x[i / 2][i % 2] = eight_of<T>(job.x, top + quad + i % 2 * 8, first + i / 2 * step + own);
#pragma unroll
      for (int i = 0; i < at_once; ++i) {
        if (first + i * step < job.x.cols) body(first + i * step, x[i]);
      }
    }
  }

  // Leaves the warp's part of the sums in shared memory. The two `b`s are the weights of classes 0 to 7 and 8 to 15.
  __device__ __forceinline__ void multiply() const {
    Accumulator<16, widest_head> acc;
    RowFactors squares{};
    each_strip<4>([&](int strip, Vec<Words, 2> x) {
      const Words gain = gain_at(strip + own),
                  b[2] = {weights_at(quad, strip + own), weights_at(quad + 8, strip + own)};
      for (int i = 0; i < 2; ++i) squares[i] += sum_of_squares(floats_of<T>(x[i])), x[i] = product_of<T>(x[i], gain);
      for (int word = 0; word < 4; word += 2) {
        const Fragment a{x[0][word], x[1][word], x[0][word + 1], x[1][word + 1]};
        for (int i = 0; i < 2; ++i) multiply_add<T>(acc.of[0][i], a, b[i][word], b[i][word + 1]);
      }
    });
    for (int i = 0; i < 8; ++i) buffers.of_warp[warp][row_of_value(i)][col_of_value(i)] = acc.of[0][i / 4][i % 4];
    for (int i = 0; i < 2; ++i) {
      const float total = warp_sum(squares[i], 4);
      if (own == 0) buffers.of_warp[warp][quad + 8 * i][widest_head] = total;
    }
  }

  // dn for a strip, by four mmas with k along the classes. An mma gives a lane columns 2 (lane % 4) and the next. Those
  // of mma j are to be its word j, so the `b`s take the strip's columns in this order:
  //
  //   column of the `b`   0 1   2  3    4  5    6  7
  //   for mma 0           0 1   8  9   16 17   24 25
  //   for mma 1           2 3  10 11   18 19   26 27      and so on
  //
  // A lane needs that of classes 2 (lane % 4) and the next, and of the two that are 8 further on. It loads 8 columns of
  // each. Then day 17's __byte_perm() pairs up the low halves of two words, or the high ones.
  __device__ __forceinline__ void through_weight(const Fragment& dy, int strip, Vec<float, 8> (&dn)[2]) const {
    Words b[4];
    for (int i = 0; i < 4; ++i) b[i] = weights_at(col_of_value(i / 2 * 4 + i % 2), strip + quad / 2 * 8);
    const unsigned pick = quad % 2 == 0 ? 0x5410 : 0x7632;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      float sums[4] = {};
      multiply_add<T>(sums, dy, __byte_perm(b[0][j], b[1][j], pick), __byte_perm(b[2][j], b[3][j], pick));
      for (int i = 0; i < 4; ++i) dn[i / 2][2 * j + i % 2] = sums[i];
    }
  }

  // x comes from the cache this time.
  __device__ __forceinline__ void backward() const {
    const int first_row = 16 * per_team(warp, team);  // among the block's
    Fragment dy;
    for (int q = 0; q < 4; ++q)
      dy.words[q] =
          *reinterpret_cast<const uint32_t*>(&buffers.dy[first_row + row_of_value(2 * q)][col_of_value(2 * q)]);
    each_strip<2>([&](int strip, const Vec<Words, 2>& x) {
      const int col = strip + own;
      const Words gain = gain_at(col);
      Vec<float, 8> dn[2], dgain{};
      through_weight(dy, strip, dn);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int row = quad + 8 * half;
        Vec<float, 8> dx, normed;
        for (int i = 0; i < 8; ++i) {
          const NormGradient d({0, buffers.inverse_rms[first_row + row]}, buffers.along[first_row + row],
                               floats_of<T>(x[half])[i], floats_of<T>(gain)[i], dn[half][i]);
          dx[i] = d.dx, normed[i] = d.normed, dgain[i] += d.dgain;
        }
        if (top + row >= job.x.rows || col >= job.x.cols) continue;
        store_aligned(job.dx.row<T>(top + row) + col, dx);
        store_aligned(job.leftovers.normed.row<T>(top + row) + col, normed);
      }
      const float partial = sum_over_lanes(dgain);  // a lane gets sum number `quad`
      if (col < job.x.cols) job.leftovers.dgain_partials.row<float>(top / 16)[col + quad] = partial;
    });
  }
};

}  // namespace dl::gpu
