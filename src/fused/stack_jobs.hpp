// Day 20's jobs: several layers in a row in one kernel, or a model's head, and their weights' gradients in another.
#pragma once

#include "fused/large_jobs.hpp"

namespace dl {

constexpr int stack_rows = 32;     // that go through the layers together
constexpr int stack_blocks = 8;    // that share those rows
constexpr int widest_stack = 256;  // the most numbers in a row between two layers
constexpr int deepest_stack = 7;   // the most layers in one job
constexpr int most_classes = 64;   // of a loss that the kernel takes

// A residual block has both weights. A first Linear has only `down` and a bias, and its inputs are its units. A last
// Linear, with the norm before it, has no `down`, and its outputs are its units. The weights' rows start on 16 bytes.
struct StackLayer {
  Matrix gain, expand, down, bias;
  HiddenLayer hidden;
  float eps;

  // What the two passes leave, for each other and for the weights' gradients; all null outside training. Their rows are
  // rounded up to stack_rows, and their columns, and those of each half of dz, to 8.
  void *x, *normed, *h, *dy, *dz;
  void* z;              // in the kernels' own order, with the units of each half rounded up to 64
  float* inverse_rms;   // for each thread of the kernel, so 4 * stack_blocks for each row
  float* partial_sums;  // of the gradient of the gain, or of a first Linear's bias: a row for every 8 rows

  bool is_padded;  // a weight is a copy, which the previous kernel may still be making
};

// A loss that a kernel takes between its two passes: cross-entropy, or with `targets` for each output in place of the
// labels, one of day 7's. `classes` then counts a row's outputs.
struct InnerLoss : CrossEntropyJob {
  Buffer targets = {};
  PointLoss point = {};
};

// x and y are the first layer's input and the last one's output, which is f32 after a Linear. dx and dy are their
// gradients, and there is no dx before a first Linear.
struct Stack {
  DType type;
  int rows, width, count;
  Matrix x, y, dx, dy;
  InnerLoss loss;
  StackLayer layers[deepest_stack];
};

struct StackJob : Stack {  // with x and y
  static constexpr const char* name = "stack";
};
struct StackBackwardJob : Stack {  // with dy, and perhaps dx
  static constexpr const char* name = "stack backward";
};
struct StackStepJob : Stack {  // with both, and a loss whose logits are y and whose slope is dy
  static constexpr const char* name = "stack, loss and backward";
};

constexpr int widest_head = 16;  // outputs

// A last Linear with its norm, by itself. Like a Stack, it goes forward if it has a y and back if it has a dy, which
// are f32, and with both it takes the loss. The other matrices' rows start and end on 16 bytes, but for the bias.
struct HeadJob {
  static constexpr const char* name = "head";
  Matrix x, gain, weight;
  float eps;
  Matrix bias, y, dy, dx, rounded_dy;
  NormLeftovers leftovers;
  InnerLoss loss;
};

// A parameter's gradient is dz^T x for a weight, the sum of dz's rows for a bias, which is a target of one column, or
// the sum of the rows of f32 `partials`, for a target of one row. The rows of dz and x start on 16 bytes.
struct SmallGradient {
  Matrix dz, x, partials;
  GradientTarget target;
};

// The counts of updates of all of an optimizer's parameters.
struct StepCounts {
  static constexpr int most = 48;
  int count = 0;
  double* updates[most] = {};
};

struct SmallGradientsJob {
  static constexpr const char* name = "small weight gradients";
  DType type;
  std::span<const SmallGradient> gradients;
  UpdateStep step;    // without a state if there is no update
  bool is_settled;    // no running kernel writes an operand, or touches a result
  StepCounts counts;  // if no parameter is left for day 11, and this job is to end the step
};

}  // namespace dl
