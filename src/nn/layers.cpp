#include "nn/layers.hpp"

#include "autograd/random.hpp"

namespace dl {
namespace {

Tensor initial(Shape shape, int64_t inputs) {
  if (inputs < 1) fail("a layer needs at least one input, not ", inputs);
  const double bound = 1 / std::sqrt(static_cast<double>(inputs));
  return uniform(std::move(shape), -bound, bound);
}

}  // namespace

RMSNorm::RMSNorm(int64_t width, double eps) : weight(add_parameter("weight", ones({width}))), eps(eps) {}

Tensor RMSNorm::forward(const Tensor& x) const { return rms_norm(in_precision(x), weight.value(), eps); }

LayerNorm::LayerNorm(int64_t width, double eps)
    : weight(add_parameter("weight", ones({width}))), bias(add_parameter("bias", Tensor::zeros({width}))), eps(eps) {}

Tensor LayerNorm::forward(const Tensor& x) const {
  return layer_norm(in_precision(x), weight.value(), bias.value(), eps);
}

Linear::Linear(int64_t inputs, int64_t outputs, Activation activation, bool with_bias)
    : weight(add_parameter("weight", initial({outputs, inputs}, inputs))), activation_(activation) {
  if (with_bias) bias = add_parameter("bias", initial({outputs}, inputs));
}

Tensor Linear::apply(const Tensor& x, const RMSNorm* norm_first, bool last) const {
  const LinearOptions options{activation_, last, tf32()};
  const Tensor b = bias ? bias->value() : Tensor();
  if (norm_first == nullptr) return linear(in_precision(x), weight.value(), b, options);
  return norm_linear(in_precision(x), norm_first->weight.value(), weight.value(), b, options, norm_first->eps);
}

Dropout::Dropout(double probability) : probability_(probability) { add_keys(); }

Tensor Dropout::forward(const Tensor& x) const { return training() ? dropout(x, probability_, keys()) : x; }

GatedLayer::GatedLayer(int64_t width, int64_t hidden, Activation activation)
    : expand(add_parameter("gate_up_proj.weight", initial({2 * hidden, width}, width))),
      down(add_parameter("down_proj.weight", initial({width, hidden}, hidden))),
      activation_(activation) {}

Tensor GatedLayer::forward(const Tensor& x) const {
  return feed_forward(in_precision(x), expand.value(), down.value(), {.activation = activation_, .tf32 = tf32()});
}

ResidualBlock::ResidualBlock(int64_t width, int64_t hidden, Activation activation, bool gated, double dropout)
    : gain(add_parameter("norm.weight", ones({width}))),
      expand(add_parameter(gated ? "gate_up_proj.weight" : "up_proj.weight",
                           initial({gated ? 2 * hidden : hidden, width}, width))),
      down(add_parameter("down_proj.weight", initial({width, hidden}, hidden))),
      activation_(activation),
      dropout_(dropout) {
  if (dropout != 0) add_keys();
  allow_fp8();
}

Tensor ResidualBlock::forward(const Tensor& x) const {
  const BlockOptions options{activation_, dropout_ != 0 && training() ? dropout_ : 0, keys(), tf32(), fp8()};
  return residual_block(in_precision(x), gain.value(), expand.value(), down.value(), options);
}

// An RMSNorm and the Linear after it run as one op.
Tensor Sequential::apply(Tensor x, bool last) const {
  const size_t count = children().size();
  for (size_t i = 0; i < count; ++i) {
    const Module& layer = *children()[i].module;
    const Module& next = *children()[std::min(i + 1, count - 1)].module;
    if (typeid(layer) == typeid(RMSNorm) && typeid(next) == typeid(Linear)) {
      ++i;
      x = static_cast<const Linear&>(next).apply(x, &static_cast<const RMSNorm&>(layer), last && i + 1 == count);
    } else {
      x = last && i + 1 == count ? layer.forward_last(x) : layer.forward(x);
    }
  }
  return x;
}

}  // namespace dl
