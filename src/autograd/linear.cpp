#include "autograd/linear.hpp"

#include "autograd/elementwise.hpp"
#include "autograd/graph.hpp"
#include "autograd/require.hpp"
#include "backend/fused.hpp"

namespace dl {
namespace {

void require_linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  require_fits("linear", x, weight, 2, 1);
  if (!bias.defined()) return;
  require_alike("linear", weight, bias);
  require(bias.shape() == Shape{weight.size(0)}, "linear", "the bias must have an element an output", weight, bias);
}

// The layer on a fused kernel; undefined if none suits it.
Tensor fused(const backend::LinearLayer& layer, Activation activation) {
  const auto is_fixed = [](const Tensor& weight) { return !weight.defined() || is_leaf(weight); };
  if (!is_fixed(layer.gain) || !is_fixed(layer.weight) || !is_fixed(layer.bias)) return {};
  const bool tall = backend::tall_linear_suits(layer);
  if (!tall && !backend::tiles_suit(layer)) return {};
  const backend::Pass pass = tall ? backend::tall_linear(layer) : backend::tiled_linear(layer);
  const Tensor z = record("linear", pass.y, {layer.x, layer.gain, layer.weight, layer.bias}, pass.backward);
  return activation.is<Identity>() ? z : activate(z, activation);
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b) {
  require_fits("matmul", a, b, 2, 0);
  return record("matmul", backend::times(a, b), {a, b}, [=](const Tensor& dy) {
    return Gradients{a.tracks_grad() ? backend::times_transposed(dy, b) : Tensor(),
                     b.tracks_grad() ? backend::transposed_times(a, dy, false) : Tensor()};
  });
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias, const LinearOptions& options) {
  require_linear(x, weight, bias);
  const backend::LinearLayer layer{x, {}, weight, bias, 0, options.wide_output};
  if (Tensor y = fused(layer, options.activation); y.defined()) return y;

  const Tensor z = backend::times_transposed(x, weight, {.tf32 = options.tf32, .wide = options.wide_output});
  const Tensor y = backend::epilogue(z, bias, options.activation);
  const Tensor kept = options.activation.is<Identity>() ? Tensor() : z;
  return record("linear", y, {x, weight, bias}, [=](const Tensor& dy) {
    const Tensor wide_dz = kept.defined() ? backend::map(options.activation, kept, dy) : dy;
    const Tensor dz = backend::cast(wide_dz, x.dtype());
    return Gradients{x.tracks_grad() ? backend::times(dz, weight, {.tf32 = options.tf32}) : Tensor(),
                     weight.tracks_grad() ? backend::transposed_times(dz, x, options.tf32) : Tensor(),
                     bias.tracks_grad() ? backend::sum_rows(wide_dz) : Tensor()};
  });
}

Tensor norm_linear(const Tensor& x, const Tensor& gain, const Tensor& weight, const Tensor& bias,
                   const LinearOptions& options, double eps) {
  require_fits("rms_norm", x, gain, 1, 0);
  require_linear(x, weight, bias);
  // The fused backward reads the output and takes the bias off it again, which is exact enough only in f32.
  const backend::LinearLayer layer{x, gain, weight, bias, eps, options.wide_output};
  const Tensor y = options.wide_output ? fused(layer, options.activation) : Tensor();
  return y.defined() ? y : linear(rms_norm(x, gain, eps), weight, bias, options);
}

}  // namespace dl
