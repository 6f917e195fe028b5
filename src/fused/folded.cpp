// Day 18's path for layers in a row: each block is two products each way, with its norm and residual folded into them.
// Chained, the two are one kernel. Between the layers, rows stay padded to 16 bytes.
#include <utility>

#include "autograd/graph.hpp"
#include "fused/deferred.hpp"
#include "fused/large_jobs.hpp"
#include "fused/padding.hpp"

namespace dl::fused {
namespace {

// One block, or a first Linear, which has only a `down` and a bias, and its input for h.
struct Folded {
  Layer layer;
  raw::Dropout dropout;
  int64_t rows, width;
  bool is_chained;                  // then z and h are made only in backward
  Tensor gain, expand, down, bias;  // padded
  Tensor x, gained, squares, inverse_rms, z, h;

  Folded(const Layer& layer, int64_t rows, bool is_chained, Padding& padding)
      : layer(layer),
        dropout(layer.draw_dropout()),
        rows(rows),
        width(last_weight().size(0)),
        is_chained(is_chained && layer.is_block()) {
    const int64_t cols = padded_size(width), units = padded_size(last_weight().size(1));
    const auto padded = [&](const Tensor& weight, const Shape& shape, int64_t halves = 1) {
      return weight.defined() ? padded_weight(padding, weight, shape, halves) : Tensor();
    };
    gain = padded(layer.gain, {cols}), bias = padded(layer.bias, {cols}), down = padded(last_weight(), {cols, units});
    if (layer.is_block()) expand = padded(layer.weight, {layer.halves() * units, cols}, layer.halves());
  }

  static int64_t padded_size(int64_t size) { return round_up(size, 8); }
  const Tensor& last_weight() const { return layer.is_block() ? layer.down : layer.weight; }
  Tensor room(int64_t cols) const { return Tensor::empty({rows, cols}, down.dtype(), down.device()); }
  Tensor col_sums() const { return floats({divide_up(rows, 16), width}, down); }

  // Has the job that makes this block's x do the first half of its norm.
  void follow(OutputProductJob& job) {
    gained = room(gain.count()), squares = row_sums(rows, gain.count(), down);
    job.next_gain = matrix(gain), job.gained = matrix(gained), job.squares = matrix(squares);
  }

  Tensor forward(Folded* next, bool training) {
    if (layer.is_block() && training) inverse_rms = floats({rows}, down);
    if (layer.is_block() && !is_chained) make_room_for_hidden(training);
    const Tensor y = room(down.size(0));
    OutputProductJob output{matrix(h), matrix(down), matrix(bias), matrix(x), matrix(y)};
    if (next != nullptr) next->follow(output);
    if (is_chained) {
      raw::run(y.device(), ChainedProductsJob{hidden_job(), output, row_halves(expand, layer.gated())});
    } else {
      if (layer.is_block()) raw::run(y.device(), hidden_job());
      raw::run(y.device(), output);
    }
    squares = {};
    return y;
  }

  // Leaves dz in z's place, and returns dx.
  Tensor backward(const Tensor& dy, const Tensor& dgain_partials, const Tensor& dbias_partials) {
    if (is_chained) make_room_for_hidden(true);
    const Tensor along = is_chained ? Tensor() : row_sums(rows, h.size(1), down), dx = empty_like(dy);
    const HiddenProductBackwardJob first{
        matrix(dy), matrix(down), layer.hidden(dropout), z_halves(), inverse_rms.data<float>(), matrix(along)};
    const OutputProductBackwardJob second{
        matrix(z),  matrix(expand),         matrix(along),          matrix(x), matrix(gain), matrix(dy),
        matrix(dx), matrix(dgain_partials), matrix(dbias_partials), int(width)};
    if (is_chained) {
      raw::run(dy.device(),
               ChainedProductsBackwardJob{first, second, row_halves(expand, layer.gated()), matrix(gained), matrix(h)});
    } else {
      raw::run(dy.device(), first);
      raw::run(dy.device(), second);
    }
    return dx;
  }

 private:
  void make_room_for_hidden(bool with_z) {
    h = room(down.size(1));
    if (with_z) z = room(expand.size(0));
  }

  Halves z_halves() const { return col_halves(z, layer.gated()); }

  HiddenProductJob hidden_job() const {
    return {matrix(gained), matrix(expand),   layer.hidden(dropout),    z_halves(), matrix(h), matrix(squares),
            int(width),     float(layer.eps), inverse_rms.data<float>()};
  }
};

Tensor weight_gradient(const Tensor& weight, const Tensor& dz, const Tensor& x, bool gated, bool is_private = true) {
  return weight.tracks_grad() ? defer_product({dz, x, weight.shape(), gated, is_private, true}) : Tensor();
}

// The gradients of each layer's gain, weight, and down or bias, after that of x. Each layer is let go when it is done.
Gradients backward(std::vector<Folded> layers, const Tensor& given, const Shape& x_shape, bool x_is_private) {
  Gradients gradients(1 + 3 * layers.size());
  bool dy_is_private = is_private(given);
  Tensor dy = resized(given, {layers[0].rows, layers[0].down.size(0)});
  const Tensor dbias_partials = layers[0].bias.defined() ? layers[0].col_sums() : Tensor();
  for (; !layers.empty() && layers.back().layer.is_block(); layers.pop_back()) {
    Folded& block = layers.back();
    const Layer& layer = block.layer;
    const Tensor dgain_partials = block.col_sums();
    const Tensor dx = block.backward(dy, dgain_partials, layers.size() == 2 ? dbias_partials : Tensor());
    Tensor* own = &gradients[3 * layers.size() - 2];
    own[0] = defer_sum(dgain_partials, layer);
    own[1] = weight_gradient(layer.weight, block.z, block.gained, layer.gated());
    own[2] = weight_gradient(layer.down, dy, block.h, false, dy_is_private);
    dy = dx, dy_is_private = true;
  }
  if (layers.empty()) {
    gradients[0] = resized(dy, x_shape);
    return gradients;
  }
  gradients[2] = weight_gradient(layers[0].layer.weight, dy, layers[0].h, false, x_is_private);
  gradients[3] = defer_sum(dbias_partials, layers[0].layer);
  return gradients;
}

// Blocks, after a plain Linear or not.
Tensor run_folded(const Tensor& given, std::span<const Layer> given_layers, bool is_chained) {
  const int64_t rows = raw::rows_of(given);
  std::vector<Tensor> inputs{given};
  std::vector<Folded> layers;
  Padding padding;
  for (const Layer& layer : given_layers) {
    layers.emplace_back(layer, rows, is_chained, padding);
    inputs.insert(inputs.end(), {layer.gain, layer.weight, layer.is_block() ? layer.down : layer.bias});
  }
  padding.run(Overlap::start, true);
  const bool training = is_recorded(inputs);

  Tensor x = resized(given, {rows, Folded::padded_size(given.size(-1))}, 1, Overlap::both_ends);
  const bool x_is_private = x.storage() != given.storage();
  if (layers[0].layer.is_block()) {  // no product has made its x, so one over an empty k prepares its norm
    OutputProductJob job{.residual = matrix(x)};
    layers[0].follow(job);
    raw::run(x.device(), job);
  }
  for (size_t i = 0; i < layers.size(); ++i) {
    Folded& now = layers[i];
    (now.layer.is_block() ? now.x : now.h) = x;
    x = now.forward(i + 1 < layers.size() ? &layers[i + 1] : nullptr, training);
    if (!training) now.x = now.gained = now.h = {};
  }

  const Tensor y = resized(x, raw::with_cols(given.shape(), layers[0].width), 1, Overlap::both_ends);
  const char* name = layers.size() == 1 ? "residual_block" : "a stack of linear and residual_block layers";
  return record(name, y, inputs, [layers, x_shape = given.shape(), x_is_private](const Tensor& dy) mutable {
    return backward(std::exchange(layers, {}), dy, x_shape, x_is_private);
  });
}

// A stack's last Linear has too few outputs for these kernels, and is planned by itself.
Tensor run_block_or_stack(const Layer& layer, bool is_chained) {
  if (!layer.is_stack()) return run_folded(layer.x, {&layer, 1}, is_chained);
  if (layer.layers.back().is_block()) return run_folded(layer.x, layer.layers, is_chained);
  Layer last = layer.layers.back();
  last.x = run_folded(layer.x, std::span(layer.layers).first(layer.layers.size() - 1), is_chained);
  return run_best_path(last);
}

}  // namespace

Tensor folded_products(const Layer& layer) { return run_block_or_stack(layer, false); }
Tensor chained_products(const Layer& layer) { return run_block_or_stack(layer, true); }

}  // namespace dl::fused
