// What all optimizers share: the schedule, clipping, loss scaling, and when a step is left out.
#pragma once

#include <cfloat>

#include "math/dtype.hpp"
#include "math/loss_record.hpp"
#include "math/optimizers.hpp"

namespace dl {

// The fraction of the full learning rate that each step gets. The default is all of it, always.
struct Schedule {
  int64_t steps = 0;
  int64_t warm_up = 0;

  // A straight rise over the first 5% of the steps, then half a cosine down to zero.
  static Schedule cosine(int64_t steps) { return {steps, (steps + 19) / 20}; }

  template <typename C = double>
  HOST_DEVICE C fraction(double step) const {
    const auto warm = static_cast<double>(warm_up), end = static_cast<double>(steps);
    if (step < warm) return C(step + 1) / C(warm);
    if (step >= end) return steps == 0 ? 1 : 0;
    const C sine = std::sin(C(1.5707963267948966) * C(end - step) / C(end - warm));
    return sine * sine;  // (1 + cos) / 2, in a form that keeps its digits near the end
  }
};

// What stays the same for a whole run.
struct UpdateSettings {
  OptimizerRule rule;
  double beta1 = 0, beta2 = 0, eps = 0, weight_decay = 0;
  double clip = 0;  // the largest global norm of the gradients; 0 for any
  Schedule schedule = {};
};

// What changes from step to step. It lives on the device, where a replayed step can advance it.
struct UpdateState {
  double lr;
  double step = 0;          // how many are over
  double squared_norm = 0;  // of all gradients; measured only for clipping and loss scaling
  // The step, counted from 1, whose loss or update was not finite; or 0. No later step changes anything.
  double bad_loss_at = 0, bad_update_at = 0;

  HOST_DEVICE bool halted() const { return bad_loss_at != 0 || (bad_update_at != 0 && bad_update_at <= step); }
};

// Small gradients vanish in f16, so backward starts from `scale` rather than 1 and divides by it at the end. The scale
// halves when a gradient overflows, and doubles after a long run of steps in which none did.
struct LossScale {
  // The least is f16's smallest normal number: if that overflows, the scale is not to blame.
  static constexpr double least = 0x1p-14;
  static constexpr double most = 0x1p64;
  double scale = 65536;
  double good_steps = 0;
  // Several optimizers may step after one backward pass, and the scale must move once. Backward sets both to 0.
  double counted = 0, halved = 0;

  HOST_DEVICE void note_backward() { counted = halved = 0; }
  HOST_DEVICE void note_step(bool overflowed) {
    if (overflowed && halved == 0) *this = {scale / 2, 0, 1, 1};
    if (counted != 0) return;
    counted = 1;
    if (++good_steps == 2000) *this = {scale < most ? scale * 2 : scale, 0, 1, 0};
  }
};

// One parameter. The pointers are to its compute type. A moment that the rule does not use is left out, and so is
// `copy` when the master is the compute copy.
struct UpdateSlot {
  void *master, *gradient, *mean, *square;
  double* updates;  // how many it has had: fewer than the steps, if it has not always had a gradient
  Buffer copy;
  int64_t count;
  bool decays;
};

// One step of one optimizer. The pointers are to the device's memory.
struct UpdateStep {
  UpdateSettings settings;
  UpdateState* state;
  Faults* faults;
  LossScale* loss_scale;  // optional

  HOST_DEVICE bool needs_norm() const { return settings.clip > 0 || loss_scale != nullptr; }
  HOST_DEVICE bool overflowed() const { return loss_scale != nullptr && !std::isfinite(state->squared_norm); }
  HOST_DEVICE bool is_skipped() const { return state->halted() || faults->loss_not_finite != 0 || overflowed(); }

  // Runs once, after every weight has been planned for.
  HOST_DEVICE void finish() const {
    const UpdateState before = *state;
    const bool bad_loss = faults->loss_not_finite != 0, overflow = overflowed();
    faults->optimizer_has_looked = 1;
    if (before.halted()) return;
    if (bad_loss) return static_cast<void>(state->bad_loss_at = before.step + 1);
    state->step = before.step + 1;
    if (overflow && loss_scale->scale <= LossScale::least) return static_cast<void>(state->bad_update_at = state->step);
    if (loss_scale != nullptr) loss_scale->note_step(overflow);
  }
};

// Everything that a step needs for the weights of one parameter, worked out once.
template <typename C>
struct UpdatePlan {
  StepConstants<C> constants;
  C largest;  // that the parameter's compute copy can hold
  double step;
  C gradient_factor;
  bool skip;

  HOST_DEVICE void prepare(const UpdateStep& update, const UpdateSlot& slot) {
    const UpdateSettings& s = update.settings;
    const C t = C(*slot.updates + 1), lr = C(update.state->lr);
    const auto correction = [&](double beta) { return -1 / std::expm1(t * std::log1p(C(beta - 1))); };
    step = update.state->step;
    constants = {.lr = lr * s.schedule.fraction<C>(step),
                 .decay = C(slot.decays ? s.weight_decay : 0),
                 .beta1 = C(s.beta1),
                 .rest1 = C(1 - s.beta1),
                 .beta2 = C(s.beta2),
                 .rest2 = C(1 - s.beta2),
                 .correction1 = correction(s.beta1),
                 .correction2 = correction(s.beta2),
                 .eps = C(s.eps)};
    const DType copy = slot.copy.type;
    largest = C(copy == DType::f16 ? 65504 : copy == DType::bf16 ? 0x1.fep127 : sizeof(C) == 4 ? FLT_MAX : DBL_MAX);
  }

  // These two depend on this step's loss and gradients. The rest can be prepared before those are known.
  HOST_DEVICE void heed_gradients(const UpdateStep& update) {
    const double clip = update.settings.clip;
    const double clipped = clip > 0 ? clip / (std::sqrt(update.state->squared_norm) + 1e-6) : 1;
    gradient_factor = C(clipped < 1 ? clipped : 1);
    skip = update.is_skipped();
  }

  // Moves one weight by a rule. If a result would not be finite, it changes nothing and returns false.
  template <typename Rule>
  HOST_DEVICE bool move(Rule rule, C& weight, C gradient, C& mean, C& square) const {
    C new_mean = mean, new_square = square;
    const C new_weight = rule(constants, weight, gradient * gradient_factor, new_mean, new_square);
    const bool finite = std::fabs(new_weight + 0 * (new_mean + new_square)) <= largest;  // 0 times infinity is NaN
    weight = finite ? new_weight : weight;
    mean = finite ? new_mean : mean;
    square = finite ? new_square : square;
    return finite;
  }
};

}  // namespace dl
