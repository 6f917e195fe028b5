#include "cpu/loops.hpp"

#include <omp.h>

#include "cpu/narrowing.hpp"

namespace dl {

void set_threads(int count) { omp_set_num_threads(count); }
int threads() { return omp_get_max_threads(); }

namespace cpu {

void for_each_run(int64_t items, int64_t step, const std::function<void(int64_t, int64_t)>& body) {
  if (items <= step) return body(0, items);
#pragma omp parallel for schedule(static) if (items > 4 * step)  // waking the threads takes as long as a few runs
  for (int64_t first = 0; first < items; first += step) body(first, std::min(step, items - first));
}

void for_each_row_piece(int64_t rows, int64_t cols, const std::function<void(int64_t, int64_t, int64_t)>& body) {
  const int64_t pieces = divide_up(cols, piece);
  for_each_run(rows * pieces, rows_per_piece(cols), [&](int64_t first, int64_t count) {
    for (int64_t i = first; i < first + count; ++i) {
      const int64_t col = i % pieces * piece;
      body(i / pieces, col, std::min(piece, cols - col));
    }
  });
}

std::pmr::memory_resource& long_rows() {
  thread_local std::pmr::unsynchronized_pool_resource pool(
      {.max_blocks_per_chunk = 4, .largest_required_pool_block = 4 << 20});
  return pool;
}

void convert_run(Buffer from, Buffer to, int64_t count) {
  if (from.type != compute_type(from.type) && to.type != compute_type(to.type)) {  // by way of a float or a double
    return with_compute_type(from.type, [&]<typename C>(C) {
      convert_run({Input<C>(from, 0, count).data(), dtype_of<C>()}, to, count);
    });
  }
  const auto loop = []<typename From, typename To>(const From* __restrict in, To* __restrict out, int64_t n) {
    for (int64_t i = narrow_in_vectors(in, out, n); i < n; ++i) out[i] = convert<To>(in[i]);
  };
  const auto run = [&](int64_t first, int64_t n) {
    const bool widening = to.type == compute_type(to.type);
    with_compute_type(widening ? to.type : from.type, [&]<typename C>(C) {
      with_type(widening ? from.type : to.type, [&]<typename T>(T) {
        if (widening) return loop(from.as<T>() + first, to.as<C>() + first, n);
        loop(from.as<C>() + first, to.as<T>() + first, n);
      });
    });
  };
  for_each_run(count, 8 * piece, std::cref(run));  // a copy would be allocated, and this is called for every row
}

}  // namespace cpu
}  // namespace dl
