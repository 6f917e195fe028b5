// A residual block whose six products are in fp8, for bf16 tensors of any shape on any device. See day 17.
#include <utility>

#include "autograd/graph.hpp"
#include "fused/deferred.hpp"
#include "fused/fp8_jobs.hpp"
#include "fused/layers.hpp"
#include "fused/padding.hpp"

namespace dl::fused {
namespace {

// The block's tensors that are kept in fp8, in the order of their ranges.
enum class Which { normed, expand, down, h, dy, dz };
static_assert(int(Which::dz) + 1 == fp8_factors);

// One factor of a product.
struct Factor {
  Tensor stored, inverse_scale;
};

// A matrix in fp8, both ways round.
struct Fp8Matrix {
  Factor straight, transposed;
  Fp8Output output;

  Fp8Matrix(const Tensor& ranges, Which which, int64_t rows, int64_t cols, bool training) {
    const DType type = which < Which::dy ? DType::e4m3 : DType::e5m2;
    const Tensor inverse_scale = Tensor::empty({}, DType::f32, ranges.device());
    straight = {Tensor::empty({rows, cols}, type, ranges.device()), inverse_scale};
    if (training) transposed = {Tensor::empty({cols, rows}, type, ranges.device()), inverse_scale};
    output = {int(rows),
              int(cols),
              straight.stored.buffer(),
              transposed.stored.buffer(),
              inverse_scale.data<float>(),
              ranges.data<Fp8Range>() + int(which)};
  }
};

// a b^T + addend
Tensor fp8_product(const Factor& a, const Factor& b, DType type, const Tensor& addend = {}) {
  const int64_t m = a.stored.size(0), n = b.stored.size(0), k = a.stored.size(1);
  const Tensor c = Tensor::empty({m, n}, type, a.stored.device());
  const ProductJob stored{m,     n,    k,    a.stored.buffer(), b.stored.buffer(), addend.buffer(), c.buffer(),
                          false, true, false};
  return raw::compute(c, Fp8ProductJob{stored, a.inverse_scale.data<float>(), b.inverse_scale.data<float>()});
}

Tensor weight_gradient(const Tensor& weight, const Factor& dz, const Factor& x, bool gated) {
  if (!weight.tracks_grad()) return {};
  return large_product({.dz = dz.stored,
                        .x = x.stored,
                        .shape = weight.shape(),
                        .gated = gated,
                        .dz_scale = dz.inverse_scale,
                        .x_scale = x.inverse_scale},
                       is_leaf(weight));
}

// One pass through a block: what forward keeps, and the way back.
class Fp8Block {
 public:
  // Outside training a block measures its tensors afresh, so it neither reads nor changes what training remembers.
  Fp8Block(const Layer& layer, bool training)
      : layer_(layer),
        dropout_(layer.draw_dropout()),
        ranges_(training ? layer.options.fp8 : fp8_ranges(layer.x.device())),
        rows_(round_up(raw::rows_of(layer.x), fp8_grain)),
        width_(round_up(layer.x.size(-1), fp8_grain)),
        units_(round_up(layer.down.size(1), fp8_grain)) {}

  Tensor forward(bool training) {
    const Tensor x = resized(layer_.x, {rows_, width_}), gain = resized(layer_.gain, {width_});
    const Layer padded = with_padded_weights(layer_, {layer_.halves() * units_, width_}, {width_, units_});
    const Fp8Matrix normed(ranges_, Which::normed, rows_, width_, training);
    const Fp8Matrix expand(ranges_, Which::expand, layer_.halves() * units_, width_, training);
    const Fp8Matrix down(ranges_, Which::down, width_, units_, training);
    const Fp8Cast norm{normed.output, x.data<BFloat16>(), gain.data<BFloat16>(), int(layer_.x.size(-1)),
                       float(layer_.eps)};
    raw::run(
        x.device(),
        Fp8CastJob{
            3, {norm, {expand.output, padded.weight.data<BFloat16>()}, {down.output, padded.down.data<BFloat16>()}}});

    z_ = fp8_product(normed.straight, expand.straight, DType::bf16);
    const Fp8Matrix h(ranges_, Which::h, rows_, units_, training);
    hidden_layer(h);
    normed_ = normed.transposed, expand_ = expand.transposed, down_ = down.transposed, h_ = h.transposed;
    return resized(fp8_product(h.straight, down.straight, DType::bf16, x), layer_.x.shape());
  }

  // Memory is at its fullest here, so each tensor is let go after its last use.
  Gradients backward(const Tensor& given_dy) {
    const Tensor padded_dy = resized(given_dy, {rows_, width_});
    Fp8Matrix dy(ranges_, Which::dy, rows_, width_, true);
    raw::run(z_.device(), Fp8CastJob{1, {{dy.output, padded_dy.data<BFloat16>()}}});
    const Tensor ddown = weight_gradient(layer_.down, take(dy.transposed), take(h_), false);

    Tensor dh = fp8_product(take(dy.straight), take(down_), DType::bf16);
    Fp8Matrix dz(ranges_, Which::dz, rows_, z_.size(1), true);
    hidden_layer(dz, take(dh));
    z_ = {};
    const Tensor dnormed = resized(fp8_product(take(dz.straight), take(expand_), DType::bf16), layer_.x.shape());
    const raw::NormGradients d = block_norm_backward(layer_, dnormed, given_dy);
    return {d.x, d.gain, weight_gradient(layer_.weight, dz.transposed, normed_, layer_.gated()), ddown};
  }

 private:
  void hidden_layer(const Fp8Matrix& out, const Tensor& dh = {}) const {
    raw::run(z_.device(),
             Fp8HiddenJob{out.output, layer_.hidden(dropout_), int(units_), z_.data<BFloat16>(), dh.data<BFloat16>()});
  }

  Layer layer_;
  raw::Dropout dropout_;
  Tensor ranges_;
  int64_t rows_, width_, units_;  // padded
  Tensor z_;
  Factor normed_, expand_, down_, h_;  // transposed, as backward takes them
};

}  // namespace

Tensor fp8_block(const Layer& layer) {
  const bool training = is_recorded({layer.x, layer.gain, layer.weight, layer.down});
  Fp8Block block(layer, training);
  const Tensor y = block.forward(training);
  return record_layer(layer, y, [block = std::move(block)](const Tensor& dy) mutable { return block.backward(dy); });
}

}  // namespace dl::fused
