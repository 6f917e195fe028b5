// Softmax and the losses.
#include "cpu/loops.hpp"

namespace dl::cpu {
namespace {

// exp(x - largest) cannot overflow, and the softmax is that over its sum.
template <typename C>
struct RowSoftmax {
  C largest, log_total;
  C log_probability(C x) const { return x - largest - log_total; }
};

// Fills in the probabilities. All the rows share one loop of exp(), since a short row would not fill a vector.
template <typename C>
std::vector<RowSoftmax<C>> softmax_of_rows(const C* x, int64_t rows, int64_t cols, C* probability) {
  std::vector<RowSoftmax<C>> measured(rows);
  for (int64_t r = 0, at = 0; r < rows; ++r, at += cols) {
    const C largest = measured[r].largest = largest_of(x + at, cols);
    each(cols, [&](int64_t i) { probability[at + i] = x[at + i] - largest; });
  }
  each(rows * cols, [&](int64_t i) { probability[i] = exp_of_negative(probability[i]); });
  for (int64_t r = 0, at = 0; r < rows; ++r, at += cols) {
    const C total = sum_of<C>(cols, [&](int64_t i) { return probability[at + i]; });
    each(cols, [&](int64_t i) { probability[at + i] /= total; });
    measured[r].log_total = total;  // the rows share one loop of log() too
  }
  each(rows, [&](int64_t r) { measured[r].log_total = std::log(measured[r].log_total); });
  return measured;
}

// `out` holds the probabilities, and gets what the job asks for.
template <typename C>
void finish_row(RowSoftmax<C> row, bool log, int64_t cols, const C* x, const C* dy, C* out) {
  if (dy != nullptr) {
    const C pull = log ? sum_of<C>(cols, [&](int64_t i) { return dy[i]; })
                       : sum_of<C>(cols, [&](int64_t i) { return dy[i] * out[i]; });
    if (log) return each(cols, [&](int64_t i) { out[i] = softmax_gradient(true, out[i], dy[i], pull); });
    each(cols, [&](int64_t i) { out[i] = softmax_gradient(false, out[i], dy[i], pull); });
  } else if (log) {
    each(cols, [&](int64_t i) { out[i] = row.log_probability(x[i]); });
  }
}

void softmax(const SoftmaxJob& job) {
  with_compute_type(job.x.type, [&]<typename C>(C) {
    for_each_run(job.rows, rows_per_piece(job.cols), [&](int64_t first, int64_t rows) {
      const Input<C> x(job.x, first * job.cols, rows * job.cols), dy(job.dy, first * job.cols, rows * job.cols);
      const Output<C> out(job.out, first * job.cols, rows * job.cols);
      const auto measured = softmax_of_rows(x.data(), rows, job.cols, out.data());
      for (int64_t r = 0, at = 0; r < rows; ++r, at += job.cols) {
        finish_row<C>(measured[r], job.log, job.cols, &x[at], job.dy ? &dy[at] : nullptr, &out[at]);
      }
    });
  });
}

// Turns the probabilities of row r into its slope, if the job wants one.
template <typename C>
LossSums cross_entropy_row(const CrossEntropyJob& job, int64_t r, RowSoftmax<C> row, const C* x, C* p) {
  const int32_t label = job.labels[r];
  if (label < 0 || label >= job.classes) return {.loss = NAN, .bad_row = static_cast<uint32_t>(r)};
  const Wanted<C> wanted(C(job.smoothing), job.classes);
  C loss = -fade(row.log_probability(x[label]), wanted.label - wanted.other);
  if (wanted.other != 0)
    loss -= sum_of<C>(job.classes, [&](int64_t i) { return wanted.other * row.log_probability(x[i]); });
  if (job.slope) {
    const C of_label = p[label], rows = C(job.rows);
    each(job.classes, [&](int64_t i) { p[i] = (p[i] - wanted.other) / rows; });
    p[label] = (of_label - wanted.label) / rows;
  }
  const bool correct = x[label] == row.largest && std::find(x, x + label, row.largest) == x + label;
  return {.loss = loss, .correct = correct ? 1U : 0U};
}

void cross_entropy(const CrossEntropyJob& job) {
  with_compute_type(job.logits.type, [&]<typename C>(C) {
    const int64_t cols = job.classes;
    const auto sums = sum_of_runs<LossSums>(job.rows, rows_per_piece(4 * cols), [&](int64_t first, int64_t rows) {
      const Input<C> x(job.logits, first * cols, rows * cols);
      const Output<C> slope(job.slope, first * cols, rows * cols);
      std::vector<C> space(job.slope ? 0 : rows * cols);
      C* p = job.slope ? slope.data() : space.data();
      const auto measured = softmax_of_rows(x.data(), rows, cols, p);
      LossSums part;
      for (int64_t r = 0; r < rows; ++r)
        part = part + cross_entropy_row(job, first + r, measured[r], &x[r * cols], p + r * cols);
      return part;
    });
    note_bad_label(sums, job.labels, job.classes, job.outputs.faults);
    finish_loss<C>(sums, job.rows, job.outputs);
  });
}

void point_loss(const PointLossJob& job) {
  with_compute_type(job.prediction.type, [&]<typename C>(C) {
    const auto sums = sum_of_runs<LossSums>(job.count, piece, [&](int64_t first, int64_t count) {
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
}

const Loops loss_loops{softmax, cross_entropy, point_loss};

}  // namespace
}  // namespace dl::cpu
