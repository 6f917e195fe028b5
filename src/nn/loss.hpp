// Losses. Each gives the mean over its rows, or over its elements, as one number of the compute type.
#pragma once

#include "device/jobs.hpp"
#include "tensor/tensor.hpp"

namespace dl {

// Adds up losses on the device, so that a training loop need not stop to read each one.
class LossMeter {
 public:
  explicit LossMeter(Device device) : totals_(Tensor::zeros({3}, DType::f64, device)) {}

  struct Reading {
    double loss, accuracy;  // means; only cross-entropy has an accuracy
    int64_t count;
  };
  Reading read() const;  // waits for the device
  void reset();
  const Tensor& state() const { return totals_; }

 private:
  Tensor totals_;  // a Tally
};

struct CrossEntropyOptions {
  double label_smoothing = 0;
  const LossMeter* meter = nullptr;
  Tensor class_weights = {};  // [classes]. A row counts as much as its label's weight, in the sum and in the divisor.
};

// Logits are [..., classes], and labels are [...] integers. A label out of range throws an InputError that names the
// row: at once on a CPU, and on a GPU when a value is next read.
Tensor cross_entropy(const Tensor& logits, const Tensor& labels, const CrossEntropyOptions& options = {});

// The target has the prediction's shape, and either its type or its compute type.
Tensor mse(const Tensor& prediction, const Tensor& target, const LossMeter* meter = nullptr);
Tensor huber(const Tensor& prediction, const Tensor& target, double delta = 1, const LossMeter* meter = nullptr);
// A target outside 0 to 1 throws an InputError, as a label out of range does.
Tensor binary_cross_entropy(const Tensor& logits, const Tensor& target, const LossMeter* meter = nullptr);

// A loss's job goes through here, so that fused/ can put it off. It has all its pointers but that to the prediction.
struct LossTensors {
  Tensor prediction, target, mean, slope, tally;
};
void plain_cross_entropy(CrossEntropyJob job, const LossTensors& tensors);
void plain_point_loss(PointLossJob job, const LossTensors& tensors);
inline auto run_cross_entropy = plain_cross_entropy;
inline auto run_point_loss = plain_point_loss;

}  // namespace dl
