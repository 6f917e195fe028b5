// The optimizers, and the scaling of gradients before them.
#include <numeric>

#include "cpu/loops.hpp"
#include "device/pack_job.hpp"

namespace dl::cpu {
namespace {

template <typename C>
double squared_norm(const UpdateSlot& slot) {
  const auto* gradient = static_cast<const C*>(slot.gradient);
  std::vector<double> parts(slot.count / piece + 1);
  for_each_run(slot.count, piece, [&](int64_t first, int64_t count) {
    const C* g = gradient + first;
    parts[first / piece] = sum_of<double>(count, [&](int64_t i) { return double{g[i]} * g[i]; });
  });
  return std::accumulate(parts.begin(), parts.end(), 0.0);
}

template <typename C>
void update_run(const UpdatePlan<C> plan, const UpdateSlot& slot, int64_t first, int64_t count) {
  const C decay = slot.decays ? plan.weight_decay : 0;
  C* weight = static_cast<C*>(slot.master) + first;
  C* mean = static_cast<C*>(slot.mean) + first;
  const C* gradient = static_cast<C*>(slot.gradient) + first;
  if (slot.square != nullptr) {
    C* square = static_cast<C*>(slot.square) + first;
    each(count, [=](int64_t i) { weight[i] = adamw_update(plan, decay, weight[i], gradient[i], mean[i], square[i]); });
  } else {
    each(count, [=](int64_t i) { weight[i] = sgd_update(plan, decay, weight[i], gradient[i], mean[i]); });
  }
  if (slot.copy) convert_run({weight, dtype_of<C>()}, slot.copy + first, count);
}

bool update(const UpdateJob& job) {
  with_compute_type(job.type, [&]<typename C>(C) {
    job.state->squared_norm = 0;
    for (int s = 0; s < job.slot_count && job.needs_norm(); ++s)
      job.state->squared_norm += squared_norm<C>(job.slots[s]);
    UpdatePlan<C> plan = plan_update<C>(job.rule, *job.state);
    plan.heed(job.rule, *job.state, *job.faults, job.loss_scale);
    for (int s = 0; s < job.slot_count && !plan.skip; ++s) {
      const UpdateSlot& slot = job.slots[s];
      for_each_run(slot.count, piece, [&](int64_t first, int64_t count) { update_run(plan, slot, first, count); });
    }
  });
  finish_update(job.rule, job.state, job.faults, job.loss_scale);
  return true;
}

bool pack(const PackJob& job) {
  with_compute_type(job.type, [&]<typename C>(C) {
    for (int p = 0; p < job.piece_count; ++p) {
      const auto* from = static_cast<const C*>(job.pieces[p].from);
      auto* to = static_cast<C*>(job.pieces[p].to);
      for_each_run(job.pieces[p].count, piece, [&, factor = job.factor<C>()](int64_t first, int64_t count) {
        for (int64_t i = first; i < first + count; ++i) to[i] = weighted(from[i], factor);
      });
    }
  });
  return true;
}

const Loops update_loops{update, pack};

}  // namespace
}  // namespace dl::cpu
