// Day 18's jobs: products with the rest of a layer in their epilogues. Every row of 16-bit numbers starts and ends on
// 16 bytes, and what a matrix has beyond the layer's sizes is zeros. An empty matrix is a step that is left out.
#pragma once

#include <span>

#include "fused/jobs.hpp"

namespace dl {

// For day 10: the product, plus a bias of its own type in each row.
struct BiasedProductJob {
  static constexpr const char* name = "biased product";
  ProductJob product;
  Buffer bias;
};

// For day 8: `dgain` has room for a row for each multiprocessor, and gets *count rows of partial sums. dx may be
// where dy is. If the rows are too long, nothing is done, and *count is 0.
struct NormPartialsJob {
  static constexpr const char* name = "norm backward, in parts";
  NormBackwardJob norm;
  int* count;
};

// h is the hidden layer of z = x expand^T, and `slopes` gets h's derivatives by z.
struct GatedProductJob {
  static constexpr const char* name = "gated product";
  Matrix x, expand;
  HiddenLayer layer;
  Halves slopes;
  Matrix h;
};

// Turns the slopes into dz, by multiplying them by dh = dy down.
struct GatedProductBackwardJob {
  static constexpr const char* name = "gated product backward";
  Matrix dy, down;
  HiddenLayer layer;
  Halves slopes;
};

// ---- With a norm *folded* into them. The weights are leaves of the graph, and the type is bf16. A matrix of partial
// sums is f32. Those along the batch's rows have a row for each 32 columns, and those down it a row for each 16 rows.

// z = r gained expand^T, and h is its hidden layer. r is the 1 / rms that `squares` and `width` give.
struct HiddenProductJob {
  static constexpr const char* name = "hidden product";
  Matrix gained, expand;
  HiddenLayer layer;
  Halves z;
  Matrix h, squares;
  int width;
  float eps;
  float* inverse_rms;  // gets r
};

// y = h down^T + bias + residual. For the norm that comes next, gained = y * next_gain, and `squares` sums y^2.
struct OutputProductJob {
  static constexpr const char* name = "output product";
  Matrix h, down, bias, residual, y, next_gain, gained, squares;
};

// Turns z into r dz, where dh = dy down. `along` sums r^2 dz z.
struct HiddenProductBackwardJob {
  static constexpr const char* name = "hidden product backward";
  Matrix dy, down;
  HiddenLayer layer;
  Halves z;
  const float* inverse_rms;
  Matrix along;
};

// dx = dy + the norm's gradient, from dz expand. `dbias_partials` sums dx, for a Linear that made x.
struct OutputProductBackwardJob {
  static constexpr const char* name = "output product backward";
  Matrix dz, expand, along, x, gain, dy, dx, dgain_partials, dbias_partials;
  int width;
};

// ---- Two of those jobs *chained* in one kernel, for narrow rows. What lay between them is left out: z, h and `along`.

constexpr int widest_chain = 256;

struct ChainedProductsJob {
  static constexpr const char* name = "chained products";
  HiddenProductJob first;
  OutputProductJob second;
  Halves expand;
};

// It makes z again from `gained`, and h with it. first.z only gets r dz.
struct ChainedProductsBackwardJob {
  static constexpr const char* name = "chained products backward";
  HiddenProductBackwardJob first;
  OutputProductBackwardJob second;
  Halves expand;
  Matrix gained, h;
};

// Where a weight's gradient goes: to memory, to its parameter's update, or both. Day 18's update needs `cols` to be a
// multiple of 4. The weight may be half of the parameter, and all pointers are to its start.
struct GradientTarget {
  int rows, cols;
  float* gradient;
  UpdateSlot slot;
  const float *dz_scale, *x_scale;  // for fp8: the operands' inverse scales
};

// The gradient is dz^T x, as far as the target goes. In fp8 both are given transposed, and there is only an update.
struct LargeGradient {
  Matrix dz, x;
  GradientTarget target;
};

struct LargeGradientsJob {
  static constexpr const char* name = "large weight gradients";
  std::span<const LargeGradient> products;
  UpdateStep step;  // without a state if there is no update
};

}  // namespace dl
