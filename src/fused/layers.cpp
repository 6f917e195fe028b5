#include "fused/layers.hpp"

#include "autograd/graph.hpp"
#include "fused/deferred.hpp"
#include "fused/fp8_jobs.hpp"
#include "fused/waiting_pass.hpp"
#include "ops/create.hpp"
#include "ops/require.hpp"

namespace dl {
namespace {

Tensor planned_linear(const Tensor& x, const Tensor& gain, const Tensor& weight, const Tensor& bias,
                      const LinearOptions& o, double eps) {
  return fused::run_best_path(
      {x, gain, weight, bias, {}, eps, {.activation = o.activation, .tf32 = o.tf32}, o.wide_output});
}

void require_fp8(const Tensor& x, const Tensor& ranges) {
  const bool are_ranges =
      ranges.count() == 2 * fp8_factors && ranges.dtype() == DType::f32 && ranges.device() == x.device();
  require(x.dtype() == DType::bf16 && are_ranges, "residual_block", "fp8 needs bf16 and an fp8_ranges() on its device",
          x, ranges);
  require_precision(x.device(), Precision::fp8);
}

// A class that a user has derived from one of ours may have a forward pass of its own, so the type must be exact.
template <typename Kind>
const Kind* layer_at(Sequential::Layers layers, size_t i) {
  const Module* module = i < layers.size() ? layers[i] : nullptr;
  return module != nullptr && typeid(*module) == typeid(Kind) ? static_cast<const Kind*>(module) : nullptr;
}

const ResidualBlock* block_at(Sequential::Layers layers, size_t i) {
  if (const ResidualBlock* block = layer_at<GatedBlock>(layers, i)) return block;
  if (const ResidualBlock* block = layer_at<PlainBlock>(layers, i)) return block;
  return layer_at<ResidualBlock>(layers, i);
}

// The stack that the first few of a Sequential's layers make; see Layer::layers. It ends before any layer that does not
// fit the one before, which is left to say so itself.
struct StackFinder {
  fused::Layer stack;
  size_t taken = 0;
  int64_t width = stack.x.size(-1);

  void add(const Module& module, fused::Layer layer, size_t count) {
    const auto fits = [&](const Tensor& t) {
      return !t.defined() || (t.dtype() == stack.x.dtype() && t.device() == stack.x.device() && t.size(-1) == width);
    };
    const bool has_room = stack.layers.size() < deepest_stack && dtype_of(module.precision()) == stack.x.dtype();
    if (!has_room || !fits(layer.weight) || !fits(layer.gain)) return;
    require_dropout("residual_block", layer.options.dropout, layer.options.keys, stack.x);
    width = (layer.is_block() ? layer.down : layer.weight).size(0);
    stack.layers.push_back(std::move(layer));
    taken += count;
  }

  void add_linear(const Linear& linear, const RMSNorm* norm) {
    const LinearOptions o = linear.options(norm != nullptr);
    if (!o.activation.is<Identity>()) return;
    add(linear,
        {{},
         norm ? norm->weight.value() : Tensor(),
         linear.weight.value(),
         linear.bias_value(),
         {},
         norm ? norm->eps : 0,
         {.activation = o.activation, .tf32 = o.tf32},
         o.wide_output},
        norm ? 2 : 1);
  }

  StackFinder(Sequential::Layers layers, const Tensor& x, bool last) : stack{x} {
    if (const auto* first = layer_at<Linear>(layers, 0); first && !is_recorded({x})) add_linear(*first, nullptr);
    for (size_t next = taken; next == taken && block_at(layers, next) != nullptr; ++next) {
      const ResidualBlock& b = *block_at(layers, next);
      add(b, {{}, b.gain.value(), b.expand.value(), {}, b.down.value(), default_norm_eps, b.options()}, 1);
    }
    const auto* norm = layer_at<RMSNorm>(layers, taken);
    const auto* linear = layer_at<Linear>(layers, taken + 1);
    if (norm && linear && last && taken + 2 == layers.size()) add_linear(*linear, norm);
  }
};

// A stack runs as one op, and so do an RMSNorm and the Linear after it.
size_t run_some_together(Sequential::Layers layers, Tensor& x, bool last) {
  if (x.device() != Device::cpu && x.rank() > 0 && (layer_at<Linear>(layers, 0) || block_at(layers, 0))) {
    x = layers[0]->in_precision(x);
    if (const StackFinder found(layers, x, last); found.stack.layers.size() > 1) {
      x = fused::run_best_path(found.stack);
      return found.taken;
    }
  }
  const auto* norm = layer_at<RMSNorm>(layers, 0);
  const auto* linear = layer_at<Linear>(layers, 1);
  if (norm == nullptr || linear == nullptr) return Sequential::run_one(layers, x, last);
  x = norm_linear(linear->in_precision(x), norm->weight.value(), linear->weight.value(), linear->bias_value(),
                  linear->options(last && layers.size() == 2), norm->eps);
  return 2;
}

// The core has these five places for something faster. A program that is linked without this folder is merely slower.
const struct TakeOver {
  TakeOver() {
    run_linear = [](const Tensor& x, const Tensor& weight, const Tensor& bias, const LinearOptions& options) {
      return planned_linear(x, {}, weight, bias, options, 0);
    };
    Sequential::run_some = run_some_together;
    run_cross_entropy = fused::put_off_cross_entropy;
    run_point_loss = fused::put_off_point_loss;
    run_update = fused::update_with_deferred;
  }
} take_over;

}  // namespace

Tensor norm_linear(const Tensor& x, const Tensor& gain, const Tensor& weight, const Tensor& bias,
                   const LinearOptions& options, double eps) {
  require_fits("rms_norm", x, gain, 1, 0);
  require_linear(x, weight, bias);
  return planned_linear(x, gain, weight, bias, options, eps);
}

Tensor residual_block(const Tensor& x, const Tensor& gain, const Tensor& expand, const Tensor& down,
                      const BlockOptions& options) {
  require_fits("residual_block", x, gain, 1, 0);
  require_block("residual_block", x, expand, down, options);
  if (options.fp8.defined()) require_fp8(x, options.fp8);
  return fused::run_best_path({x, gain, expand, {}, down, default_norm_eps, options});
}

Tensor fp8_ranges(Device device) { return Tensor::zeros({fp8_factors, 2}, DType::f32, device); }

ResidualBlock::ResidualBlock(int64_t width, int64_t hidden, Activation activation, bool gated, double dropout)
    : gain(add_parameter("norm.weight", ones({width}))),
      expand(add_parameter(gated ? "gate_up_proj.weight" : "up_proj.weight",
                           initial_weights({gated ? 2 * hidden : hidden, width}, width))),
      down(add_parameter("down_proj.weight", initial_weights({width, hidden}, hidden))),
      activation_(activation),
      dropout_(dropout) {
  if (dropout != 0) add_keys();
}

void ResidualBlock::after_move(Device device) const {
  buffer("fp8_ranges") = precision() == Precision::fp8 ? fp8_ranges(device) : Tensor();
}

BlockOptions ResidualBlock::options() const {
  return {activation_, dropout_ != 0 && training() ? dropout_ : 0, keys(), tf32(), read_buffer("fp8_ranges")};
}

Tensor ResidualBlock::forward(const Tensor& x) const {
  return residual_block(in_precision(x), gain.value(), expand.value(), down.value(), options());
}

}  // namespace dl
