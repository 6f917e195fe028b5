// Sums and maxima along an axis.
#include <algorithm>

#include "cpu/loops.hpp"

namespace dl::cpu {
namespace {

// Merges `rows` rows of x, the first of which is number `first` along the axis, into one state for each column.
template <typename State, typename C>
void merge_rows(const C* x, int64_t first, int64_t rows, int64_t cols, State* states) {
  if constexpr (std::is_same_v<State, Total<C>>) {
    if (cols == 1) return static_cast<void>(states->value += sum_of<C>(rows, [&](int64_t i) { return x[i]; }));
  }
  for (int64_t row = 0; row < rows; ++row) {
    each(cols, [&](int64_t col) { states[col] = states[col] + State::of(x[row * cols + col], first + row); });
  }
}

// A long axis is cut into parts, for the threads to share and so that no running sum grows far past its terms.
template <typename State>
void reduce_with(const ReduceJob& job) {
  using C = decltype(State::value);
  const int64_t part_rows = std::max<int64_t>(64, piece / job.inner);
  const int64_t parts = std::max<int64_t>(1, divide_up(job.length, part_rows));
  std::vector<State> states(job.outer * parts * job.inner);
  for_each_run(job.outer * parts, rows_per_piece(job.length * job.inner + 1), [&](int64_t begin, int64_t count) {
    for (int64_t i = begin; i < begin + count; ++i) {
      const int64_t first = i % parts * part_rows, rows = std::min(part_rows, job.length - first);
      const Input<C> x(job.x, (i / parts * job.length + first) * job.inner, rows * job.inner);
      merge_rows(x.data(), first, rows, job.inner, &states[i * job.inner]);
    }
  });
  for_each_row_piece(job.outer, job.inner, [&](int64_t outer, int64_t col, int64_t count) {
    State* all = &states[outer * parts * job.inner + col];
    for (int64_t gap = 1; gap < parts; gap *= 2) {  // in pairs, then pairs of pairs
      for (int64_t part = 0; part + gap < parts; part += 2 * gap) {
        State* into = all + part * job.inner;
        each(count, [&](int64_t i) { into[i] = into[i] + into[gap * job.inner + i]; });
      }
    }
    const Buffer out = job.out + (outer * job.inner + col);
    for (int64_t i = 0; i < count; ++i) out.store(i, all[i].result(job.kind) / job.divisor);
  });
}

bool reduce(const ReduceJob& job) {
  with_reduction(job.kind, job.x.type, [&]<typename State>(State) { reduce_with<State>(job); });
  return true;
}

const Loops reduce_loops{reduce};

}  // namespace
}  // namespace dl::cpu
