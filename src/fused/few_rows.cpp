// Day 15's paths and day 20's head, for layers whose products are too small to fill the card.
#include "autograd/graph.hpp"
#include "fused/deferred.hpp"
#include "fused/padding.hpp"
#include "fused/waiting_pass.hpp"

namespace dl::fused {
namespace {

// Private to a layer, so each row, and each half of one, can start on 16 bytes.
Tensor aligned_rows(const Tensor& x, int64_t cols, int64_t halves = 1) {
  return Tensor::empty({raw::rows_of(x), halves * round_up(cols, 8)}, x.dtype(), x.device());
}

// Room for what a norm's backward pass leaves, if there is a norm.
struct Leftovers {
  Tensor normed, dgain_partials;

  Leftovers(const Tensor& x, const Tensor& gain) {
    if (!gain.defined()) return;
    normed = aligned_rows(x, gain.count());
    dgain_partials = floats({divide_up(raw::rows_of(x), NormLeftovers::partial_rows), gain.count()}, x);
  }
  NormLeftovers job() const { return {matrix(normed), matrix(dgain_partials)}; }
};

// Defers those of a Linear's gain, weight and bias.
Gradients linear_gradients(const Layer& layer, const Tensor& dx, const Tensor& dz, const Leftovers& left) {
  Tensor dbias;
  const bool normed = layer.gain.defined();
  const Tensor dweight = defer_product(
      {.dz = dz, .x = normed ? left.normed : layer.x, .shape = layer.weight.shape(), .is_private = normed},
      layer.bias.defined() ? &dbias : nullptr);
  return {dx, defer_sum(left.dgain_partials, layer), dweight, dbias};
}

}  // namespace

Tensor tiled_linear(const Layer& layer) {
  const Tensor &x = layer.x, y = output_of(layer);
  const Tensor inverse_rms = layer.gain.defined() ? floats({raw::rows_of(x)}, x) : Tensor();
  const auto norm = [layer, inverse_rms] {
    return FusedNorm{matrix(layer.gain), static_cast<float>(layer.eps), inverse_rms.data<float>()};
  };
  raw::run(x.device(), TiledLinearJob{matrix(x), norm(), matrix(layer.weight), matrix(layer.bias), matrix(y)});

  return record_layer(layer, y, [=](const Tensor& dy) -> std::vector<Tensor> {
    const Leftovers left(x, layer.gain);
    const Tensor dx = layer.gain.defined() || x.tracks_grad() ? empty_like(x) : Tensor();
    const bool kernel_rounds = layer.wide && dx.defined();
    const Tensor dz = kernel_rounds ? aligned_rows(x, y.size(-1)) : raw::cast(dy, x.dtype());
    if (dx.defined()) {
      raw::run(x.device(),
               TiledLinearBackwardJob{matrix(dy), matrix(x), norm(), matrix(layer.weight), matrix(layer.bias),
                                      matrix(y), matrix(dx), left.job(), kernel_rounds ? matrix(dz) : Matrix()});
    }
    return linear_gradients(layer, dx, dz, left);
  });
}

Tensor head(const Layer& layer) {
  const Tensor &x = layer.x, y = output_of(layer);
  // Backward reads no bias, so it is no fault if that has changed.
  const auto job_for = [layer](const Tensor& logits) {
    return HeadJob{matrix(layer.x),
                   matrix(layer.gain),
                   matrix(layer.weight),
                   float(layer.eps),
                   logits.defined() ? matrix(layer.bias) : Matrix(),
                   matrix(logits)};
  };
  put_off_forward(y, x.dtype(), is_recorded({x, layer.gain, layer.weight, layer.bias}),
                  [job = job_for(y), layer] { raw::run(layer.x.device(), job); });

  return record_layer(layer, y, [=, outputs = y.size(-1)](const Tensor& dy) -> std::vector<Tensor> {
    const Leftovers left(x, layer.gain);
    const Tensor dx = empty_like(x), dz = aligned_rows(x, outputs);
    run_backward(dy, [&](const Tensor& logits, const InnerLoss& loss) {
      HeadJob job = job_for(logits);
      job.dy = matrix(dy), job.dx = matrix(dx), job.rounded_dy = matrix(dz);
      job.leftovers = left.job(), job.loss = loss;
      raw::run(x.device(), job);
    });
    return linear_gradients(layer, dx, dz, left);
  });
}

Tensor split_k_block(const Layer& layer) {
  const raw::Dropout dropout = layer.draw_dropout();
  const Tensor& x = layer.x;
  const bool gated = layer.gated();
  const int64_t rows = raw::rows_of(x), units = layer.down.size(1), halves = layer.halves();
  // Padding the weights pays if enough blocks of threads will read enough of them.
  const bool pads = rows >= 128 && layer.weight.count() + layer.down.count() >= 200'000;
  const Layer read =
      pads ? with_padded_weights(layer, with_aligned_rows(layer.weight), with_aligned_rows(layer.down)) : layer;
  const Tensor y = empty_like(x), inverse_rms = floats({rows}, x), h = aligned_rows(x, units);
  const Tensor z = Tensor::empty({round_up(rows, 64), halves * round_up(units, 16)}, x.dtype(), x.device());
  raw::run(x.device(), SplitKBlockJob{matrix(x), weights_of(read, gated), layer.hidden(dropout), matrix(y),
                                      inverse_rms.data<float>(), matrix(z), matrix(h)});

  return record_layer(layer, y, [=](const Tensor& dy) -> std::vector<Tensor> {
    const bool dy_is_private = is_private(dy);
    const Tensor dx = empty_like(x), dz = aligned_rows(x, units, halves);
    const Leftovers left(x, layer.gain);
    raw::run(x.device(), SplitKBlockBackwardJob{matrix(dy), matrix(x), weights_of(read, gated), layer.hidden(dropout),
                                                inverse_rms.data<float>(), matrix(z), matrix(dx), col_halves(dz, gated),
                                                left.job()});
    const Tensor ddown = defer_product({dy, h, layer.down.shape(), false, dy_is_private});
    settle_products();  // that job lets nothing start until all before it have ended
    return {dx, defer_sum(left.dgain_partials, layer), defer_product({dz, left.normed, layer.weight.shape(), gated}),
            ddown};
  });
}

}  // namespace dl::fused
