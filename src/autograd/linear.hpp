// Matrix products. A weight is [outputs, inputs], and x is any number of rows of `inputs` elements.
#pragma once

#include "autograd/norm.hpp"
#include "math/activation.hpp"
#include "tensor/tensor.hpp"

namespace dl {

Tensor matmul(const Tensor& a, const Tensor& b);  // [..., k] times [k, n]

struct LinearOptions {
  Activation activation = Activation::identity;
  bool wide_output = false;  // give the result in the compute type, as logits should be
  bool tf32 = false;
};

// activation(x weight^T + bias). The bias may be undefined.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const LinearOptions& options = {});

// linear(rms_norm(x)), as one op where a kernel can do that.
Tensor norm_linear(const Tensor& x, const Tensor& gain, const Tensor& weight, const Tensor& bias,
                   const LinearOptions& options = {}, double eps = default_norm_eps);

}  // namespace dl
