#include "nn/loss.hpp"

#include "ops/create.hpp"
#include "ops/elementwise.hpp"
#include "ops/op.hpp"
#include "ops/reduce.hpp"
#include "ops/shape.hpp"

namespace dl {
namespace {

void require_prediction(const char* op, const Tensor& prediction, const Tensor& target, const LossMeter* meter) {
  require_floating(op, prediction);
  require_same_device(op, prediction, target);
  if (meter != nullptr) require_same_device(op, prediction, meter->state());
  if (prediction.count() == 0) fail(op, ": cannot take the mean of ", describe(prediction));
}

// What a loss's job fills. A slope, the mean's gradient by the prediction, is wanted only in training.
struct Results {
  Results(const Tensor& prediction, bool training, const LossMeter* meter)
      : mean(Tensor::empty({}, compute_type(prediction.dtype()), prediction.device())),
        slope(training ? empty_like(prediction) : Tensor()),
        outputs{mean.buffer().data, driver(mean.device()).faults, meter ? meter->state().data<Tally>() : nullptr,
                training} {}
  Tensor mean, slope;
  LossOutputs outputs;
};

// Forward has already worked out each input's gradient for dy = 1, so backward is one multiplication, or none at all
// when the loss is what backward() was called on.
Tensor record_loss(const char* name, const Tensor& mean, const std::vector<Tensor>& inputs, const Gradients& slopes) {
  if (mean.device() == Device::cpu) check_faults(Device::cpu);  // a GPU would have to wait for that
  Tensor loss = record(name, mean, inputs, [=](const Tensor& dy) {
    Gradients gradients = slopes;
    for (Tensor& g : gradients) {
      if (!dy.defined() || !g.defined()) continue;
      g = raw::binary(math::Multiply{}, raw::dense(g), raw::broadcast(dy, 0, g.shape()), empty_like(g));
    }
    return gradients;
  });
  if (loss.tracks_grad()) loss.node->dy_is_optional = true;
  return loss;
}

// A gradient of a mean is tiny, and would vanish in a narrow type before a loss scale could reach it.
Tensor widened(const Tensor& x) { return is_recorded({x}) ? cast(x, compute_type(x.dtype())) : x; }

Tensor point_loss(PointLoss kind, const Tensor& prediction, const Tensor& target, const LossMeter* meter) {
  const char* name = kind.name();
  require_prediction(name, prediction, target, meter);
  require(prediction.shape() == target.shape(), name, "the shapes must match", prediction, target);
  if (target.dtype() != compute_type(prediction.dtype())) require_alike(name, prediction, target);
  const Tensor p = widened(prediction);
  const Results loss(p, is_recorded({p, target}), meter);
  run_point_loss({kind, p.count(), {}, target.buffer(), loss.slope.buffer(), loss.outputs},
                 {p, target, loss.mean, loss.slope, meter ? meter->state() : Tensor()});
  Tensor by_target;  // cross-entropy is linear in its target; the others depend on p - t alone
  if (is_recorded({target})) {
    const Tensor wide = cast(p.detach(), loss.mean.dtype());
    by_target = kind.is<BinaryCrossEntropy>() ? wide / -static_cast<double>(p.count()) : loss.slope * -1;
  }
  return record_loss(name, loss.mean, {p, target}, {loss.slope, by_target});
}

// It is made of other ops. The plain loss runs too, since that checks the labels and the logits, and counts the hits.
Tensor weighted_cross_entropy(const Tensor& logits, const Tensor& labels, const CrossEntropyOptions& o) {
  const LossMeter plain(logits.device());
  cross_entropy(logits, labels, {o.label_smoothing, &plain});
  const int64_t classes = logits.size(-1);
  require_same_device("cross_entropy", logits, o.class_weights);
  require(o.class_weights.shape() == Shape{classes}, "cross_entropy", "each class needs a weight", logits,
          o.class_weights);
  const Tensor x = cast(logits, compute_type(logits.dtype())), weights = cast(o.class_weights.detach(), x.dtype());
  const Tensor column = cast(labels, DType::i32).view(raw::with_cols(x.shape(), 1));
  const Tensor of_label = where(equal(column, arange(classes, DType::i32, x.device())), weights, 0);
  const double smoothed = o.label_smoothing / static_cast<double>(classes);
  const Tensor wanted = smoothed == 0 ? of_label : of_label * (1 - o.label_smoothing) + weights * smoothed;
  Tensor loss = sum(wanted * where(wanted, log_softmax(x), 0)) / (sum(of_label) * -1);  // a logit may be -infinity
  if (o.meter == nullptr) return loss;
  const Tensor total = cast(loss.detach(), DType::f64).view({1}) * static_cast<double>(labels.count());
  o.meter->state().copy_from(o.meter->state() + concatenate({total, plain.state().view({2}, 1)}, 0));
  return loss;
}

}  // namespace

LossMeter::Reading LossMeter::read() const {
  const Tally tally = *totals_.to(Device::cpu).data<Tally>();
  return {tally.loss / tally.count, tally.correct / tally.count, static_cast<int64_t>(tally.count)};
}

void LossMeter::reset() { raw::copy(totals_.shape(), raw::dense(totals_), {.number = 0}); }

void plain_cross_entropy(CrossEntropyJob job, const LossTensors& tensors) {
  job.logits = tensors.prediction.buffer();
  raw::run(tensors.prediction.device(), job);
}

void plain_point_loss(PointLossJob job, const LossTensors& tensors) {
  job.prediction = tensors.prediction.buffer();
  raw::run(tensors.prediction.device(), job);
}

Tensor cross_entropy(const Tensor& logits, const Tensor& labels, const CrossEntropyOptions& options) {
  require_prediction("cross_entropy", logits, labels, options.meter);
  if (options.class_weights.defined()) return weighted_cross_entropy(logits, labels, options);
  const bool fits = logits.rank() >= 2 && labels.shape() == Shape(logits.shape().begin(), logits.shape().end() - 1);
  require(fits && !is_floating(labels.dtype()), "cross_entropy",
          "it needs [..., classes] logits and [...] integer labels", logits, labels);
  if (labels.count() > LossSums::no_row) fail("cross_entropy: takes fewer than 2^32 rows, not ", describe(logits));
  const double smoothing = options.label_smoothing;
  if (!(smoothing >= 0 && smoothing <= 1)) fail("cross_entropy: smoothing must be from 0 to 1, not ", smoothing);
  const Tensor x = widened(logits), classes = cast(labels, DType::i32);
  const Results loss(x, is_recorded({x}), options.meter);
  run_cross_entropy(
      {labels.count(), x.size(-1), smoothing, {}, classes.data<int32_t>(), loss.slope.buffer(), loss.outputs},
      {x, classes, loss.mean, loss.slope, options.meter ? options.meter->state() : Tensor()});
  return record_loss("cross_entropy", loss.mean, {x}, {loss.slope});
}

Tensor mse(const Tensor& prediction, const Tensor& target, const LossMeter* meter) {
  return point_loss(SquaredError{}, prediction, target, meter);
}

Tensor huber(const Tensor& prediction, const Tensor& target, double delta, const LossMeter* meter) {
  if (!(delta > 0)) fail("huber: delta must be above 0, not ", delta);
  return point_loss(Huber{delta}, prediction, target, meter);
}

Tensor binary_cross_entropy(const Tensor& logits, const Tensor& target, const LossMeter* meter) {
  return point_loss(BinaryCrossEntropy{}, logits, target, meter);
}

}  // namespace dl
