#include "autograd/gradcheck.hpp"

#include <iomanip>

#include "autograd/elementwise.hpp"
#include "autograd/graph.hpp"
#include "autograd/reduce.hpp"
#include "math/random.hpp"

namespace dl {
namespace {

// One number out of y. The weights are uneven, since a plain sum would hide mistakes that cancel, such as swapped
// elements, and would make every softmax look flat.
Tensor weighted_sum(const Tensor& y) {
  std::vector<double> weights(y.count());
  for (size_t i = 0; i < weights.size(); ++i) weights[i] = 0.5 + random_uniform(1, i);
  return sum(cast(y, DType::f64) * Tensor::from(weights, y.shape(), DType::f64, y.device()));
}

}  // namespace

GradcheckResult gradcheck(const std::function<Tensor(const std::vector<Tensor>&)>& function,
                          const std::vector<Tensor>& inputs, const GradcheckOptions& options) {
  std::vector<Tensor> leaves;
  for (const Tensor& input : inputs) {
    leaves.push_back(input.detach());
    if (!input.defined() || !is_floating(input.dtype())) continue;
    if (input.dtype() != DType::f64) fail("gradcheck: finite differences need f64, but got ", describe(input));
    leaves.back().requires_grad();
  }
  if (const Tensor result = weighted_sum(function(leaves)); result.tracks_grad()) result.backward();

  const NoGrad no_grad;
  for (size_t which = 0; which < leaves.size(); ++which) {
    const Tensor& leaf = leaves[which];
    if (!leaf.tracks_grad()) continue;
    const std::vector<double> values = leaf.values();
    const std::vector<double> claimed =
        leaf.grad().defined() ? leaf.grad().values() : std::vector<double>(leaf.count());
    for (int64_t i = 0; i < leaf.count(); ++i) {
      const auto nudged = [&](double by) {
        std::vector<double> changed = values;
        changed[i] += by;
        std::vector<Tensor> arguments = leaves;
        arguments[which] = Tensor::from(changed, leaf.shape(), DType::f64, leaf.device());
        return weighted_sum(function(arguments)).item();
      };
      const double measured = (nudged(options.step) - nudged(-options.step)) / (2 * options.step);
      const double allowed = options.tolerance * (1 + std::fabs(measured));
      if (std::isfinite(measured) && std::fabs(claimed[i] - measured) <= allowed) continue;
      std::ostringstream message;
      message << std::setprecision(10) << "input " << which << " at index " << describe(index_in(leaf.shape(), i))
              << ": backward gives " << claimed[i] << ", but finite differences give " << measured;
      return {false, message.str()};
    }
  }
  return {};
}

}  // namespace dl
