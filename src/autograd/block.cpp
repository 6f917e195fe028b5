#include "autograd/block.hpp"

#include "autograd/elementwise.hpp"
#include "autograd/graph.hpp"
#include "autograd/random.hpp"
#include "autograd/require.hpp"
#include "backend/fp8.hpp"

namespace dl {
namespace {

void require_block(const char* op, const Tensor& x, const Tensor& expand, const Tensor& down, const BlockOptions& o) {
  require_fits(op, x, expand, 2, 1);
  require_fits(op, x, down, 2, 0);
  require(expand.size(0) == down.size(1) || expand.size(0) == 2 * down.size(1), op,
          "expand must have a row or two for each column of down", expand, down);
  require_dropout(op, o.dropout, o.keys, x);
}

backend::Pass fastest_pass(const backend::BlockLayer& layer) {
  const bool leaves = is_leaf(layer.gain) && is_leaf(layer.expand) && is_leaf(layer.down);
  if (leaves && backend::whole_block_suits(layer)) return backend::whole_block(layer);
  if (leaves && !is_chosen(18) && backend::slices_suit(layer)) return backend::sliced_block(layer);
  return backend::separate_kernels(layer);
}

// Outside training a block measures its tensors afresh, so it neither reads nor changes what training remembers.
backend::Pass fp8_pass(const backend::BlockLayer& layer, const Tensor& ranges) {
  const bool training = is_recorded({layer.x, layer.gain, layer.expand, layer.down});
  return backend::fp8_block(layer, training ? ranges : fp8_ranges(ranges.device()), training);
}

void require_fp8(const Tensor& x, const Tensor& ranges) {
  const bool are_ranges =
      ranges.count() == 2 * backend::fp8_factors && ranges.dtype() == DType::f32 && ranges.device() == x.device();
  require(x.dtype() == DType::bf16 && are_ranges, "residual_block", "fp8 needs bf16 and an fp8_ranges() on its device",
          x, ranges);
  require_precision(x.device(), Precision::fp8);
}

}  // namespace

Tensor fp8_ranges(Device device) { return Tensor::zeros({backend::fp8_factors, 2}, DType::f32, device); }

Tensor feed_forward(const Tensor& x, const Tensor& expand, const Tensor& down, const BlockOptions& options) {
  require_block("feed_forward", x, expand, down, options);
  const bool gated = expand.size(0) != down.size(1);
  const Activation activation = options.activation;
  const Tensor z = linear(x, expand, {}, {.tf32 = options.tf32});
  const Tensor h = record(gated ? "glu" : activation.name(), backend::hidden_layer(activation, gated, z), {z},
                          [=](const Tensor& dh) { return Gradients{backend::hidden_layer(activation, gated, z, dh)}; });
  return linear(dropout(h, options.dropout, options.keys), down, {}, {.tf32 = options.tf32});
}

Tensor residual_block(const Tensor& x, const Tensor& gain, const Tensor& expand, const Tensor& down,
                      const BlockOptions& options) {
  require_fits("residual_block", x, gain, 1, 0);
  require_block("residual_block", x, expand, down, options);
  if (options.fp8.defined()) require_fp8(x, options.fp8);
  const bool fp8 = options.fp8.defined() && x.count() > 0 && down.count() > 0;
  if (!fp8 && !may_fuse()) return x + feed_forward(rms_norm(x, gain), expand, down, options);

  const backend::Dropout dropout = backend::draw_dropout(options.dropout, options.keys);
  const backend::BlockLayer layer{x, gain, expand, down, default_norm_eps, options.activation, dropout, options.tf32};
  const backend::Pass pass = fp8 ? fp8_pass(layer, options.fp8) : fastest_pass(layer);
  return record("residual_block", pass.y, {x, gain, expand, down}, pass.backward);
}

}  // namespace dl
