#include "autograd/norm.hpp"

#include "autograd/graph.hpp"
#include "autograd/require.hpp"
#include "backend/backend.hpp"

namespace dl {

Tensor rms_norm(const Tensor& x, const Tensor& gain, double eps) {
  require_fits("rms_norm", x, gain, 1, 0);
  return record("rms_norm", backend::norm_forward(x, gain, {}, eps), {x, gain}, [=](const Tensor& dy) {
    const backend::NormGradients d = backend::norm_backward(dy, x, gain, false, eps);
    return Gradients{d.x, d.gain};
  });
}

Tensor layer_norm(const Tensor& x, const Tensor& gain, const Tensor& bias, double eps) {
  require_fits("layer_norm", x, gain, 1, 0);
  require_fits("layer_norm", x, bias, 1, 0);
  return record("layer_norm", backend::norm_forward(x, gain, bias, eps), {x, gain, bias}, [=](const Tensor& dy) {
    const backend::NormGradients d = backend::norm_backward(dy, x, gain, true, eps);
    return Gradients{d.x, d.gain, backend::sum_rows(dy)};
  });
}

}  // namespace dl
