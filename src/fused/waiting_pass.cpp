#include "fused/waiting_pass.hpp"

#include <optional>
#include <utility>

#include "course/choice.hpp"
#include "fused/deferred.hpp"

namespace dl::fused {
namespace {

struct WaitingPass {
  std::function<void()> forward;
  Tensor logits;
  Buffer address;  // of the logits, which would run the pass if they were asked for it
  std::optional<CrossEntropyJob> loss;
  LossTensors of_loss;
};
std::optional<WaitingPass> waiting;  // under queue_mutex

void run_when_read(const Tensor& result) {
  if (result.defined()) result.storage()->defer([](void*) { run_waiting_pass(); });
}

// A meter is still of use after an error, which the other results are not.
void finish_by(const std::function<void(const WaitingPass&)>& run) {
  const WaitingPass pass = *std::exchange(waiting, {});
  const auto& [logits, labels, mean, slope, tally] = pass.of_loss;
  if (tally.defined()) tally.storage()->defer({});
  fill_in(pass.loss ? std::vector{pass.logits, mean, slope} : std::vector{pass.logits}, [&] { run(pass); });
}

}  // namespace

// Not if --kernels asks for another day, whose version may be one for the loss.
void put_off_forward(const Tensor& logits, DType type, bool may_wait, std::function<void()> forward) {
  if (!may_wait || (preference().day != 0 && preference().day != 20)) return forward();
  const std::lock_guard lock(queue_mutex);
  run_waiting_pass();
  finish_deferred();
  open_queue_for(type, logits.device());
  waiting = {std::move(forward), logits.detach(), logits.buffer()};
  run_when_read(logits);
}

void put_off_loss(CrossEntropyJob job, const LossTensors& tensors) {
  std::unique_lock lock(queue_mutex);
  const Tensor& logits = tensors.logits;
  const bool follows = waiting && !waiting->loss && logits.storage() == waiting->logits.storage() &&
                       job.rows == raw::rows_of(waiting->logits) && job.classes == waiting->logits.size(-1);
  if (!follows || !job.slope) {
    lock.unlock();
    return plain_cross_entropy(job, tensors);
  }
  job.logits = waiting->address;
  waiting->loss = job;
  waiting->of_loss = {{}, tensors.labels, tensors.mean.detach(), tensors.slope, tensors.tally};
  for (const Tensor& result : {tensors.mean, tensors.slope, tensors.tally}) run_when_read(result);
}

void run_backward(const Tensor& dy, const std::function<void(const Tensor&, const CrossEntropyJob&)>& backward) {
  const std::lock_guard lock(queue_mutex);
  if (!waiting || !waiting->loss || dy.storage() != waiting->of_loss.slope.storage()) return backward({}, {});
  finish_by([&](const WaitingPass& pass) { backward(pass.logits, *pass.loss); });
}

void run_waiting_pass() {
  const std::lock_guard lock(queue_mutex);
  if (!waiting) return;
  finish_by([](const WaitingPass& pass) {
    pass.forward();
    if (pass.loss) raw::run(pass.logits.device(), *pass.loss);
  });
}

}  // namespace dl::fused
