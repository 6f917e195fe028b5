// The losses, each beside its derivative, and what a device keeps about them between steps.
#pragma once

#include "math/activation.hpp"

namespace dl {

// Losses of one prediction p against one target t. The derivative is by p.
// clang-format off
struct SquaredError {
  static constexpr const char* name = "mse";
  template <typename C> HOST_DEVICE C value(C p, C t) const { return (p - t) * (p - t); }
  template <typename C> HOST_DEVICE C derivative(C p, C t) const { return 2 * (p - t); }
};

struct Huber {  // a parabola near the target and a straight line beyond, so that an outlier pulls no harder than delta
  static constexpr const char* name = "huber";
  double parameter = 1;  // delta
  template <typename C> HOST_DEVICE C value(C p, C t) const {
    const C slope = derivative(p, t);
    return slope * (p - t - slope / 2);
  }
  template <typename C> HOST_DEVICE C derivative(C p, C t) const {
    const C delta = C(parameter);
    return p - t > delta ? delta : p - t < -delta ? -delta : p - t;
  }
};

struct BinaryCrossEntropy {  // p is a logit: -t log(sigmoid(p)) - (1 - t) log(1 - sigmoid(p))
  static constexpr const char* name = "binary_cross_entropy";
  template <typename C> HOST_DEVICE C value(C p, C t) const {
    return fade(Softplus{}.value(-p), t) + fade(Softplus{}.value(p), 1 - t);
  }
  template <typename C> HOST_DEVICE C derivative(C p, C t) const {
    const Odds<C> s = odds(p);
    return (1 - t) * s.yes - t * s.no;
  }
};
// clang-format on

using PointLoss = OneOf<SquaredError, Huber, BinaryCrossEntropy>;

// The probability that cross-entropy wants for a class. Smoothing spreads that share of the whole over all classes.
template <typename C>
struct Wanted {
  C other, label;
  HOST_DEVICE Wanted(C smoothing, int64_t classes)
      : other(quick_divide(smoothing, C(classes))), label(other + 1 - smoothing) {}
  HOST_DEVICE C of(bool is_label) const { return is_label ? label : other; }
};

// What some rows add up to.
struct LossSums {
  static constexpr int64_t no_row = INT64_MAX;
  double loss = 0;
  double correct = 0;        // rows whose largest logit is their label's
  int64_t bad_row = no_row;  // the first row whose label is out of range
};

HOST_DEVICE LossSums operator+(LossSums a, LossSums b) {
  return {a.loss + b.loss, a.correct + b.correct, a.bad_row < b.bad_row ? a.bad_row : b.bad_row};
}

// A kernel cannot throw, so it leaves a note here for the optimizer and the host. All zeros means that all is well.
struct Faults {
  int64_t loss_not_finite;
  int64_t classes;  // not 0 when a label was out of range
  int64_t row, label;
};

// Totals over many batches.
struct Tally {
  double loss, correct, count;
};

// Where the result of a loss goes.
struct LossOutputs {
  void* mean;  // one number of the compute type
  Faults* faults;
  Tally* tally;  // optional
  bool training;
};

template <typename C>
HOST_DEVICE void finish_loss(LossSums sums, int64_t count, LossOutputs out) {
  const auto mean = static_cast<C>(sums.loss / static_cast<double>(count));
  *static_cast<C*>(out.mean) = mean;
  if (out.training && !std::isfinite(mean)) out.faults->loss_not_finite = 1;
  if (out.tally == nullptr) return;
  out.tally->loss += sums.loss;
  out.tally->correct += sums.correct;
  out.tally->count += static_cast<double>(count);
}

HOST_DEVICE void note_bad_label(LossSums sums, const int32_t* labels, int64_t classes, Faults* faults) {
  if (sums.bad_row == LossSums::no_row || faults->classes != 0) return;
  *faults = {faults->loss_not_finite, classes, sums.bad_row, labels[sums.bad_row]};
}

}  // namespace dl
