// Nothing in backward waits for the gradient of a weight, so the fused paths *defer* those, and one launch does them
// all. If an optimizer's step() comes next, days 18 and 20 can move the weights too, and store no gradient.
//
// The tensors that these functions return are computed when something first reads them, before or after the step.
#pragma once

#include <mutex>

#include "fused/weight_product.hpp"
#include "nn/optimizer.hpp"

namespace dl::fused {

Tensor defer_product(WeightProduct product, Tensor* dbias = nullptr);
Tensor large_product(WeightProduct product, bool may_defer);  // deferred only if that pays for keeping its operands
Tensor defer_sum(const Tensor& partial_sums, const Layer& layer);  // of its rows; undefined if it is

// From partial sums of a FoldedGradient, the gradients of a layer's gain, weight and down.
std::vector<Tensor> defer_unfolding(const Tensor& partial_sums, const Layer& layer);

// For when the latest job has written none of the operands so far: those products need not wait for it.
void settle_products();

void update_with_deferred(UpdateJob job, const std::vector<Tensor>& gradients);  // takes plain_update()'s place

// ---- For waiting_pass.cpp

inline std::recursive_mutex queue_mutex;
void open_queue_for(DType type, Device device);  // from now on, the next job or write runs what has been put off

// Runs the work that fills these deferred tensors. If it throws, so does each later read of them.
void fill_in(const std::vector<Tensor>& results, const std::function<void()>& work);

}  // namespace dl::fused
