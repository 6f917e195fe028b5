#include "fused/layer.hpp"

#include "autograd/graph.hpp"
#include "ops/elementwise.hpp"

namespace dl::fused {

LayerShape Layer::shape() const {
  if (is_stack()) {
    int64_t units = 0;
    for (const Layer& layer : layers)
      units = std::max(units, layer.gain.defined() ? layer.weight.size(0) / layer.halves() : 0);
    return {raw::rows_of(x), x.size(-1), units, layers.back().gain.count(), false, true, x.dtype()};
  }
  const int64_t hidden = is_block() ? down.size(1) : 0, outputs = (is_block() ? down : weight).size(0);
  return {raw::rows_of(x), x.size(-1), hidden, outputs, gated(), gain.defined(), x.dtype()};
}

Halves row_halves(const Tensor& weight, bool gated) {
  if (!gated) return {matrix(weight)};
  const int64_t rows = weight.size(0) / 2, cols = weight.size(1);
  return {Matrix(weight.buffer(), rows, cols, cols), Matrix(weight.buffer() + rows * cols, rows, cols, cols)};
}

Halves col_halves(const Tensor& z, bool gated) {
  if (!gated || !z.defined()) return {matrix(z)};
  const int64_t rows = z.size(0), cols = z.size(1) / 2;
  return {Matrix(z.buffer(), rows, cols, 2 * cols), Matrix(z.buffer() + cols, rows, cols, 2 * cols)};
}

BlockWeights weights_of(const Layer& block, bool gated) {
  return {matrix(block.gain), row_halves(block.weight, gated), matrix(block.down), static_cast<float>(block.eps)};
}

Tensor output_of(const Layer& layer) {
  const Tensor& x = layer.x;
  return Tensor::empty(raw::with_cols(x.shape(), layer.shape().outputs), layer.wide ? DType::f32 : x.dtype(),
                       x.device());
}

Tensor record_layer(const Layer& layer, const Tensor& y, Backward backward) {
  if (layer.is_block()) return record("residual_block", y, {layer.x, layer.gain, layer.weight, layer.down}, backward);
  const Tensor z = record("linear", y, {layer.x, layer.gain, layer.weight, layer.bias}, backward);
  return layer.options.activation.is<Identity>() ? z : activate(z, layer.options.activation);
}

}  // namespace dl::fused
