#include "backend/fused.hpp"

#include <utility>

#include "device/fused_jobs.hpp"

namespace dl::backend {
namespace {

Matrix matrix(const Tensor& t, int64_t cols = -1) {
  if (!t.defined()) return {};
  return {t.buffer(), rows_of(t), cols < 0 ? t.size(-1) : cols, t.size(-1)};
}

// Private to a layer, so each row can start on 16 bytes, where it loads fastest.
Tensor padded(const Tensor& x, int64_t cols) {
  return Tensor::empty({rows_of(x), round_up(cols, 8)}, x.dtype(), x.device());
}

Tensor floats(Shape shape, const Tensor& beside) {
  return Tensor::empty(std::move(shape), DType::f32, beside.device());
}

template <int day>
bool suits(const Tensor& x, Offer<day> offer) {
  offer.type = x.dtype();
  offer.forced = is_chosen(day);
  return may_fuse() && is_16_bit(x.dtype()) && x.count() > 0 && offer.outputs > 0 &&
         offer_job(x.device(), typeid(offer), nullptr, &offer);
}

template <int day>
bool block_suits(const BlockLayer& layer) {
  const int64_t width = layer.x.size(-1), hidden = layer.down.size(1);
  return hidden > 0 && suits<day>(layer.x, {rows_of(layer.x), width, hidden, width, layer.gated(), true});
}

HiddenLayer hidden_layer(const BlockLayer& layer) { return {layer.activation, layer.gated(), layer.dropout.mask()}; }

BlockWeights weights_of(const BlockLayer& layer) {
  return {matrix(layer.gain), matrix(layer.expand), matrix(layer.down), static_cast<float>(layer.eps)};
}

// What forward keeps of a norm.
struct KeptNorm {
  Tensor gain, normed, inverse_rms;
  double eps;

  KeptNorm(const Tensor& x, const Tensor& gain, double eps) : gain(gain), eps(eps) {
    if (!gain.defined()) return;
    normed = padded(x, x.size(-1));
    inverse_rms = floats({rows_of(x)}, x);
  }
  FusedNorm job() const {
    return {matrix(gain), static_cast<float>(eps), matrix(normed, gain.count()), inverse_rms.data<float>()};
  }
  Tensor gradient_parts() const {
    return gain.defined() ? floats({divide_up(normed.size(0), tile_grain_rows), gain.count()}, gain) : Tensor();
  }
};

// ---- Work that is put off

struct PutOff {
  std::vector<GradientProduct> products;
  std::vector<PartialSums> sums;
  std::vector<Tensor> kept;  // all that those point into; the first has the layers' number type
};
thread_local PutOff put_off;

// A launch has one number type and one device.
void put_off_beside(const Tensor& x) {
  const std::vector<Tensor>& kept = put_off.kept;
  if (!kept.empty() && (kept[0].dtype() != x.dtype() || kept[0].device() != x.device())) finish_weight_gradients();
  put_off.kept.push_back(x);
}

Tensor put_off_product(const Tensor& dz, const Tensor& x, const Tensor& weight, const Tensor& dbias = {}) {
  Tensor dweight = floats(weight.shape(), weight);
  put_off.products.push_back(
      {matrix(dz, weight.size(0)), matrix(x, weight.size(1)), dweight.data<float>(), dbias.data<float>()});
  put_off.kept.insert(put_off.kept.end(), {dz, x, dweight, dbias});
  return dweight;
}

Tensor put_off_sum(const Tensor& parts, const Tensor& weight) {
  if (!parts.defined()) return {};
  Tensor total = floats(weight.shape(), weight);
  put_off.sums.push_back({matrix(parts), total.data<float>()});
  put_off.kept.insert(put_off.kept.end(), {parts, total});
  return total;
}

}  // namespace

void finish_weight_gradients() {
  const PutOff work = std::exchange(put_off, {});
  if (work.kept.empty()) return;
  run(work.kept[0].device(),
      WeightGradientsJob{work.kept[0].dtype(), work.products.data(), static_cast<int>(work.products.size()),
                         work.sums.data(), static_cast<int>(work.sums.size())});
}

bool tiles_suit(const LinearLayer& layer) {
  const Tensor& x = layer.x;
  return suits<15>(x, {rows_of(x), x.size(-1), 0, layer.weight.size(0), false, layer.gain.defined()});
}
bool tiles_suit(const BlockLayer& layer) { return block_suits<15>(layer); }
bool whole_block_suits(const BlockLayer& layer) { return !is_chosen(15) && block_suits<16>(layer); }

Pass tiled_linear(const LinearLayer& layer) {
  const Tensor& x = layer.x;
  const KeptNorm norm(x, layer.gain, layer.eps);
  const Shape shape = with_cols(x.shape(), layer.weight.size(0));
  const Tensor y = Tensor::empty(shape, layer.wide ? DType::f32 : x.dtype(), x.device());
  run(x.device(), TiledLinearJob{matrix(x), norm.job(), matrix(layer.weight), matrix(layer.bias), {}, matrix(y)});

  return {y, [=](const Tensor& dy) -> std::vector<Tensor> {
            const bool normed = layer.gain.defined();
            const Tensor dx = normed || x.tracks_grad() ? empty_like(x) : Tensor(), dgain = norm.gradient_parts();
            if (dx.defined()) {
              run(x.device(), TiledLinearBackwardJob{matrix(dy),
                                                     matrix(layer.weight),
                                                     matrix(x),
                                                     norm.job(),
                                                     {},
                                                     matrix(y),
                                                     matrix(layer.bias),
                                                     {},
                                                     matrix(dx),
                                                     matrix(dgain)});
            }
            put_off_beside(x);
            const Tensor dbias = layer.bias.defined() ? floats(layer.bias.shape(), x) : Tensor();
            const Tensor dweight = put_off_product(dy, normed ? norm.normed : x, layer.weight, dbias);
            return {dx, put_off_sum(dgain, layer.gain), dweight, dbias};
          }};
}

Pass tiled_block(const BlockLayer& layer) {
  const Tensor& x = layer.x;
  const int64_t expanded = layer.expand.size(0), hidden = layer.down.size(1);
  const KeptNorm norm(x, layer.gain, layer.eps);
  const Tensor z = padded(x, expanded), h = padded(x, hidden), y = empty_like(x);
  run(x.device(), TiledHiddenJob{matrix(x), norm.job(), matrix(layer.expand), hidden_layer(layer), matrix(z, expanded),
                                 matrix(h, hidden)});
  run(x.device(), TiledLinearJob{matrix(h, hidden), {}, matrix(layer.down), {}, matrix(x), matrix(y)});

  return {y, [=](const Tensor& dy) -> std::vector<Tensor> {
            const Tensor dz = empty_like(z), dots = floats({rows_of(x), divide_up(hidden, tile_grain_cols)}, x);
            run(x.device(), TiledHiddenBackwardJob{matrix(dy), matrix(layer.down), hidden_layer(layer),
                                                   matrix(z, expanded), matrix(dz, expanded), matrix(dots)});
            const Tensor dx = empty_like(x), dgain = norm.gradient_parts();
            run(x.device(), TiledLinearBackwardJob{matrix(dz, expanded),
                                                   matrix(layer.expand),
                                                   matrix(x),
                                                   norm.job(),
                                                   matrix(dots),
                                                   {},
                                                   {},
                                                   matrix(dy),
                                                   matrix(dx),
                                                   matrix(dgain)});
            put_off_beside(x);
            return {dx, put_off_sum(dgain, layer.gain), put_off_product(dz, norm.normed, layer.expand),
                    put_off_product(dy, h, layer.down)};
          }};
}

Pass whole_block(const BlockLayer& layer) {
  const Tensor& x = layer.x;
  const Tensor y = empty_like(x);
  run(x.device(), WholeBlockJob{matrix(x), weights_of(layer), hidden_layer(layer), matrix(y)});

  return {
      y, [=](const Tensor& dy) -> std::vector<Tensor> {
        const int parts = driver(x.device()).card.multiprocessors;
        const Tensor dx = empty_like(x), dgain = floats({parts, layer.gain.count()}, x);
        const Tensor dexpand = floats({parts, layer.expand.count()}, x);
        const Tensor ddown = floats({parts, layer.down.count()}, x);
        run(x.device(), WholeBlockBackwardJob{matrix(dy), matrix(x), weights_of(layer), hidden_layer(layer), matrix(dx),
                                              matrix(dgain), matrix(dexpand), matrix(ddown)});
        put_off_beside(layer.gain);
        return {dx, put_off_sum(dgain, layer.gain), put_off_sum(dexpand, layer.expand), put_off_sum(ddown, layer.down)};
      }};
}

}  // namespace dl::backend
