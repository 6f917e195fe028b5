// Launchers of the kernels that only repeat a lesson for other ops. Each is registered by the day whose idea it uses.
#pragma once

#include "fused/large_jobs.hpp"
#include "fused/rules.hpp"
#include "fused/stack_jobs.hpp"
#include "gpu.cuh"

namespace dl::gpu {

// elementwise.cu, for day 4
template <typename Job>
bool launch_vec_map(const Job& job);
bool launch_vec_binary(const BinaryJob& job);
bool launch_vec_copy(const CopyJob& job);
bool launch_vec_where(const WhereJob& job);

// transpose.cu, for day 5
bool launch_transpose(const CopyJob& job);

// pad.cu, for day 10
bool launch_pad(const PadJob& job);
bool launch_copy_odd_rows(const CopyJob& job);

// draw.cu, for day 12
bool launch_draw_vecs(const RandomJob& job);

// day18/day18d_update.cu
bool launch_gradient_products(const LargeGradientsJob& job);

// day18/day18e_chained.cu
bool has_chained_products();  // whether this build does
bool launch_chained_products(const ChainedProductsJob& job);
bool launch_chained_products_backward(const ChainedProductsBackwardJob& job);

// day20/day20c_step.cu, for costs.cu
bool stack_fits(const LayerShape& shape);

// day20/day20d_update.cu
bool launch_small_gradients(const SmallGradientsJob& job);

// day20/day20e_head.cu
bool head_fits(const LayerShape& shape);
bool launch_head(const HeadJob& job);

}  // namespace dl::gpu
