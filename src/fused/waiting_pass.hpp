// Day 20 can run the forward pass of a stack or a head, its loss and its backward pass as one kernel. So the
// first two *wait*, in case the third comes next. Any other job, a write, or a read of their results runs them as
// kernels of their own. At most one pass waits at a time.
#pragma once

#include "fused/stack_jobs.hpp"
#include "nn/loss.hpp"

namespace dl::fused {

// `forward` fills the logits of layers of that type, and holds the tensors that its job points to. Unless it
// `may_wait`, it runs at once.
void put_off_forward(const Tensor& logits, DType type, bool may_wait, std::function<void()> forward);

// These take the places of plain_cross_entropy() and plain_point_loss().
void put_off_cross_entropy(CrossEntropyJob job, const LossTensors& tensors);
void put_off_point_loss(PointLossJob job, const LossTensors& tensors);

// Calls `backward`. If dy is the waiting loss's slope, that gets the logits and the loss, and must do all three passes.
// Otherwise both are empty.
void run_backward(const Tensor& dy, const std::function<void(const Tensor& logits, const InnerLoss& loss)>& backward);

void run_waiting_pass();

}  // namespace dl::fused
