// Softmax and the losses.
#include <numeric>

#include "cpu/loops.hpp"

namespace dl::cpu {
namespace {

// exp(x - largest) cannot overflow, and the softmax is that over its sum. Fills in the probabilities.
template <typename C>
struct RowSoftmax {
  Largest<C> largest;
  C log_total;

  RowSoftmax(const C* x, int64_t cols, C* probability) {
    for (int64_t i = 0; i < cols; ++i) largest = largest + Largest<C>::of(x[i], i);
    each(cols, [&](int64_t i) { probability[i] = std::exp(x[i] - largest.value); });
    const C total = sum_of<C>(cols, [&](int64_t i) { return probability[i]; });
    each(cols, [&](int64_t i) { probability[i] /= total; });
    log_total = std::log(total);
  }
  C log_probability(C x) const { return x - largest.value - log_total; }
};

template <typename C>
void softmax_row(bool log, int64_t cols, const C* x, const C* dy, C* out) {
  const RowSoftmax<C> row(x, cols, out);
  if (dy == nullptr) {
    if (log) each(cols, [&](int64_t i) { out[i] = row.log_probability(x[i]); });
  } else if (log) {
    const C pull = sum_of<C>(cols, [&](int64_t i) { return dy[i]; });
    each(cols, [&](int64_t i) { out[i] = dy[i] - out[i] * pull; });
  } else {
    const C pull = sum_of<C>(cols, [&](int64_t i) { return dy[i] * out[i]; });
    each(cols, [&](int64_t i) { out[i] *= dy[i] - pull; });
  }
}

bool softmax(const SoftmaxJob& job) {
  with_compute_type(job.x.type, [&]<typename C>(C) {
    for_each_run(job.rows, rows_per_piece(job.cols), [&](int64_t first, int64_t rows) {
      const Input<C> x(job.x, first * job.cols, rows * job.cols), dy(job.dy, first * job.cols, rows * job.cols);
      const Output<C> out(job.out, first * job.cols, rows * job.cols);
      for (int64_t at = 0; at < rows * job.cols; at += job.cols) {
        softmax_row<C>(job.log, job.cols, &x[at], job.dy ? &dy[at] : nullptr, &out[at]);
      }
    });
  });
  return true;
}

template <typename C>
LossSums cross_entropy_row(const CrossEntropyJob& job, int64_t r, C* probability) {
  const Input<C> x(job.logits, r * job.classes, job.classes);
  const Output<C> slope(job.slope, r * job.classes, job.classes);
  const RowSoftmax<C> row(x.data(), job.classes, probability);
  const int32_t label = job.labels[r];
  C loss = 0;
  for (int64_t i = 0; i < job.classes; ++i) {
    const C wanted = Wanted<C>(C(job.smoothing), job.classes).of(i == label);
    loss -= fade(row.log_probability(x[i]), wanted);
    if (job.slope) slope[i] = (probability[i] - wanted) / C(job.rows);
  }
  if (label < 0 || label >= job.classes) return {.loss = NAN, .bad_row = r};
  return {.loss = loss, .correct = row.largest.index == label ? 1.0 : 0.0};
}

// Adds up what sum_run(first, count) gives for each run.
LossSums sum_runs(int64_t items, int64_t step, const std::function<LossSums(int64_t, int64_t)>& sum_run) {
  std::vector<LossSums> parts(divide_up(items, step));
  for_each_run(items, step, [&](int64_t first, int64_t count) { parts[first / step] = sum_run(first, count); });
  return std::accumulate(parts.begin(), parts.end(), LossSums{});
}

bool cross_entropy(const CrossEntropyJob& job) {
  with_compute_type(job.logits.type, [&]<typename C>(C) {
    const LossSums sums = sum_runs(job.rows, rows_per_piece(4 * job.classes), [&](int64_t first, int64_t rows) {
      std::vector<C> probability(job.classes);
      LossSums part;
      for (int64_t r = first; r < first + rows; ++r) part = part + cross_entropy_row(job, r, probability.data());
      return part;
    });
    note_bad_label(sums, job.labels, job.classes, job.outputs.faults);
    finish_loss<C>(sums, job.rows, job.outputs);
  });
  return true;
}

bool point_loss(const PointLossJob& job) {
  with_compute_type(job.prediction.type, [&]<typename C>(C) {
    const LossSums sums = sum_runs(job.count, piece, [&](int64_t first, int64_t count) {
      const Input<C> p(job.prediction, first, count), t(job.target, first, count);
      const Output<C> slope(job.slope, first, count);
      LossSums part;
      job.loss.visit([&](auto f) {
        part.loss = sum_of<C>(count, [&](int64_t i) { return f.value(p[i], t[i]); });
        if (job.slope) each(count, [&](int64_t i) { slope[i] = f.derivative(p[i], t[i]) / C(job.count); });
      });
      return part;
    });
    finish_loss<C>(sums, job.count, job.outputs);
  });
  return true;
}

const Loops loss_loops{softmax, cross_entropy, point_loss};

}  // namespace
}  // namespace dl::cpu
