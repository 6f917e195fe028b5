// Whole layers on the fused kernels of days 15 and 16. Their backward passes put off the gradients of weights, so that
// one launch can do them all: those tensors hold nothing until finish_weight_gradients().
#pragma once

#include "backend/backend.hpp"
#include "device/fused_jobs.hpp"

namespace dl::backend {

// A layer's output, and the way back: from its gradient to those of the layer's tensors, in the order they are
// declared.
struct Pass {
  Tensor y;
  std::function<std::vector<Tensor>(const Tensor& dy)> backward;
};

// rms_norm(x) weight^T + bias. The gain, and with it the norm, is optional, and so is the bias.
struct LinearLayer {
  Tensor x, gain, weight, bias;
  double eps;
  bool wide;
};

struct BlockLayer {
  Tensor x, gain, expand, down;
  double eps;
  Activation activation;
  Dropout dropout;
  bool tf32;

  bool gated() const { return expand.size(0) != down.size(1); }
  HiddenLayer hidden() const { return {static_cast<int>(down.size(1)), activation, gated(), dropout.mask()}; }
};

// The hidden layer of z, and with dh the gradient by z. A gated z holds the gate and up side by side.
Tensor hidden_layer(Activation activation, bool gated, const Tensor& z, const Tensor& dh = {});

// For any shape, type and device. It puts nothing off.
Pass separate_kernels(const BlockLayer& layer);

// Whether a day's kernels should run the layer. They read weights early, which is safe only for leaves of the graph.
bool tiles_suit(const LinearLayer& layer);
bool slices_suit(const BlockLayer& layer);
bool tall_linear_suits(const LinearLayer& layer);
bool whole_block_suits(const BlockLayer& layer);

Pass tiled_linear(const LinearLayer& layer);
Pass sliced_block(const BlockLayer& layer);
Pass tall_linear(const LinearLayer& layer);
Pass whole_block(const BlockLayer& layer);

void finish_weight_gradients();

}  // namespace dl::backend
