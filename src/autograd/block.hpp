// The residual block, as one op.
#pragma once

#include "autograd/linear.hpp"

namespace dl {

struct BlockOptions {
  Activation activation = Activation::gelu_tanh;
  double dropout = 0;  // on the hidden layer
  Tensor keys = {};    // a key_source(), if there is dropout
  bool tf32 = false;
  Tensor fp8 = {};  // an fp8_ranges() of the block's own, to have its products in fp8; for residual_block() in bf16
};

// What a block remembers of the sizes of its tensors, from which their scales follow. Each recorded pass updates it.
Tensor fp8_ranges(Device device = Device::cpu);

// down(hidden(x)), from primitive ops. `down` is [width, hidden]. With `expand` of [2 hidden, width], the gate's rows
// first, the hidden layer is activation(gate) * up. With [hidden, width] it is a plain activation.
Tensor feed_forward(const Tensor& x, const Tensor& expand, const Tensor& down, const BlockOptions& options = {});

// x + feed_forward(rms_norm(x)).
Tensor residual_block(const Tensor& x, const Tensor& gain, const Tensor& expand, const Tensor& down,
                      const BlockOptions& options = {});

}  // namespace dl
