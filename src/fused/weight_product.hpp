// The product that makes one weight's gradient, and which kernels can take it. deferred.hpp says when it runs.
#pragma once

#include "fused/large_jobs.hpp"
#include "fused/layer.hpp"

namespace dl::fused {

// The gradient dz^T x of a weight. Either operand may have columns to spare, in each half if it is gated.
struct WeightProduct {
  Tensor dz, x;
  Shape shape;  // the weight's
  bool gated = false;
  bool is_private = true;              // no user holds an operand, so the product can still be taken after the step
  bool is_large = false;               // if not for day 20: for cuBLASLt or day 18, and else for day 15
  Tensor dz_scale = {}, x_scale = {};  // if the operands are in fp8 and transposed: their inverse scales

  bool is_fp8() const { return dz_scale.defined(); }
};

bool shares_a_launch(const WeightProduct& p);       // whether day 18 should store it, along with others
bool has_aligned_operands(const WeightProduct& p);  // whether TMA can read them, as days 18 and 20 need
bool can_update(const WeightProduct& p);            // whether day 18 can move its weight
bool has_small_operands(const WeightProduct& p);    // in 16 bits, at most three times the memory of their gradient

// As entries of day 18's job, or of day 15's. A gated weight has one for each half, unless they lie in dz as they do in
// it.
std::vector<LargeGradient> halves_of(const WeightProduct& p, float* gradient, const UpdateSlot& slot = {});
void add_halves(std::vector<GradientProduct>& list, const WeightProduct& p, float* gradient, float* dbias = nullptr);

void store_product(const WeightProduct& p, void* gradient);  // now, in a launch of its own

// After a step that did not store it, a gradient keeps its operands, in case it is read. A replay renews those.
void keep_for_later(const WeightProduct& product, const std::shared_ptr<Storage>& gradient);

}  // namespace dl::fused
