// A residual block whose six products are in fp8; see day 17.
#pragma once

#include "backend/fused.hpp"

namespace dl::backend {

constexpr int64_t fp8_factors = 6;

// For bf16 tensors of any shape, on any device. It puts nothing off. `ranges` holds an Fp8Range for each factor.
Pass fp8_block(const BlockLayer& layer, const Tensor& ranges, bool training);

}  // namespace dl::backend
