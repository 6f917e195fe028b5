// A layer as the planner sees it, and the paths that can run one. Each path records its own backward.
#pragma once

#include <utility>

#include "fused/jobs.hpp"
#include "fused/rules.hpp"
#include "ops/feed_forward.hpp"
#include "ops/raw.hpp"

namespace dl::fused {

// A Linear is activation(rms_norm(x) weight^T + bias), where the gain, and with it the norm, is optional.
// A residual block has a `down`, and its `weight` is feed_forward()'s `expand`.
struct Layer {
  Tensor x, gain, weight, bias, down;
  double eps;
  BlockOptions options;
  bool wide = false;  // a Linear's result has the compute type
  // A *stack* has only x and these, which have no x. It is blocks, after a plain Linear or not, and perhaps a last
  // Linear that has a norm and is wide. No Linear has an activation, and the first has an x that wants no gradient.
  std::vector<Layer> layers = {};

  bool is_stack() const { return !layers.empty(); }
  bool is_block() const { return down.defined(); }
  bool gated() const { return is_block() && weight.size(0) != down.size(1); }
  int64_t halves() const { return gated() ? 2 : 1; }
  LayerShape shape() const;
  raw::Dropout draw_dropout() const { return {options.dropout, options.keys}; }
  HiddenLayer hidden(const raw::Dropout& dropout) const {
    return {static_cast<int>(down.size(1)), options.activation, gated(), dropout.mask()};
  }
};

// planner.cpp
Tensor run_best_path(const Layer& layer);
Tensor layer_by_layer(const Layer& stack);
bool may_pass_days_by();  // a stack or day 20d would, so not if --kernels names a day before 19

// few_rows.cpp and many_rows.cpp. They read weights early, which is safe only for leaves of the graph.
Tensor tiled_linear(const Layer& layer);
Tensor split_k_block(const Layer& layer);
Tensor head(const Layer& layer);
Tensor tall_linear(const Layer& layer);
Tensor whole_block(const Layer& layer);
Tensor warpgroup_block(const Layer& layer);

Tensor whole_stack(const Layer& stack);  // stack.cpp; the same goes for it

// folded.cpp; and for these, which take a block or a stack
Tensor folded_products(const Layer& layer);
Tensor chained_products(const Layer& layer);

// separate.cpp
Tensor separate_kernels(const Layer& layer);  // for any block, on any device
Tensor gated_products(const Layer& layer);
Tensor biased_product(const Layer& linear);
LayerShape padded_shape(const Layer& layer, bool always);
// It may write dx over `dnormed`.
raw::NormGradients block_norm_backward(const Layer& block, const Tensor& dnormed, const Tensor& dy);

// merged.cpp, for a stack that starts with a Linear and a block
Tensor merged_layers(const Layer& stack);
inline int64_t merged_inputs(int64_t inputs) { return round_up(inputs + 1, 8); }  // with a column for the bias

// fp8.cpp
Tensor fp8_block(const Layer& layer);

// ---- What they share

inline Matrix matrix(const Tensor& t) {
  return t.defined() ? Matrix(t.buffer(), raw::rows_of(t), t.size(-1), t.size(-1)) : Matrix();
}
Halves row_halves(const Tensor& weight, bool gated);  // the upper and the lower
Halves col_halves(const Tensor& z, bool gated);       // the left and the right
BlockWeights weights_of(const Layer& block, bool gated);

inline Tensor floats(const Shape& shape, const Tensor& beside) {
  return Tensor::empty(shape, DType::f32, beside.device());
}
inline Tensor row_sums(int64_t rows, int64_t cols, const Tensor& beside) {  // partial ones; see large_jobs.hpp
  return floats({divide_up(cols, 32), rows}, beside);
}
Tensor output_of(const Layer& layer);

// For a backward pass that lets go of a tensor at its last use.
template <typename T>
T take(T& kept) {
  return std::exchange(kept, {});
}

// Whether only the backward pass holds a gradient that it has handed to a layer. A user's op may have kept it.
inline bool is_private(const Tensor& dy) { return dy.storage().use_count() == 1; }

// `backward` gives the gradients of x, gain, weight, and bias or down. A Linear's activation follows as an op of its
// own.
Tensor record_layer(const Layer& layer, const Tensor& y, std::function<std::vector<Tensor>(const Tensor&)> backward);

}  // namespace dl::fused
