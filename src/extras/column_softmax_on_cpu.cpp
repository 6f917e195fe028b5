// A softmax down the columns, which spares the op a transpose there and back. These are the steps that cpu/loss.cpp
// takes along a row, but a vector holds the same step of neighbouring columns.
#include "cpu/loops.hpp"

namespace dl::cpu {
namespace {

// For the `n` columns that start at element `first`. Their rows are laid side by side in `strip`.
template <typename C>
void softmax_of_columns(const ColumnSoftmaxJob& job, int64_t first, int64_t n) {
  const std::unique_ptr<C[]> strip(new C[job.cols * n]);
  std::vector<C> largest(n, -INFINITY), scale(n), pull(n);
  std::vector<double> total(n), pull_total(n);  // in floats, the running sum of a long column would lose digits
  const auto each_row = [&](auto body) {
    for (int64_t row = 0; row < job.cols; ++row) body(first + row * job.inner, &strip[row * n]);
  };
  each_row([&](int64_t at, C* x) {
    convert_run(job.x + at, {x, dtype_of<C>()}, n);
    each(n, [&](int64_t i) { largest[i] = math::Maximum{}.value(largest[i], x[i]); });
  });
  each_row([&](int64_t at, C* e) {
    each(n, [e, top = largest.data()](int64_t i) { e[i] = exp_of_negative(e[i] - top[i]); });
    each(n, [&](int64_t i) { total[i] += e[i]; });
    const Input<C> dy(job.dy, at, n);
    if (job.dy && job.log) each(n, [&](int64_t i) { pull_total[i] += dy[i]; });
    if (job.dy && !job.log) each(n, [&](int64_t i) { pull_total[i] += dy[i] * e[i]; });
  });
  if (job.log && !job.dy) {
    each(n, [&](int64_t i) { total[i] = std::log(total[i]); });
    return each_row([&](int64_t at, C*) {
      const Input<C> x(job.x, at, n);
      const Output<C> out(job.out, at, n);
      each(n, [&](int64_t i) { out[i] = x[i] - largest[i] - C(total[i]); });
    });
  }
  each(n, [&](int64_t i) { scale[i] = C(1 / total[i]); });
  each(n, [&](int64_t i) { pull[i] = C(job.log ? pull_total[i] : pull_total[i] / total[i]); });
  each_row([&](int64_t at, C* p) {
    const Input<C> dy(job.dy, at, n);
    each(n, [&](int64_t i) { p[i] *= scale[i]; });
    if (job.dy && job.log) each(n, [&](int64_t i) { p[i] = softmax_gradient(true, p[i], dy[i], pull[i]); });
    if (job.dy && !job.log) each(n, [&](int64_t i) { p[i] = softmax_gradient(false, p[i], dy[i], pull[i]); });
    convert_run({p, dtype_of<C>()}, job.out + at, n);
  });
}

void column_softmax(const ColumnSoftmaxJob& job) {
  constexpr int64_t width = 512;  // long enough for the vectors, and short enough for the cache
  const int64_t strips = divide_up(job.inner, width);
  for_each_run(job.rows * strips, rows_per_piece(job.cols * width), [&](int64_t begin, int64_t count) {
    for (int64_t i = begin; i < begin + count; ++i) {
      const int64_t col = i % strips * width, first = i / strips * job.cols * job.inner + col;
      with_compute_type(job.x.type,
                        [&]<typename C>(C) { softmax_of_columns<C>(job, first, std::min(width, job.inner - col)); });
    }
  });
}

const Loops column_softmax_loops{column_softmax};

}  // namespace
}  // namespace dl::cpu
