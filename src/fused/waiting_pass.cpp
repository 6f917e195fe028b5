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
  std::optional<InnerLoss> loss;
  LossTensors of_loss;
};
std::optional<WaitingPass> waiting;  // under queue_mutex

void run_when_read(const Tensor& result) {
  if (result.defined()) result.storage()->defer([](void*) { run_waiting_pass(); });
}

// A meter is still of use after an error, which the other results are not.
void finish_by(const std::function<void(const WaitingPass&)>& run) {
  const WaitingPass pass = *std::exchange(waiting, {});
  const auto& [prediction, target, mean, slope, tally] = pass.of_loss;
  if (tally.defined()) tally.storage()->defer({});
  fill_in(pass.loss ? std::vector{pass.logits, mean, slope} : std::vector{pass.logits}, [&] { run(pass); });
}

// Returns whether the loss is of the waiting pass's logits, and now waits too. Those are f32, and so are its targets.
bool put_off_loss(InnerLoss loss, const LossTensors& tensors) {
  const std::lock_guard lock(queue_mutex);
  const bool follows = waiting && !waiting->loss && tensors.prediction.storage() == waiting->logits.storage() &&
                       loss.rows == raw::rows_of(waiting->logits) && loss.classes == waiting->logits.size(-1);
  if (!follows || !loss.slope) return false;
  loss.logits = waiting->address;
  waiting->loss = loss;
  waiting->of_loss = {{}, tensors.target.detach(), tensors.mean.detach(), tensors.slope, tensors.tally};
  for (const Tensor& result : {tensors.mean, tensors.slope, tensors.tally}) run_when_read(result);
  return true;
}

void run_alone(const InnerLoss& loss, Device device) {
  if (!loss.targets) return raw::run<CrossEntropyJob>(device, loss);
  raw::run(device,
           PointLossJob{loss.point, loss.rows * loss.classes, loss.logits, loss.targets, loss.slope, loss.outputs});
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

void put_off_cross_entropy(CrossEntropyJob job, const LossTensors& tensors) {
  if (!put_off_loss({job}, tensors)) plain_cross_entropy(job, tensors);
}

void put_off_point_loss(PointLossJob job, const LossTensors& tensors) {
  const int64_t outputs = tensors.prediction.rank() > 0 ? tensors.prediction.size(-1) : 1;
  const InnerLoss loss{{job.count / outputs, outputs, 0, {}, nullptr, job.slope, job.outputs}, job.target, job.loss};
  if (!put_off_loss(loss, tensors)) plain_point_loss(job, tensors);
}

void run_backward(const Tensor& dy, const std::function<void(const Tensor&, const InnerLoss&)>& backward) {
  const std::lock_guard lock(queue_mutex);
  if (!waiting || !waiting->loss || dy.storage() != waiting->of_loss.slope.storage()) return backward({}, {});
  finish_by([&](const WaitingPass& pass) { backward(pass.logits, *pass.loss); });
}

void run_waiting_pass() {
  const std::lock_guard lock(queue_mutex);
  if (!waiting) return;
  finish_by([](const WaitingPass& pass) {
    pass.forward();
    if (pass.loss) run_alone(*pass.loss, pass.logits.device());
  });
}

}  // namespace dl::fused
