// The tuning behind reduce.cpp: how a long axis is dealt out among the threads, in loops that vectorise.
#pragma once

#include "cpu/loops.hpp"

namespace dl::cpu {

// Adds `count` neighbours, the first of which is number `first` along the axis.
template <typename State, typename C>
void add_line(State& state, const C* x, int64_t first, int64_t count) {
  const bool adds = std::is_same_v<State, Total<C>>;
  const C value = adds ? sum_of<C>(count, [=](int64_t i) { return x[i]; }) : largest_of(x, count);
  if (std::is_same_v<State, Largest<C>>)
    first += std::find_if(x, x + count, [=](C v) { return v == value || v != v; }) - x;
  state.add(value, first);
}

// A long axis is cut into parts, so that all threads have work and no running sum grows far past its terms.
// Part i is number i % count of the outer index i / count.
struct Parts {
  const ReduceJob& job;
  int64_t most_rows = std::max<int64_t>(64, piece / job.inner);
  int64_t count = std::max<int64_t>(1, divide_up(job.length, most_rows));

  int64_t first_row(int64_t i) const { return i % count * most_rows; }
  int64_t rows(int64_t i) const { return std::min(most_rows, job.length - first_row(i)); }
  int64_t start(int64_t i) const { return (i / count * job.length + first_row(i)) * job.inner; }
  int64_t first_state(int64_t i) const { return (i % count * job.outer + i / count) * job.inner; }
};

template <typename State, typename T>
void add_row(State* states, const T* x, int64_t cols, int64_t row) {
  each(cols, [&](int64_t col) { states[col].add(Compute<T>(x[col]), row); });
}

// A thread takes whole parts, or if their rows are long, some of the columns of one.
template <typename State, typename C = decltype(State::value)>
void fill_states(const ReduceJob& job, const Parts& parts, State* states) {
  const int64_t inner = job.inner;
  if (inner >= 512) {
    const int64_t pieces = divide_up(inner, piece), step = rows_per_piece(job.length * inner + 1);
    return for_each_run(job.outer * parts.count * pieces, step, [&](int64_t begin, int64_t count) {
      for (int64_t item = begin; item < begin + count; ++item) {
        const int64_t i = item / pieces, col = item % pieces * piece, cols = std::min(piece, inner - col);
        const int64_t start = parts.start(i) + col, first = parts.first_row(i), rows = parts.rows(i);
        State* into = states + parts.first_state(i) + col;
        for (int64_t row = 0; row < rows; ++row) {
          const int64_t at = start + row * inner;  // bf16 is widened by a shift, which costs less than a window
          job.x.type == DType::bf16 ? add_row(into, job.x.as<BFloat16>() + at, cols, first + row)
                                    : add_row(into, Input<C>(job.x, at, cols).data(), cols, first + row);
        }
      }
    });
  }
  for_each_run(job.outer * parts.count, rows_per_piece(job.length * inner + 1), [&](int64_t begin, int64_t count) {
    const Input<C> run(job.x, parts.start(begin), parts.start(begin + count) - parts.start(begin));
    const C* x = run.data();
    for (int64_t i = begin; i < begin + count; ++i) {
      const int64_t first = parts.first_row(i), rows = parts.rows(i);
      State* into = states + parts.first_state(i);
      if (inner == 1) add_line(*into, x, first, rows);
      for (int64_t row = 0; inner > 1 && row < rows; ++row) add_row(into, x + row * inner, inner, first + row);
      x += rows * inner;
    }
  });
}

}  // namespace dl::cpu
