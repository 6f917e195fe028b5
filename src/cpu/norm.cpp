// RMSNorm and LayerNorm.
#include "cpu/loops.hpp"

namespace dl::cpu {
namespace {

template <typename C>
RowNorm<C> measure(const C* x, NormShape shape) {
  const C mean = shape.centered ? sum_of<C>(shape.cols, [&](int64_t i) { return x[i]; }) / C(shape.cols) : 0;
  const C squares = sum_of<C>(shape.cols, [&](int64_t i) { return (x[i] - mean) * (x[i] - mean); });
  return {mean, inverse_rms_of(squares, shape.cols, C(shape.eps))};
}

void norm_forward(const NormForwardJob& job) {
  const int64_t cols = job.shape.cols;
  with_compute_type(job.x.type, [&]<typename C>(C) {
    const Input<C> gain(job.gain, 0, cols), bias(job.bias, 0, cols);
    for_each_run(job.shape.rows, rows_per_piece(cols), [&](int64_t first, int64_t rows) {
      const Input<C> x(job.x, first * cols, rows * cols);
      const Output<C> y(job.y, first * cols, rows * cols);
      for (int64_t at = 0; at < rows * cols; at += cols) {
        const RowNorm<C> norm = measure(&x[at], job.shape);
        each(cols, [&](int64_t i) { y[at + i] = norm.normed(x[at + i]) * gain[i]; });
        if (job.bias) each(cols, [&](int64_t i) { y[at + i] += bias[i]; });
      }
    });
  });
}

template <typename C>
void backward_rows(const NormBackwardJob& job, int64_t first_row, int64_t rows, const C* gain, C* dgain) {
  const int64_t cols = job.shape.cols, first = first_row * cols, count = rows * cols;
  const Input<C> xs(job.x, first, count), dys(job.dy, first, count), addend(job.addend, first, count);
  const Output<C> dx(job.dx, first, count);
  for (int64_t at = 0; at < count; at += cols) {
    const C *x = &xs[at], *dy = &dys[at];
    const RowNorm<C> norm = measure(x, job.shape);
    const C along = sum_of<C>(cols, [&](int64_t i) { return dy[i] * gain[i] * norm.normed(x[i]); }) / C(cols);
    const C level = job.shape.centered ? sum_of<C>(cols, [&](int64_t i) { return dy[i] * gain[i]; }) / C(cols) : 0;
    each(cols, [&](int64_t i) {
      dx[at + i] = norm.gradient(norm.normed(x[i]), dy[i] * gain[i], along, level);
      dgain[i] += dy[i] * norm.normed(x[i]);
    });
  }
  if (job.addend) each(count, [&](int64_t i) { dx[i] += addend[i]; });
}

void norm_backward(const NormBackwardJob& job) {
  const int64_t cols = job.shape.cols, step = std::max(std::min<int64_t>(32, job.shape.rows / 8), rows_per_piece(cols));
  with_compute_type(job.x.type, [&]<typename C>(C) {
    const Input<C> gain(job.gain, 0, cols);
    const int64_t runs = divide_up(job.shape.rows, step);
    std::vector<C> partial_sums(runs * cols);
    for_each_run(job.shape.rows, step, [&](int64_t first, int64_t rows) {
      C* dgain = &partial_sums[first / step * cols];
      for (int64_t done = 0, most = rows_per_piece(cols); done < rows; done += most) {
        backward_rows(job, first + done, std::min(most, rows - done), gain.data(), dgain);
      }
    });
    delegate(ReduceJob{Reduction::sum, 1, runs, cols, 1, {partial_sums.data(), dtype_of<C>()}, job.dgain});
  });
}

const Loops norm_loops{norm_forward, norm_backward};

}  // namespace
}  // namespace dl::cpu
