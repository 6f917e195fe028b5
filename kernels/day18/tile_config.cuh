// Part of day 18a.1: how a launch cuts its products into tiles. common/costs.cu chooses, by figures fitted to timings.
#pragma once

#include "fused/large_jobs.hpp"
#include "fused/rules.hpp"
#include "gpu.cuh"

namespace dl::gpu {

constexpr int wide_cols = 256;  // the most that wgmma can make

// A cluster is a `pair` of persistent blocks that share copies, or `splits` blocks that share k, or a single block.
struct TileConfig {
  int rows, cols;  // 64 or 128, for one or two warpgroups; and 64, 128, 192 or wide_cols
  int stages;
  int pair = 1, splits = 1;
  bool persistent = false;
};

// How many tiles it takes to cover a matrix.
inline int64_t tiles_for(int64_t rows, int64_t cols, const TileConfig& config) {
  return divide_up(rows, config.pair * config.rows) * config.pair * divide_up(cols, config.cols);
}

struct ProductSize {
  int64_t rows, cols, k;
};

// `effort` is how slow the epilogue is, and `updates` whether it runs the optimizer (day 18d).
TileConfig config_for_layer(ProductSize size, int effort);
TileConfig config_for_gradients(const std::vector<ProductSize>& sizes, bool updates);

// Whether tiles of wide_cols are the quicker for a gated product.
bool wide_gate_pays(const GatedProductJob& job);

// Whether the card can run these kernels, and TMA can read the layer's rows.
bool large_products_fit(const LayerShape& shape);

}  // namespace dl::gpu
