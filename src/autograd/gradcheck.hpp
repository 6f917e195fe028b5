// Checks backward against forward: nudge each input, and see whether the output moves as the gradient says.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tensor/tensor.hpp"

namespace dl {

struct GradcheckOptions {
  double step = 1e-5;       // near the cube root of f64's precision, which balances rounding against curvature
  double tolerance = 1e-6;  // times (1 + the size of the gradient)
};

struct GradcheckResult {
  bool passed = true;
  std::string message;  // names the input, the index and both values
  explicit operator bool() const { return passed; }
};

// `function` may return a tensor of any shape. Floating inputs must be f64, and are all checked; integer ones are
// passed along. The inputs are not changed.
GradcheckResult gradcheck(const std::function<Tensor(const std::vector<Tensor>&)>& function,
                          const std::vector<Tensor>& inputs, const GradcheckOptions& options = {});

}  // namespace dl
