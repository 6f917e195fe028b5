// Jobs that do several ops at once. Only GPUs have them, in f16 and bf16. A matrix or pointer that is empty is a step
// that is left out.
#pragma once

#include "device/device.hpp"
#include "device/jobs.hpp"

namespace dl {

// ---- Day 15: one product each, with the ops before and after it

// An RMSNorm of a product's input. Forward keeps its result, and each row's 1 / rms, for backward.
struct FusedNorm {
  Matrix gain;  // one row
  float eps;
  Matrix normed;
  float* inverse_rms;
};

// What turns z into the hidden layer. If it is gated, z's columns are the gate's and then up's.
struct HiddenLayer {
  Activation activation;
  bool gated;
  DropoutMask dropout;
};

// y = norm(x) weight^T + bias + residual. y may be f32.
struct TiledLinearJob {
  static constexpr const char* name = "tiled linear";
  Matrix x;
  FusedNorm norm;
  Matrix weight, bias, residual, y;
};

// z = norm(x) weight^T, and h = the hidden layer of z.
struct TiledHiddenJob {
  static constexpr const char* name = "tiled hidden";
  Matrix x;
  FusedNorm norm;
  Matrix weight;
  HiddenLayer layer;
  Matrix z, h;
};

// The smallest tile of day 15. Sums over a tile are kept at this grain, whatever tile a kernel picks.
constexpr int tile_grain_rows = 16, tile_grain_cols = 32;

// dz = (dy down) taken back through the hidden layer. `dots` gets each row's sum of dz * z, in parts of a grain.
struct TiledHiddenBackwardJob {
  static constexpr const char* name = "tiled hidden backward";
  Matrix dy, down;
  HiddenLayer layer;
  Matrix z, dz, dots;
};

// dx = (dz weight) taken back through the norm, plus the residual. dz may be f32. The norm needs each row's sum of
// dz * (z - bias): either `dots` has it in parts, or z is there in f32. It writes the gain's gradient in parts of a
// grain.
struct TiledLinearBackwardJob {
  static constexpr const char* name = "tiled linear backward";
  Matrix dz, weight, x;
  FusedNorm norm;
  Matrix dots, z, bias, residual, dx, dgain_parts;
};

// weight = dz^T x, and bias = the sum of dz's rows. dz may be f32.
struct GradientProduct {
  Matrix dz, x;
  float *weight, *bias;
};

// total = the sum of the rows of `parts`, all in f32.
struct PartialSums {
  Matrix parts;
  float* total;
};

// All that a backward pass has put off. Both lists are on the host.
struct WeightGradientsJob {
  static constexpr const char* name = "weight gradients";
  DType type;
  const GradientProduct* products;
  int product_count;
  const PartialSums* sums;
  int sum_count;
};

// ---- Day 16: a whole residual block

struct BlockWeights {
  Matrix gain, expand, down;
  float eps;
};

struct WholeBlockJob {
  static constexpr const char* name = "whole block";
  Matrix x;
  BlockWeights weights;
  HiddenLayer layer;
  Matrix y;
};

// The gradients of the weights come in parts: a row for each multiprocessor.
struct WholeBlockBackwardJob {
  static constexpr const char* name = "whole block backward";
  Matrix dy, x;
  BlockWeights weights;
  HiddenLayer layer;
  Matrix dx, dgain_parts, dexpand_parts, ddown_parts;
};

// ---- Whether they pay

// Not work but a question, for a day to take or decline like any other job: should its kernels run this layer? When
// `forced`, the only question is whether they can. `hidden` is 0 for a Linear, and else `outputs` is the block's width.
template <int day>
struct Offer {
  int64_t rows, inputs, hidden, outputs;
  bool gated, normed;
  DType type = {};
  bool forced = false;
};

}  // namespace dl
