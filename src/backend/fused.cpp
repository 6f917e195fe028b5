#include "backend/fused.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

namespace dl::backend {
namespace {

Matrix matrix(const Tensor& t) {
  return t.defined() ? Matrix(t.buffer(), rows_of(t), t.size(-1), t.size(-1)) : Matrix();
}

// The upper and lower halves of a weight, and the left and right halves of a z.
Halves row_halves(const Tensor& t, bool gated) {
  if (!gated) return {matrix(t)};
  const int64_t rows = t.size(0) / 2, cols = t.size(1);
  return {Matrix(t.buffer(), rows, cols, cols), Matrix(t.buffer() + rows * cols, rows, cols, cols)};
}

Halves col_halves(const Tensor& t, bool gated) {
  if (!gated) return {matrix(t)};
  const int64_t rows = t.size(0), cols = t.size(1) / 2;
  return {Matrix(t.buffer(), rows, cols, 2 * cols), Matrix(t.buffer() + cols, rows, cols, 2 * cols)};
}

// Private to a layer, so each row, and each half of one, can start on 16 bytes, where it loads fastest.
Tensor padded(const Tensor& x, int64_t cols, int halves = 1) {
  return Tensor::empty({rows_of(x), halves * round_up(cols, 8)}, x.dtype(), x.device());
}

Tensor floats(Shape shape, const Tensor& beside) {
  return Tensor::empty(std::move(shape), DType::f32, beside.device());
}

template <int day>
bool suits(const Tensor& x, Offer<day> offer) {
  offer.type = x.dtype();
  offer.forced = is_chosen(day);
  const bool fits_ints = offer.rows < 1 << 30 && std::max({offer.inputs, offer.hidden, offer.outputs}) < 1 << 16;
  return may_fuse() && is_16_bit(x.dtype()) && fits_ints && x.count() > 0 && offer.outputs > 0 &&
         offer_job(x.device(), typeid(offer), nullptr, &offer);
}

template <int day>
bool linear_suits(const LinearLayer& layer) {
  const Tensor& x = layer.x;
  return suits<day>(x, {rows_of(x), x.size(-1), 0, layer.weight.size(0), false, layer.gain.defined()});
}

Tensor output_of(const LinearLayer& layer) {
  const Tensor& x = layer.x;
  return Tensor::empty(with_cols(x.shape(), layer.weight.size(0)), layer.wide ? DType::f32 : x.dtype(), x.device());
}

template <int day>
bool block_suits(const BlockLayer& layer) {
  const int64_t width = layer.x.size(-1), hidden = layer.down.size(1);
  return hidden > 0 && suits<day>(layer.x, {rows_of(layer.x), width, hidden, width, layer.gated(), true});
}

BlockWeights weights_of(const BlockLayer& layer) {
  return {matrix(layer.gain), row_halves(layer.expand, layer.gated()), matrix(layer.down),
          static_cast<float>(layer.eps)};
}

// A block's expand and down as its products read them: padded copies, if enough tiles will read enough of them.
std::pair<Tensor, Tensor> weights_to_read(const BlockLayer& layer) {
  const bool pays = rows_of(layer.x) >= 128 && layer.expand.count() + layer.down.count() >= 200'000;
  const auto stand_in = [&](const Tensor& w) { return pays && matrix(w).grain < 8 ? padded(w, w.size(1)) : Tensor(); };
  const Tensor expand = stand_in(layer.expand), down = stand_in(layer.down);
  if (expand.defined() || down.defined()) {
    run(layer.x.device(), PadWeightsJob{{matrix(layer.expand), matrix(layer.down)}, {matrix(expand), matrix(down)}});
  }
  return {expand.defined() ? expand : layer.expand, down.defined() ? down : layer.down};
}

// What forward keeps of a norm, if there is one.
struct KeptNorm {
  Tensor gain, inverse_rms;
  double eps;

  KeptNorm(const Tensor& x, const Tensor& gain, double eps)
      : gain(gain), inverse_rms(gain.defined() ? floats({rows_of(x)}, x) : Tensor()), eps(eps) {}
  FusedNorm job() const { return {matrix(gain), static_cast<float>(eps), inverse_rms.data<float>()}; }
  Tensor gradient_parts() const {
    return gain.defined() ? floats({divide_up(inverse_rms.count(), tile_grain_rows), gain.count()}, gain) : Tensor();
  }
};

// ---- Work that is put off

struct PutOff {
  std::vector<GradientProduct> products;
  std::vector<PartialSums> sums;
  std::vector<FoldedGradient> folded;  // these need the sums
  std::vector<Tensor> kept;            // all that those point into; the first has the layers' number type
};
thread_local PutOff put_off;

// A launch has one number type and one device.
void put_off_beside(const Tensor& x) {
  const std::vector<Tensor>& kept = put_off.kept;
  if (!kept.empty() && (kept[0].dtype() != x.dtype() || kept[0].device() != x.device())) finish_weight_gradients();
  put_off.kept.push_back(x);
}

Tensor put_off_product(const Tensor& dz, const Tensor& x, const Tensor& weight, bool gated, const Tensor& dbias = {}) {
  Tensor dweight = floats(weight.shape(), weight);
  for (int i = 0; i < (gated ? 2 : 1); ++i) {
    put_off.products.push_back(
        {col_halves(dz, gated).half[i], matrix(x), row_halves(dweight, gated).half[i], dbias.data<float>()});
  }
  put_off.kept.insert(put_off.kept.end(), {dz, x, dweight, dbias});
  return dweight;
}

Tensor put_off_sum(const Tensor& parts) {
  if (!parts.defined()) return {};
  Tensor total = floats({parts.size(1)}, parts);
  put_off.sums.push_back({matrix(parts), total.data<float>()});
  put_off.kept.insert(put_off.kept.end(), {parts, total});
  return total;
}

Tensor gradient_for(const Tensor& weight) { return weight.defined() ? floats(weight.shape(), weight) : Tensor(); }

// Room for each of `count` blocks to leave its part of a FoldedGradient.
Tensor folded_parts(int count, const Tensor& weight, int64_t units = 0) {
  return floats({count, (weight.size(0) + units) * round_up(weight.size(1), 8)}, weight);
}

// The gradients of the gain, the weight and down.
std::vector<Tensor> put_off_folded(const Tensor& parts, const Tensor& gain, const Tensor& weight, const Tensor& down) {
  put_off_beside(weight);
  const int64_t width = weight.size(1), stride = round_up(width, 8), rows = parts.size(1) / stride;
  const Tensor sums = put_off_sum(parts);
  const Tensor dgain = gradient_for(gain), dweight = gradient_for(weight), ddown = gradient_for(down);
  put_off.folded.push_back({Matrix(sums.buffer(), rows, width, stride), matrix(weight), matrix(gain),
                            dweight.data<float>(), dgain.data<float>(), ddown.data<float>()});
  put_off.kept.insert(put_off.kept.end(), {gain, dgain, dweight, ddown});
  return {dgain, dweight, ddown};
}

}  // namespace

void finish_weight_gradients() {
  const PutOff work = std::exchange(put_off, {});
  if (work.kept.empty()) return;
  run(work.kept[0].device(),
      WeightGradientsJob{work.kept[0].dtype(), work.products.data(), static_cast<int>(work.products.size()),
                         work.sums.data(), static_cast<int>(work.sums.size())});
  if (work.folded.empty()) return;
  run(work.kept[0].device(), UnfoldJob{work.folded.data(), static_cast<int>(work.folded.size())});
}

bool tiles_suit(const LinearLayer& layer) { return linear_suits<15>(layer); }
bool tall_linear_suits(const LinearLayer& layer) { return !is_chosen(15) && linear_suits<16>(layer); }
bool tiles_suit(const BlockLayer& layer) { return block_suits<15>(layer); }
bool whole_block_suits(const BlockLayer& layer) {
  if (layer.dropout.key.defined() && rows_of(layer.x) * layer.down.size(1) >= int64_t{1} << 32) return false;
  return !is_chosen(15) && (block_suits<18>(layer) || (!is_chosen(18) && block_suits<16>(layer)));
}

Pass tiled_linear(const LinearLayer& layer) {
  const Tensor& x = layer.x;
  const KeptNorm norm(x, layer.gain, layer.eps);
  const Tensor y = output_of(layer);
  run(x.device(), TiledLinearJob{matrix(x), norm.job(), matrix(layer.weight), matrix(layer.bias), {}, matrix(y)});

  return {y, [=](const Tensor& dy) -> std::vector<Tensor> {
            const Tensor normed = layer.gain.defined() ? padded(x, x.size(-1)) : Tensor(),
                         dgain = norm.gradient_parts();
            const Tensor dx = normed.defined() || x.tracks_grad() ? empty_like(x) : Tensor();
            const bool kernel_rounds = layer.wide && dx.defined();
            const Tensor dz = kernel_rounds ? padded(x, y.size(-1)) : cast(dy, x.dtype());
            if (dx.defined()) {
              run(x.device(), TiledLinearBackwardJob{matrix(dy),
                                                     {matrix(layer.weight)},
                                                     matrix(x),
                                                     norm.job(),
                                                     {},
                                                     matrix(y),
                                                     matrix(layer.bias),
                                                     {},
                                                     matrix(dx),
                                                     matrix(normed),
                                                     matrix(dgain),
                                                     kernel_rounds ? matrix(dz) : Matrix()});
            }
            put_off_beside(x);
            const Tensor dbias = gradient_for(layer.bias);
            const Tensor dweight = put_off_product(dz, normed.defined() ? normed : x, layer.weight, false, dbias);
            return {dx, put_off_sum(dgain), dweight, dbias};
          }};
}

Pass tiled_block(const BlockLayer& layer) {
  const Tensor& x = layer.x;
  const int64_t hidden = layer.down.size(1);
  const bool gated = layer.gated();
  Tensor expand, down;
  std::tie(expand, down) = weights_to_read(layer);
  const KeptNorm norm(x, layer.gain, layer.eps);
  const Tensor z = padded(x, hidden, gated ? 2 : 1), h = padded(x, hidden), y = empty_like(x);
  run(x.device(), TiledHiddenJob{matrix(x), norm.job(), row_halves(expand, gated), layer.hidden(), col_halves(z, gated),
                                 matrix(h)});
  run(x.device(), TiledLinearJob{matrix(h), {}, matrix(down), {}, matrix(x), matrix(y)});

  return {y, [=](const Tensor& dy) -> std::vector<Tensor> {
            const Tensor dz = empty_like(z), dots = floats({rows_of(x), divide_up(hidden, tile_grain_cols)}, x);
            run(x.device(), TiledHiddenBackwardJob{matrix(dy), matrix(down), layer.hidden(), col_halves(z, gated),
                                                   col_halves(dz, gated), matrix(dots)});
            const Tensor dx = empty_like(x), normed = padded(x, x.size(-1)), dgain = norm.gradient_parts();
            run(x.device(), TiledLinearBackwardJob{matrix(dz),
                                                   row_halves(expand, gated),
                                                   matrix(x),
                                                   norm.job(),
                                                   matrix(dots),
                                                   {},
                                                   {},
                                                   matrix(dy),
                                                   matrix(dx),
                                                   matrix(normed),
                                                   matrix(dgain)});
            put_off_beside(x);
            return {dx, put_off_sum(dgain), put_off_product(dz, normed, layer.expand, gated),
                    put_off_product(dy, h, layer.down, false)};
          }};
}

Pass tall_linear(const LinearLayer& layer) {
  const auto weights = [layer] {
    return LinearWeights{matrix(layer.gain), matrix(layer.weight), matrix(layer.bias), static_cast<float>(layer.eps)};
  };
  const Tensor &x = layer.x, y = output_of(layer);
  run(x.device(), TallLinearJob{matrix(x), weights(), matrix(y)});

  return {y, [=](const Tensor& dy) -> std::vector<Tensor> {
            const int blocks = tall_backward_blocks(x.size(-1)) * driver(x.device()).card.multiprocessors;
            const Tensor dx = x.tracks_grad() ? empty_like(x) : Tensor(), parts = folded_parts(blocks, layer.weight);
            const Tensor dbias = layer.bias.defined() ? floats({blocks, y.size(-1)}, x) : Tensor();
            run(x.device(),
                TallLinearBackwardJob{matrix(dy), matrix(x), weights(), matrix(dx), matrix(parts), matrix(dbias)});
            const std::vector<Tensor> d = put_off_folded(parts, layer.gain, layer.weight, {});
            return {dx, d[0], d[1], put_off_sum(dbias)};
          }};
}

Pass whole_block(const BlockLayer& layer) {
  const Tensor& x = layer.x;
  const Tensor y = empty_like(x), inverse_rms = floats({rows_of(x)}, x);
  run(x.device(), WholeBlockJob{matrix(x), weights_of(layer), layer.hidden(), matrix(y), inverse_rms.data<float>()});

  return {y, [=](const Tensor& dy) -> std::vector<Tensor> {
            int count = driver(x.device()).card.multiprocessors;
            const Tensor dx = empty_like(x), parts = folded_parts(count, layer.expand, layer.down.size(1));
            run(x.device(), WholeBlockBackwardJob{matrix(dy), matrix(x), weights_of(layer), layer.hidden(),
                                                  inverse_rms.data<float>(), matrix(dx), matrix(parts), &count});
            const std::vector<Tensor> d =
                put_off_folded(parts.view({count, parts.size(1)}), layer.gain, layer.expand, layer.down);
            return {dx, d[0], d[1], d[2]};
          }};
}

}  // namespace dl::backend
