// How an optimizer moves a weight: the schedule, clipping, loss scaling, AdamW and SGD.
#pragma once

#include "math/loss_record.hpp"

namespace dl {

// The share of the full learning rate that each step gets. The default is all of it, always.
struct Schedule {
  int64_t steps = 0;
  int64_t warm_up = 0;

  // A straight rise over the first 5% of the steps, then half a cosine down to zero.
  static Schedule cosine(int64_t steps) { return {steps, (steps + 19) / 20}; }

  template <typename C = double>
  HOST_DEVICE C share(double step) const {
    const auto warm = static_cast<double>(warm_up), end = static_cast<double>(steps);
    if (step < warm) return C(step + 1) / C(warm);
    if (step >= end) return steps == 0 ? 1 : 0;
    const C sine = std::sin(C(1.5707963267948966) * C(end - step) / C(end - warm));
    return sine * sine;  // (1 + cos) / 2, in a form that keeps its digits near the end
  }
};

// What stays the same for a whole run.
struct UpdateRule {
  bool adam;
  double beta1;  // SGD's momentum
  double beta2, eps, weight_decay;
  double clip;  // the largest global norm of the gradients; 0 for any
  Schedule schedule;
};

// What changes from step to step. It lives on the device, where a replayed step can advance it.
struct UpdateState {
  double lr;
  double step = 0;
  double beta1_power = 1, beta2_power = 1;  // each beta to the power of the number of updates made
  double squared_norm = 0;                  // of all gradients; measured only for clipping and loss scaling
  double halted = 0;                        // 1 from the first loss that was not finite
};

// Small gradients vanish in f16, so backward starts from `scale` rather than 1 and divides by it at the end. The scale
// halves when a gradient overflows, and doubles after a long run of steps in which none did.
struct LossScale {
  double scale = 65536;
  double good_steps = 0;
};

HOST_DEVICE bool overflowed(const UpdateState& state, const LossScale* loss_scale) {
  return loss_scale != nullptr && !std::isfinite(state.squared_norm);
}

// Everything that one step needs for each weight, worked out once.
template <typename C>
struct UpdatePlan {
  C lr, weight_decay;
  C beta1, rest1, beta2, rest2, eps;  // each rest is 1 - beta
  C correction1, correction2;         // the moments start at 0, so early averages are too small by these factors
  C gradient_factor;
  bool skip;

  // The last two depend on this step's loss and gradients. The others can be planned before those are known.
  HOST_DEVICE void heed(const UpdateRule& rule, const UpdateState& state, const Faults& faults,
                        const LossScale* loss_scale) {
    const double clipped = rule.clip > 0 ? rule.clip / (std::sqrt(state.squared_norm) + 1e-6) : 1;
    gradient_factor = C(clipped < 1 ? clipped : 1);
    skip = state.halted + static_cast<double>(faults.loss_not_finite) != 0 || overflowed(state, loss_scale);
  }
};

template <typename C>
HOST_DEVICE UpdatePlan<C> plan_update(const UpdateRule& rule, const UpdateState& state) {
  return {.lr = C(state.lr) * rule.schedule.share<C>(state.step),
          .weight_decay = C(rule.weight_decay),
          .beta1 = C(rule.beta1),
          .rest1 = C(1 - rule.beta1),
          .beta2 = C(rule.beta2),
          .rest2 = C(1 - rule.beta2),
          .eps = C(rule.eps),
          .correction1 = 1 / C(1 - state.beta1_power * rule.beta1),
          .correction2 = 1 / C(1 - state.beta2_power * rule.beta2),
          .gradient_factor = 1,
          .skip = false};
}

// AdamW keeps running averages of the gradient and of its square, and steps by their ratio.
template <typename C>
HOST_DEVICE C adamw_update(const UpdatePlan<C>& plan, C decay, C weight, C gradient, C& mean, C& square) {
  gradient *= plan.gradient_factor;
  mean = plan.beta1 * mean + plan.rest1 * gradient;
  square = plan.beta2 * square + plan.rest2 * gradient * gradient;
  const C direction = quick_divide(mean * plan.correction1, quick_sqrt(square * plan.correction2) + plan.eps);
  return weight - plan.lr * (direction + decay * weight);
}

template <typename C>
HOST_DEVICE C sgd_update(const UpdatePlan<C>& plan, C decay, C weight, C gradient, C& velocity) {
  velocity = plan.beta1 * velocity + gradient * plan.gradient_factor + decay * weight;
  return weight - plan.lr * velocity;
}

// Runs once, after every weight has been planned for.
HOST_DEVICE void finish_update(UpdateRule rule, UpdateState* state, Faults* faults, LossScale* loss_scale) {
  if (faults->loss_not_finite != 0) state->halted = 1;
  faults->loss_not_finite = 0;
  if (state->halted != 0) return;
  state->step += 1;
  if (overflowed(*state, loss_scale)) {
    *loss_scale = {loss_scale->scale / 2, 0};
    return;
  }
  state->beta1_power *= rule.beta1;
  state->beta2_power *= rule.beta2;
  if (loss_scale != nullptr && ++loss_scale->good_steps == 2000) *loss_scale = {loss_scale->scale * 2, 0};
}

}  // namespace dl
