// What the planner must know of a GPU's fused kernels. kernels/common/costs.cu fills it in.
#pragma once

#include <map>

#include "device/device.hpp"

namespace dl {

// `hidden` is 0 for a Linear. For a residual block, `inputs` and `outputs` are both its width. For a stack, `outputs`
// is the width, `inputs` its first layer's, and `hidden` the most units of any. The type has 16 bits.
struct LayerShape {
  int64_t rows, inputs, hidden, outputs;
  bool gated, normed;
  DType type;
  bool in_fp8 = false;
};

enum class Kernels {
  tall_linear,
  tiled_linear,
  biased_product,
  warpgroup_block,
  whole_block,
  split_k_block,
  gated_products,
  folded_products,
  chained_products,
  stack,
  head,
  merged_layers,    // `inputs` are the Linear's, and the rest is of the block
  large_gradients,  // pays if a product should share a launch with others; `inputs` and `hidden` are its weight's sizes
  small_gradients,  // day 20's. `rows` and `inputs` are the most that any x has, and `hidden` counts the weights that
                    // day 18 could move, and whose rows do not start on a line of the cache
  riding_update     // pays for day 15's products if the weights, which `inputs` counts, are many
};

struct Rule {
  bool (*fits)(const LayerShape&);  // whether they can run it on this card
  bool (*pays)(const LayerShape&);  // if so, whether they are faster than those after them in the planner's table
};

std::map<Kernels, Rule>& rules(Device device);  // the CPU has none

}  // namespace dl
