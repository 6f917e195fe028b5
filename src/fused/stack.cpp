// Day 20's path: several layers in a row as one op.
#include "autograd/graph.hpp"
#include "fused/deferred.hpp"
#include "fused/padding.hpp"
#include "fused/waiting_pass.hpp"

namespace dl::fused {
namespace {

// One layer of a stack, with the tensors that the kernels read and leave; see StackLayer.
struct Stacked {
  Layer layer;
  raw::Dropout dropout;
  int64_t rows, width, units;
  Tensor expand, down;  // with aligned rows
  bool is_padded = false;
  Tensor x, normed, z, h, inverse_rms, dy, dz, partial_sums;

  Stacked(const Layer& layer, int64_t rows, Padding& padding)
      : layer(layer),
        dropout(layer.draw_dropout()),
        rows(rows),
        width(layer.weight.size(is_first_linear() ? 0 : 1)),
        units(layer.is_block() ? layer.down.size(1) : layer.weight.size(is_first_linear() ? 1 : 0)) {
    const auto aligned = [&](const Tensor& weight) {
      const Tensor result = padded_weight(padding, weight, with_aligned_rows(weight));
      is_padded |= result.storage() != weight.storage();
      return result;
    };
    (is_first_linear() ? down : expand) = aligned(layer.weight);
    if (layer.is_block()) down = aligned(layer.down);
  }

  bool is_first_linear() const { return !layer.gain.defined(); }
  int64_t padded_rows() const { return round_up(rows, stack_rows); }

  // The kernels write whole tiles of rows, and the weights' gradients read only the real ones.
  Tensor room(int64_t cols) const {
    return Tensor::empty({padded_rows(), cols}, layer.weight.dtype(), layer.weight.device()).alias({rows, cols});
  }

  void make_room_for_forward() {
    if (down.defined()) h = room(round_up(units, 8));
    if (!expand.defined()) return;
    x = room(round_up(width, 8)), normed = room(round_up(width, 8)), z = room(layer.halves() * round_up(units, 64));
    inverse_rms = floats({padded_rows(), 4 * stack_blocks}, x);
  }

  void make_room_for_backward() {
    if (down.defined()) dy = room(round_up(width, 8));
    if (expand.defined()) dz = room(layer.halves() * round_up(units, 8));
    partial_sums = floats({padded_rows() / 8, width}, layer.weight);
  }

  // Backward reads no bias, and nothing of a first Linear, so it is no fault if those have changed.
  StackLayer job(bool forward) const {
    return {matrix(layer.gain),
            matrix(expand),
            forward || expand.defined() ? matrix(down) : Matrix(),
            forward ? matrix(layer.bias) : Matrix(),
            {int(units), layer.options.activation, layer.gated(), dropout.mask()},
            float(layer.eps),
            x.data<void>(),
            normed.data<void>(),
            h.data<void>(),
            dy.data<void>(),
            dz.data<void>(),
            z.data<void>(),
            inverse_rms.data<float>(),
            partial_sums.data<float>(),
            is_padded};
  }

  // Those of the gain, the weight, and the bias or down.
  Gradients gradients() const {
    if (is_first_linear()) {
      return {{},
              defer_product({dy, h, layer.weight.shape()}),
              layer.bias.defined() ? defer_sum(partial_sums, layer) : Tensor()};
    }
    Tensor dbias;
    const Tensor dweight =
        defer_product({dz, normed, layer.weight.shape(), layer.gated()}, layer.bias.defined() ? &dbias : nullptr);
    return {defer_sum(partial_sums, layer), dweight,
            layer.is_block() ? defer_product({dy, h, layer.down.shape()}) : dbias};
  }
};

// It goes forward if there is a y, and back if there is a dy.
Stack job_for(const std::vector<Stacked>& layers, const Tensor& x, const Tensor& y, const Tensor& dx,
              const Tensor& dy) {
  const Stacked& first = layers[0];
  Stack job{first.layer.weight.dtype(),
            int(first.rows),
            int(first.width),
            int(layers.size()),
            matrix(x),
            matrix(y),
            matrix(dx),
            matrix(dy)};
  for (int i = 0; i < job.count; ++i) job.layers[i] = layers[i].job(y.defined());
  return job;
}

}  // namespace

Tensor whole_stack(const Layer& stack) {
  const Tensor& x = stack.x;
  std::vector<Tensor> inputs{x};
  std::vector<Stacked> layers;
  Padding padding;
  for (const Layer& layer : stack.layers) {
    layers.emplace_back(layer, raw::rows_of(x), padding);
    inputs.insert(inputs.end(), {layer.gain, layer.weight, layer.is_block() ? layer.down : layer.bias});
  }
  // Outside a replayed step a copy may be kept, and then another kernel could read it early.
  padding.run(capture::current() != 0 ? Overlap::both_ends : Overlap::start, true);
  for (Stacked& layer : layers) {
    if (is_recorded(inputs)) layer.make_room_for_forward();
  }
  const Stacked& last = layers.back();
  const bool has_logits = !last.layer.is_block();
  const Tensor y = Tensor::empty(raw::with_cols(x.shape(), has_logits ? last.units : last.width),
                                 has_logits ? DType::f32 : x.dtype(), x.device());
  const StackJob job{job_for(layers, x, y, {}, {})};
  const bool may_wait = is_recorded(inputs) && has_logits && last.units <= most_classes;
  put_off_forward(y, x.dtype(), may_wait, [job, x, layers] { raw::run(x.device(), job); });

  return record("a stack of linear and residual_block layers", y, inputs, [=](const Tensor& dy) mutable {
    Gradients gradients{x.tracks_grad() ? empty_like(x) : Tensor()};
    for (Stacked& layer : layers) layer.make_room_for_backward();
    run_backward(dy, [&](const Tensor& logits, const InnerLoss& loss) {
      if (!logits.defined()) return raw::run(dy.device(), StackBackwardJob{job_for(layers, {}, {}, gradients[0], dy)});
      StackStepJob job{job_for(layers, x, logits, gradients[0], dy)};
      job.loss = loss;
      raw::run(dy.device(), job);
    });
    for (const Stacked& layer : layers) {
      for (const Tensor& gradient : layer.gradients()) gradients.push_back(gradient);
    }
    return gradients;
  });
}

}  // namespace dl::fused
