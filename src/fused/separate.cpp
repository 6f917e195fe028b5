// A residual block with a kernel for each step, in which the two residual additions ride along in other kernels.
// Day 18's gated products also take the hidden layer into the product next to it, each way.
#include <algorithm>

#include "autograd/graph.hpp"
#include "fused/deferred.hpp"
#include "fused/large_jobs.hpp"
#include "fused/padding.hpp"

namespace dl::fused {
namespace {

struct Hidden {
  Tensor h, z;  // day 18 keeps h's derivatives by z in its place
};

Halves z_halves(const Layer& block, const Tensor& z) {
  return col_halves(z.alias({raw::rows_of(z), z.size(-1)}), block.gated());
}

Hidden hidden_forward(const Layer& block, const raw::Dropout& dropout, const Tensor& x, bool in_one_kernel) {
  if (!in_one_kernel) {
    const Tensor z = raw::times_transposed(x, block.weight, {.tf32 = block.options.tf32});
    return {dropout.apply(raw::hidden_layer(block.options.activation, block.gated(), z)), z};
  }
  const Tensor h = Tensor::empty(raw::with_cols(x.shape(), block.down.size(1)), x.dtype(), x.device());
  const Tensor z = Tensor::empty(raw::with_cols(x.shape(), block.weight.size(0)), x.dtype(), x.device());
  raw::run(x.device(),
           GatedProductJob{matrix(x), matrix(block.weight), block.hidden(dropout), z_halves(block, z), matrix(h)});
  return {h, z};
}

// Returns dz.
Tensor hidden_backward(const Layer& block, const raw::Dropout& dropout, const Tensor& z, const Tensor& dy,
                       bool in_one_kernel) {
  if (!in_one_kernel) {
    const Tensor dh = dropout.apply(raw::times(dy, block.down, {block.options.tf32}));
    return raw::hidden_layer(block.options.activation, block.gated(), z, dh);
  }
  raw::run(dy.device(),
           GatedProductBackwardJob{matrix(dy), matrix(block.down), block.hidden(dropout), z_halves(block, z)});
  return z;
}

Tensor weight_gradient(const Tensor& weight, WeightProduct product, bool defers, bool tf32) {
  if (!weight.tracks_grad()) return {};
  if (is_16_bit(weight.dtype())) return large_product(std::move(product), defers);
  return resized(raw::transposed_times(product.dz, product.x, tf32), product.shape, product.gated ? 2 : 1);
}

Tensor run_block(const Layer& layer, bool in_one_kernel) {
  const LayerShape shape = padded_shape(layer, in_one_kernel);
  const raw::Dropout dropout = layer.draw_dropout();
  const int64_t halves = layer.halves(), width = shape.inputs;
  const bool tf32 = layer.options.tf32, defers = is_leaf(layer.weight) && is_leaf(layer.down);
  const Shape rows = raw::with_cols(layer.x.shape(), width);
  const Layer padded = with_padded_weights(layer, {halves * shape.hidden, width}, {width, shape.hidden});
  Tensor normed = resized(raw::norm_forward(layer.x, layer.gain, {}, layer.eps), rows);
  Hidden hidden = hidden_forward(padded, dropout, normed, in_one_kernel);
  const Tensor y = raw::times_transposed(hidden.h, padded.down, {.tf32 = tf32, .addend = resized(layer.x, rows)});

  // Backward lets go of each tensor as soon as it can.
  auto backward = [=, hidden = std::move(hidden), normed = std::move(normed)](const Tensor& given) mutable {
    const bool dy_is_private = is_private(given);
    const Tensor dy = resized(given, rows);
    const Tensor ddown =
        weight_gradient(layer.down, {dy, take(hidden.h), layer.down.shape(), false, dy_is_private}, defers, tf32);
    const bool reaches_norm = layer.x.tracks_grad() || layer.gain.tracks_grad();
    if (!reaches_norm && !layer.weight.tracks_grad()) return std::vector<Tensor>{{}, {}, {}, ddown};
    Tensor dz = hidden_backward(padded, dropout, take(hidden.z), dy, in_one_kernel);
    const Tensor dexpand =
        weight_gradient(layer.weight, {dz, take(normed), layer.weight.shape(), layer.gated()}, defers, tf32);
    if (!reaches_norm) return std::vector<Tensor>{{}, {}, dexpand, ddown};
    const Tensor dnormed = resized(raw::times(take(dz), padded.weight, {.tf32 = tf32}), layer.x.shape());
    const raw::NormGradients d = block_norm_backward(layer, dnormed, given);
    return std::vector<Tensor>{d.x, d.gain, dexpand, ddown};
  };
  return record_layer(layer, resized(y, layer.x.shape()), std::move(backward));
}

}  // namespace

// Day 10 would pad the operands of each product, so for a large block it is cheaper to widen all of it once.
LayerShape padded_shape(const Layer& layer, bool always) {
  LayerShape shape = layer.shape();
  const bool is_large = shape.rows >= 256 && std::min(shape.inputs, shape.hidden) >= 96 &&
                        shape.rows * shape.inputs * shape.hidden >= 1 << 24;
  if (layer.x.device() == Device::cpu || !is_16_bit(shape.type) || !(is_large || always)) return shape;
  const auto padded = [&](int64_t size) { return size % 8 == 0 ? size : round_up(size, is_large ? 64 : 8); };
  shape.inputs = shape.outputs = padded(shape.inputs);
  if (layer.options.dropout == 0) shape.hidden = padded(shape.hidden);  // a mask goes by a unit's place
  return shape;
}

// If the gain's gradient can be deferred, it stays as the partial sums of day 8's blocks. Then dx takes the place of
// dnormed, which is still in the L2 cache and so need never be written to memory.
raw::NormGradients block_norm_backward(const Layer& block, const Tensor& dnormed, const Tensor& dy) {
  const Tensor &x = block.x, &gain = block.gain;
  const Card& card = driver(x.device()).card;
  const bool suits_day_15 = x.dtype() == DType::f16 || (x.dtype() == DType::bf16 && card.native_bf16);
  const bool may_defer = x.device() != Device::cpu && suits_day_15 && x.count() > 0 && is_leaf(gain);
  if (may_defer && may_pass_days_by()) {
    int count = 0;
    const Tensor partials = floats({card.multiprocessors, gain.count()}, x);
    const NormShape shape{raw::rows_of(x), gain.count(), false, block.eps};
    const Buffer dx = dnormed.buffer();
    raw::run(x.device(),
             NormPartialsJob{{shape, dx, x.buffer(), gain.buffer(), dy.buffer(), dx, partials.buffer()}, &count});
    if (count > 0) return {dnormed, defer_sum(partials.alias({count, gain.count()}), block)};
  }
  return raw::norm_backward(dnormed, x, gain, false, block.eps, dy);
}

Tensor separate_kernels(const Layer& layer) { return run_block(layer, false); }
Tensor gated_products(const Layer& layer) { return run_block(layer, true); }

Tensor biased_product(const Layer& linear) {
  const Tensor x = linear.x, weight = linear.weight, bias = linear.bias, y = output_of(linear);
  const ProductJob product{raw::rows_of(x), y.size(-1), x.size(-1), x.buffer(), weight.buffer(), {},
                           y.buffer(),      false,      true};
  raw::run(x.device(), BiasedProductJob{product, bias.buffer()});
  return record_layer(linear, y, [=](const Tensor& dy) -> Gradients {
    return {x.tracks_grad() ? raw::times(dy, weight) : Tensor(),
            {},
            weight.tracks_grad() ? raw::transposed_times(dy, x, false) : Tensor(),
            bias.tracks_grad() ? raw::sum_rows(dy) : Tensor()};
  });
}

}  // namespace dl::fused
