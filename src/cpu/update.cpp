// The optimizers, and the scaling of gradients before them.
#include <span>

#include "cpu/loops.hpp"

namespace dl::cpu {
namespace {

template <typename C>
double squared_norm(const UpdateSlot& slot) {
  if (slot.count == 0) return 0;
  return sum_of_runs<double>(slot.count, piece, [&](int64_t first, int64_t count) {
    const C* g = static_cast<const C*>(slot.gradient) + first;
    return sum_of<double>(count, [&](int64_t i) { return double{g[i]} * g[i]; });
  });
}

// Returns whether every result was finite.
template <typename C, typename Rule>
bool update_run(const UpdatePlan<C> plan, Rule rule, const UpdateSlot& slot, int64_t first, int64_t count) {
  C unused[2][piece];
  const auto moment = [&](void* kept, C* otherwise) {
    return kept != nullptr ? static_cast<C*>(kept) + first : std::fill_n(otherwise, count, C(0)) - count;
  };
  C* weight = static_cast<C*>(slot.master) + first;
  C *mean = moment(slot.mean, unused[0]), *square = moment(slot.square, unused[1]);
  const C* gradient = static_cast<C*>(slot.gradient) + first;
  // By way of copies, or the compiler would store only the lanes that moved, which takes AMD's AVX2 three times as
  // long.
  int refused = 0;
#pragma omp simd reduction(| : refused)
  for (int64_t i = 0; i < count; ++i) {
    C w = weight[i], m = mean[i], s = square[i];
    const bool moved = plan.move(rule, w, gradient[i], m, s);
    weight[i] = w, mean[i] = m, square[i] = s;
    refused |= moved ? 0 : -1;
  }
  if (slot.copy) convert_run({weight, dtype_of<C>()}, slot.copy + first, count);
  return refused == 0;
}

template <typename C>
void update_parameter(const UpdateStep& step, const UpdateSlot& slot) {
  UpdatePlan<C> plan;
  plan.prepare(step, slot);
  plan.heed_gradients(step);
  if (plan.skip) return;
  for_each_run(slot.count, piece, [&](int64_t first, int64_t count) {
    step.settings.rule.visit([&](auto rule) {
      if (!update_run(plan, rule, slot, first, count)) step.state->bad_update_at = plan.step + 1;
    });
  });
  *slot.updates += 1;
}

void update(const UpdateJob& job) {
  with_compute_type(job.type, [&]<typename C>(C) {
    const std::span slots(job.slots, job.slot_count);
    job.step.state->squared_norm = 0;
    for (const UpdateSlot& slot : slots)
      job.step.state->squared_norm += job.step.needs_norm() ? squared_norm<C>(slot) : 0;
    for (const UpdateSlot& slot : slots) update_parameter<C>(job.step, slot);
  });
  job.step.finish();
}

void scale_gradients(const ScaleGradientsJob& job) {
  if (job.loss_scale != nullptr) job.loss_scale->note_backward();
  with_compute_type(job.type, [&]<typename C>(C) {
    for (const GradientPlace& place : std::span(job.places, job.place_count)) {
      const auto* from = static_cast<const C*>(place.from);
      auto* to = static_cast<C*>(place.to);
      for_each_run(place.count, piece, [&, factor = job.factor<C>()](int64_t first, int64_t count) {
        for (int64_t i = first; i < first + count; ++i) to[i] = weighted(from[i], factor);
      });
    }
  });
}

const Loops update_loops{update, scale_gradients};

}  // namespace
}  // namespace dl::cpu
