// A residual block with a kernel for each step.
#include "backend/fused.hpp"

namespace dl::backend {

Tensor hidden_layer(Activation activation, bool gated, const Tensor& z, const Tensor& dh) {
  if (!gated) return map(activation, z, dh);
  return dh.defined() ? glu_backward(activation, dh, z)[0] : glu_forward(activation, z);
}

// The two residual additions ride along in other kernels.
Pass separate_kernels(const BlockLayer& layer) {
  const Tensor normed = norm_forward(layer.x, layer.gain, {}, layer.eps);
  const Tensor z = times_transposed(normed, layer.expand, {.tf32 = layer.tf32});
  const Tensor h = apply(layer.dropout, hidden_layer(layer.activation, layer.gated(), z));
  const Tensor y = times_transposed(h, layer.down, {.tf32 = layer.tf32, .addend = layer.x});

  return {y, [=](const Tensor& dy) {
            const Tensor ddown = transposed_times(dy, h, layer.tf32);
            const Tensor dz = hidden_layer(layer.activation, layer.gated(), z,
                                           apply(layer.dropout, times(dy, layer.down, {layer.tf32})));
            const Tensor dexpand = transposed_times(dz, normed, layer.tf32);
            const Tensor dnormed = times(dz, layer.expand, {.tf32 = layer.tf32});
            const NormGradients d = norm_backward(dnormed, layer.x, layer.gain, false, layer.eps, dy);
            return std::vector<Tensor>{d.x, d.gain, dexpand, ddown};
          }};
}

}  // namespace dl::backend
