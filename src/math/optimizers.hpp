// The optimizers: how each moves one weight. To add one, write its struct and list it at the end. The CPU's loop and
// the GPU's kernel both call it. Then give it its options in nn/optimizer.hpp.
#pragma once

#include "math/one_of.hpp"

namespace dl {

// The numbers that are the same for all weights of a parameter in one step. A rule reads those that it needs.
template <typename C>
struct StepConstants {
  C lr;                          // after the schedule
  C decay;                       // the weight decay; 0 for all but matrices
  C beta1, rest1, beta2, rest2;  // each rest is 1 - beta
  C correction1, correction2;    // 1 / (1 - beta^t) in a parameter's update number t
  C eps;
};

// A rule returns the new weight. It has two *moments*, `mean` and `square`: numbers of each weight's own that start at
// 0 and last from step to step. It says how many it uses, and the others take no memory.

// Follows a running sum of the gradients, with beta1 as the *momentum*.
struct SgdRule {
  static constexpr const char* name = "sgd";
  static constexpr int moments = 1;

  template <typename C>
  HOST_DEVICE C operator()(const StepConstants<C>& k, C weight, C gradient, C& mean, C&) const {
    mean = k.beta1 * mean + gradient + k.decay * weight;
    return weight - k.lr * mean;
  }
};

// Steps by the ratio of two running means, of the gradient and of its square. Both start at 0, hence the corrections.
struct AdamWRule {
  static constexpr const char* name = "adamw";
  static constexpr int moments = 2;

  template <typename C>
  HOST_DEVICE C operator()(const StepConstants<C>& k, C weight, C gradient, C& mean, C& square) const {
    mean = k.beta1 * mean + k.rest1 * gradient;
    square = k.beta2 * square + k.rest2 * gradient * gradient;
    const C direction = over_root(mean * k.correction1, square * k.correction2, k.eps);
    return weight - k.lr * (direction + k.decay * weight);
  }
};

using OptimizerRule = OneOf<SgdRule, AdamWRule>;

}  // namespace dl
