// Part of day 15: what its other files give to the one that registers the day.
#pragma once

#include "tile_products.cuh"

namespace dl::gpu {

// day15_backward.cu
bool start(const SlicedBlockBackwardJob& job, Overlap overlap);

// day15_linear.cu
bool linear_fits(int inputs, bool normed);
bool start(const TiledLinearJob& job, Overlap overlap);
bool start(const TiledLinearBackwardJob& job, Overlap overlap);

// day15_weight_gradients.cu
bool start(const WeightGradientsJob& job, Overlap overlap);

}  // namespace dl::gpu
