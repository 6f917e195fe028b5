// A first Linear *merged* with the block after it. A product of three matrices can be bracketed either way:
//
//   z = r (x G^T) expand^T  =  r x M^T,      with G = W * gain, and M = expand G
//
// Here r is the norm's 1 / rms for each row, and x has a column of ones, for which W has the bias. If x is much
// narrower than the block, and the batch is long, the right side has far fewer multiplications. So has its backward:
//
//   dM = (r dz)^T x      dexpand = dM G^T      dG = expand^T dM      dW = dresidual^T x + dG * gain
//
// The Linear's own result, x W^T, is still needed: for r, and as the residual. Day 18's folded products do the rest,
// with M in the place of `expand`.
#include "autograd/graph.hpp"
#include "fused/deferred.hpp"
#include "fused/padding.hpp"
#include "ops/elementwise.hpp"
#include "ops/shape.hpp"

namespace dl::fused {
namespace {

// A matrix with one more column, and then zeros up to 16 bytes. An empty View is a column of zeros.
Tensor with_column(const Tensor& given, const raw::View& column) {
  const int64_t rows = raw::rows_of(given), cols = merged_inputs(given.size(-1));
  const Tensor wider = resized(given, {rows, cols});
  raw::copy({rows}, {.tensor = wider, .strides = {cols}, .offset = given.size(-1)}, column);
  return wider;
}

// One pass through both layers: what forward keeps, and the way back.
class Merged {
 public:
  Merged(const Layer& linear, const Layer& block) : linear_(linear), block_(block), dropout_(block.draw_dropout()) {}

  Tensor forward(const Tensor& x, bool training) {
    x_ = with_column(x, {.number = 1});
    const Tensor w = with_column(linear_.weight, linear_.bias.defined() ? raw::dense(linear_.bias) : raw::View());
    w_transposed_ = transpose(w), gained_transposed_ = w_transposed_ * block_.gain.detach();
    const Tensor merged = raw::times_transposed(block_.weight, gained_transposed_);
    driver(x.device()).end_overlap();  // w and `merged` are new, but day 18 reads weights before its wait

    residual_ = room(width()), h_ = room(block_.down.size(1));
    if (training) z_ = room(merged.size(0)), inverse_rms_ = floats({x_.size(0)}, x);
    const Tensor squares = row_sums(x_.size(0), width(), x_);
    raw::run(x.device(),
             OutputProductJob{.h = matrix(x_), .down = matrix(w), .y = matrix(residual_), .squares = matrix(squares)});
    const Tensor total = raw::sum_rows(squares);  // once here, and not in each of the next job's tiles
    raw::run(x.device(), HiddenProductJob{matrix(x_), matrix(merged), block_.hidden(dropout_), z_halves(), matrix(h_),
                                          matrix(total), int(width()), float(block_.eps), inverse_rms_.data<float>()});
    return raw::times_transposed(h_, block_.down, {.addend = residual_}).alias(raw::with_cols(x.shape(), width()));
  }

  // Those of the Linear's weight and bias, and of the block's gain, expand and down.
  Gradients backward(const Tensor& given) {
    const bool dy_is_private = is_private(given);
    const Tensor dy = resized(given, residual_.shape());
    const Tensor ddown = large_product({dy, take(h_), block_.down.shape(), false, dy_is_private}, true);
    const Tensor dresidual = through_hidden_layer(dy);
    // The gradients of M, G and W, each transposed.
    const Tensor dmerged = raw::cast(raw::transposed_times(x_, take(z_), false), dy.dtype());
    const Tensor dgained = raw::times(dmerged, block_.weight, {.wide = true});
    const Tensor dw =
        raw::transposed_times(x_, dresidual, false) + dgained * raw::cast(block_.gain.detach(), DType::f32);
    const int64_t inputs = linear_.weight.size(1);
    return {transpose(dw.alias({inputs, width()})), clone(dw.alias({width()}, inputs * width())),
            raw::sum_rows(dgained * raw::cast(w_transposed_, DType::f32)),
            large_product({dmerged, gained_transposed_, block_.weight.shape(), block_.gated()}, true), ddown};
  }

 private:
  int64_t width() const { return block_.gain.count(); }
  Tensor room(int64_t cols) const { return Tensor::empty({x_.size(0), cols}, x_.dtype(), x_.device()); }
  Halves z_halves() const { return col_halves(z_, block_.gated()); }

  // Leaves r dz in z's place, and returns the residual's gradient. z depends on the residual only through r, so the
  // second job has no product: dresidual = dy - residual * along / width.
  Tensor through_hidden_layer(const Tensor& dy) const {
    const Tensor along = row_sums(x_.size(0), block_.down.size(1), x_), dresidual = empty_like(dy);
    raw::run(dy.device(), HiddenProductBackwardJob{matrix(dy), matrix(block_.down), block_.hidden(dropout_), z_halves(),
                                                   inverse_rms_.data<float>(), matrix(along)});
    const Tensor total = raw::sum_rows(along);
    raw::run(dy.device(), OutputProductBackwardJob{.along = matrix(total),
                                                   .x = matrix(residual_),
                                                   .dy = matrix(dy),
                                                   .dx = matrix(dresidual),
                                                   .width = int(width())});
    return dresidual;
  }

  Layer linear_, block_;
  raw::Dropout dropout_;
  Tensor x_, w_transposed_, gained_transposed_, residual_, inverse_rms_, z_, h_;
};

}  // namespace

Tensor merged_layers(const Layer& stack) {
  const Layer &linear = stack.layers[0], &block = stack.layers[1];
  const std::vector<Tensor> inputs{linear.weight, linear.bias, block.gain, block.weight, block.down};
  const bool training = is_recorded(inputs);
  // The block runs in bf16. If a shorter batch takes it back to fp8, its ranges would be out of date, so they are
  // cleared. As with fp8's own kernels, that is no write that an earlier pass's backward need mind.
  const Tensor& ranges = block.options.fp8;
  if (training && ranges.defined()) raw::copy(ranges.shape(), raw::dense(ranges), {});
  Merged merged(linear, block);
  const Tensor y = merged.forward(stack.x, training);
  Layer rest{record("a linear and a residual_block", y, inputs,
                    [merged = std::move(merged)](const Tensor& dy) mutable { return merged.backward(dy); })};
  rest.layers.assign(stack.layers.begin() + 2, stack.layers.end());
  return layer_by_layer(rest);
}

}  // namespace dl::fused
