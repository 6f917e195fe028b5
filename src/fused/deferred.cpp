#include "fused/deferred.hpp"

#include <mutex>
#include <thread>
#include <utility>

#include "fused/queue.hpp"
#include "fused/waiting_pass.hpp"

namespace dl::fused {
namespace {

Queue queue;

void run_queue_with(Step* step) {
  const std::lock_guard lock(queue_mutex);
  const AsOf any_time("", INT64_MAX);  // a write to an operand would have run the queue first
  deferred_work = nullptr;
  run_waiting_pass();
  Queue work = std::exchange(queue, {});
  if (!work.results.empty()) fill_in(work.results, [&] { run_work(work, step); });
}

void run_queue() { run_queue_with(nullptr); }

// A thread that only uses the CPU must not start another's kernels.
void run_queue_of(bool any_thread) {
  const std::lock_guard lock(queue_mutex);
  if (!any_thread && queue.thread != std::this_thread::get_id()) return;
  if (keep_deferring && !any_thread) return run_waiting_pass();
  run_queue();
}

// A settled product may run beside earlier kernels, so its result cannot wait to take over memory of theirs.
Tensor new_result(const Shape& shape, bool may_be_settled = false) {
  const auto fill = [](void*) { run_queue(); };
  if (!may_be_settled) return queue.results.emplace_back(Tensor::deferred(shape, DType::f32, queue.device, fill));
  const Tensor result = queue.results.emplace_back(Tensor::empty(shape, DType::f32, queue.device));
  result.storage()->defer(fill);
  return result;
}

}  // namespace

void open_queue_for(DType type, Device device) {
  const auto thread = std::this_thread::get_id();
  if (queue.type != type || queue.device != device || queue.thread != thread) run_queue();
  queue.type = type, queue.device = device, queue.thread = thread;
  deferred_work = run_queue_of;
}

void fill_in(const std::vector<Tensor>& results, const std::function<void()>& work) {
  for (const Tensor& result : results) result.storage()->defer({});
  try {
    work();
  } catch (...) {
    const auto refuse = [](void*) {
      fail("an earlier error has lost this result; call zero_grad() and run the pass again");
    };
    for (const Tensor& result : results) result.storage()->defer(refuse);
    throw;
  }
}

Tensor large_product(WeightProduct p, bool may_defer) {
  p.is_large = true;
  if (may_defer && can_update(p) && has_small_operands(p)) return defer_product(std::move(p));
  const Tensor gradient = floats(p.shape, p.x);
  store_product(p, gradient.buffer().data);
  return gradient;
}

Tensor defer_product(WeightProduct p, Tensor* dbias) {
  p.x.storage()->check_unchanged();  // since forward; nothing else in backward may have read it
  const std::lock_guard lock(queue_mutex);
  open_queue_for(p.is_fp8() ? DType::bf16 : p.x.dtype(), p.x.device());
  if (!p.is_large && raw::rows_of(p.x) >= 128 && std::min(p.shape[0], p.shape[1]) > 128) {
    queue.kept.insert(queue.kept.end(), {p.dz, p.x});
    p.dz = queue.padding.add(p.dz, with_aligned_rows(p.dz));
    p.x = queue.padding.add(p.x, with_aligned_rows(p.x));
  }
  if (dbias != nullptr) *dbias = new_result({p.shape[0]}, true);
  p.dz = p.dz.alias({raw::rows_of(p.dz), p.dz.size(-1)}), p.x = p.x.detach();
  const Queue::Product& product = queue.products.emplace_back(
      Queue::Product{p, new_result(p.shape, !p.is_large), dbias != nullptr ? *dbias : Tensor()});
  return product.gradient;
}

Tensor defer_sum(const Tensor& partial_sums, const Layer& layer) {
  if (!partial_sums.defined()) return {};
  const std::lock_guard lock(queue_mutex);
  open_queue_for(layer.weight.dtype(), layer.weight.device());
  return queue.sums.emplace_back(Queue::Sum{partial_sums, new_result({partial_sums.size(1)})}).total;
}

std::vector<Tensor> defer_unfolding(const Tensor& partial_sums, const Layer& layer) {
  const std::lock_guard lock(queue_mutex);
  const Tensor sums = defer_sum(partial_sums, layer);
  const auto result_for = [](const Tensor& weight) { return weight.defined() ? new_result(weight.shape()) : Tensor(); };
  const Queue::Folded& f = queue.folded.emplace_back(Queue::Folded{
      sums, layer.gain, layer.weight, result_for(layer.gain), result_for(layer.weight), result_for(layer.down)});
  return {f.dgain, f.dweight, f.ddown};
}

void settle_products() {
  const std::lock_guard lock(queue_mutex);
  for (Queue::Product& product : queue.products) product.settled = queue.thread == std::this_thread::get_id();
}

// Clipping and loss scaling need every gradient before any weight moves.
void update_with_deferred(UpdateJob job, const std::vector<Tensor>& gradients) {
  if (job.device == Device::cpu || job.step.needs_norm()) return plain_update(job, gradients);
  Step step{job.step, {job.slots, job.slots + job.slot_count}, gradients};
  run_queue_with(&step);
  job.slots = step.slots.data();
  if (!step.has_ended) plain_update(job, gradients);
}

}  // namespace dl::fused
