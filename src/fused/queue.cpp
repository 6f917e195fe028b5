#include "fused/queue.hpp"

#include <utility>

#include "fused/stack_jobs.hpp"

namespace dl::fused {
namespace {

// For the kernel that is to move it, which day 11's then must not.
UpdateSlot take_slot(UpdateSlot* slot) {
  if (slot == nullptr) return {};
  const UpdateSlot whole = *slot;
  slot->count = 0;
  return whole;
}

// Adds a product's halves to a list. With a `slot` the update rides on it, and if its operands can be kept for a later
// read, the gradient is not stored.
void add_to(std::vector<LargeGradient>& list, const Queue::Product& p, UpdateSlot* slot, Queue& work) {
  const WeightProduct& operands = p.operands;
  const bool stores = slot == nullptr || !operands.is_private || (operands.is_large && !has_small_operands(operands));
  std::ranges::copy(halves_of(operands, stores ? p.gradient.data<float>() : nullptr, take_slot(slot)),
                    std::back_inserter(list));
  if (stores) work.kept.insert(work.kept.end(), {operands.dz, operands.x});
  if (!stores) keep_for_later(operands, p.gradient.storage());
}

// Takes day 18's products out of the queue: the large ones, and day 15's too if they can carry enough updates.
std::vector<LargeGradient> take_large(Queue& work, Step* step) {
  const auto slot_for = [&](const Queue::Product& p) {
    return step != nullptr && !p.dbias.defined() && can_update(p.operands) ? step->slot_of(p.gradient) : nullptr;
  };
  int64_t weights = 0;
  for (const Queue::Product& p : work.products) weights += slot_for(p) != nullptr ? p.gradient.count() : 0;
  const bool are_many = weights > 0 && rules(work.device).at(Kernels::riding_update).pays({.inputs = weights});
  std::vector<LargeGradient> list;
  std::erase_if(work.products, [&](const Queue::Product& p) {
    const WeightProduct& operands = p.operands;
    UpdateSlot* slot = (operands.is_large && !operands.is_fp8()) || are_many ? slot_for(p) : nullptr;
    if (slot == nullptr && !shares_a_launch(operands)) return false;
    add_to(list, p, slot, work);
    return true;
  });
  return list;
}

// A large product's operands are let go as soon as its gradient has taken their place.
void run_products(Queue& work, bool all_settled) {
  std::vector<GradientProduct> products;
  std::vector<PartialSums> sums;
  int settled = 0;
  for (Queue::Product& p : work.products) {
    if (p.operands.is_large) {
      store_product(std::exchange(p.operands, {}), p.gradient.buffer().data);
      continue;
    }
    add_halves(products, p.operands, p.gradient.data<float>(), p.dbias.data<float>());
    if (p.settled && work.padding.empty()) settled = int(products.size());
  }
  for (const Queue::Sum& sum : work.sums) sums.push_back({matrix(sum.partials), sum.total.data<float>()});
  if (products.empty() && sums.empty()) return;
  raw::run(work.device, WeightGradientsJob{work.type, products.data(), int(products.size()), sums.data(),
                                           int(sums.size()), settled, all_settled});
}

// Whether day 20 can take all that is in the queue. Unless it runs `beside` another kernel, that must also pay.
bool suits_day_20(const Queue& work, const Step* step, bool beside) {
  LayerShape all{.type = work.type};
  for (const Queue::Product& p : work.products) {
    const WeightProduct& operands = p.operands;
    if (operands.is_fp8() || !has_aligned_operands(operands)) return false;
    all.rows = std::max(all.rows, raw::rows_of(operands.x));
    all.inputs = std::max(all.inputs, operands.shape[1]);
    if (step != nullptr && can_update(operands) && operands.shape[1] % 32 != 0) all.hidden += p.gradient.count();
  }
  // A partial sum is of 8 rows or more.
  for (const Queue::Sum& sum : work.sums) all.rows = std::max(all.rows, 8 * sum.partials.size(0));
  const Rule& rule = rules(work.device).at(Kernels::small_gradients);
  return may_pass_days_by() && all.rows > 0 && work.folded.empty() && rule.fits(all) && (beside || rule.pays(all));
}

// A vector's gradient costs so little that it is always stored.
std::vector<SmallGradient> small_gradients(Queue& work, Step* step) {
  std::vector<SmallGradient> list;
  const auto slot_for = [&](const Tensor& gradient) { return step != nullptr ? step->slot_of(gradient) : nullptr; };
  const auto target_for = [&](const Tensor& gradient, int64_t rows, int64_t cols) {
    return GradientTarget{int(rows), int(cols), gradient.data<float>(), take_slot(slot_for(gradient))};
  };
  for (const auto& [partials, total] : work.sums) {
    list.push_back({{}, {}, matrix(partials), target_for(total, 1, total.count())});
  }
  for (const Queue::Product& p : work.products) {
    std::vector<LargeGradient> halves;
    add_to(halves, p, slot_for(p.gradient), work);
    if (p.dbias.defined()) list.push_back({halves[0].dz, {}, {}, target_for(p.dbias, p.dbias.count(), 1)});
    for (const auto& [dz, x, target] : halves) list.push_back({dz, x, {}, target});
  }
  return list;
}

void run_small(Queue& work, Step* step, bool is_settled) {
  const std::vector<SmallGradient> list = small_gradients(work, step);
  SmallGradientsJob job{work.type, list, step != nullptr ? step->step : UpdateStep(), is_settled};
  const auto moves = [](const SmallGradient& g) { return g.target.slot.master != nullptr; };
  if (step != nullptr && std::ssize(step->slots) <= StepCounts::most && std::ranges::all_of(list, moves) &&
      std::ranges::none_of(step->slots, &UpdateSlot::count)) {
    for (const UpdateSlot& slot : step->slots) job.counts.updates[job.counts.count++] = slot.updates;
    step->has_ended = true;
  }
  raw::run(work.device, job);
}

// A launch takes products of one type, and fits its tiles to one length of k.
void run_large(const Queue& work, std::span<LargeGradient> left, const Step* step) {
  const auto kind_of = [](const LargeGradient& g) { return size_of(g.x.type) == 2 ? g.x.rows : 0; };
  while (!left.empty()) {
    const auto is_like_first = [&, kind = kind_of(left[0])](const LargeGradient& g) { return kind_of(g) == kind; };
    const auto others = std::stable_partition(left.begin(), left.end(), is_like_first);
    raw::run(work.device, LargeGradientsJob{{left.begin(), others}, step != nullptr ? step->step : UpdateStep()});
    left = {others, left.end()};
  }
}

void run_unfolding(const Queue& work) {
  std::vector<FoldedGradient> list;
  for (const Queue::Folded& f : work.folded) {
    const int64_t width = f.weight.size(1), stride = round_up(width, 8);
    list.push_back({Matrix(f.sums.buffer(), f.sums.count() / stride, width, stride), matrix(f.weight), matrix(f.gain),
                    f.dweight.data<float>(), f.dgain.data<float>(), f.ddown.data<float>()});
  }
  if (!list.empty()) raw::run(work.device, UnfoldJob{list.data(), int(list.size())});
}

// A weight may be another layer's input. Then no kernel must move it while that layer's product still reads it.
bool reads_a_parameter(const Queue& work, const Step& step) {
  return std::ranges::any_of(work.products, [&](const Queue::Product& p) {
    const void* x = p.operands.x.buffer().data;
    return std::ranges::any_of(step.slots, [&](const UpdateSlot& slot) {
      return slot.copy && slot.copy.data <= x && x < (slot.copy + slot.count).data;
    });
  });
}

}  // namespace

// Day 18's updates must come after unfolding, which reads weights. If only small products and sums are left, those go
// last, since they read none and can run beside them.
void run_work(Queue& work, Step* step) {
  if (step != nullptr && reads_a_parameter(work, *step)) step = nullptr;
  work.padding.run(Overlap::both_ends);
  if (suits_day_20(work, step, false)) return run_small(work, step, false);
  std::vector<LargeGradient> large = take_large(work, step);
  const auto is_large = [](const Queue::Product& p) { return p.operands.is_large; };
  const bool rest_is_last = !large.empty() && work.folded.empty() && std::ranges::none_of(work.products, is_large);
  if (!rest_is_last) {
    run_products(work, false);
    run_unfolding(work);
  }
  run_large(work, large, step);
  if (rest_is_last) suits_day_20(work, step, true) ? run_small(work, step, true) : run_products(work, true);
}

}  // namespace dl::fused
