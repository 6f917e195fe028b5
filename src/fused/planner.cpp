// The planner: the one place that chooses how a layer runs. It takes the first path in its table that fits and pays.
// A fused path keeps other things for backward than separate ops do, so the choice holds for both passes.
#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "autograd/graph.hpp"
#include "course/choice.hpp"
#include "course/profile.hpp"
#include "fused/layer.hpp"
#include "fused/stack_jobs.hpp"
#include "ops/elementwise.hpp"
#include "ops/norm.hpp"

namespace dl {

std::map<Kernels, Rule>& rules(Device device) {
  static std::map<Kernels, Rule> all[device_count];
  return all[static_cast<int>(device)];
}

namespace fused {
namespace {

bool always(const Layer&) { return true; }

bool wants_fp8(const Layer& layer) {
  return layer.options.fp8.defined() && layer.x.count() > 0 && layer.down.count() > 0;
}

// What all the fused kernels ask: 16-bit numbers, and sizes that an int holds.
bool has_kernels(const Layer& layer, Kernels kernels, const LayerShape& shape, int64_t widest) {
  const bool fits_ints = shape.rows < 1 << 29 && std::max({shape.inputs, shape.hidden, shape.outputs}) < widest;
  const auto& known = rules(layer.x.device());
  return is_16_bit(shape.type) && fits_ints && layer.x.count() > 0 && shape.outputs > 0 &&
         (shape.hidden > 0 || !layer.is_block()) && known.contains(kernels) && known.at(kernels).fits(shape);
}

bool has_only_leaves(const Layer& layer) {
  const auto is_fixed = [](const Tensor& weight) { return !weight.defined() || is_leaf(weight); };
  return is_fixed(layer.gain) && is_fixed(layer.weight) && is_fixed(layer.bias) && is_fixed(layer.down);
}

template <Kernels kernels>
bool fits(const Layer& layer) {
  if (!has_only_leaves(layer)) return false;
  // A normed Linear's backward reads its output and takes the bias off again, which is exact enough only in f32.
  if (!layer.is_block() && layer.gain.defined() && !layer.wide) return false;
  const LayerShape shape = layer.shape();
  const bool masks_fit = layer.options.dropout == 0 || shape.rows * shape.hidden < int64_t{1} << 32;
  return masks_fit && has_kernels(layer, kernels, shape, 1 << 16);
}

template <Kernels kernels>
bool pays(const Layer& layer) {
  return rules(layer.x.device()).at(kernels).pays(layer.shape());
}

// With an activation, day 10's own epilogue does both in one pass.
bool biased_product_fits(const Layer& layer) {
  const bool only_adds_bias = layer.bias.defined() && !layer.gain.defined() && layer.options.activation.is<Identity>();
  return only_adds_bias && !layer.wide && has_kernels(layer, Kernels::biased_product, layer.shape(), 1 << 29);
}

bool gated_products_fit(const Layer& layer) {
  return has_kernels(layer, Kernels::gated_products, padded_shape(layer, true), 1 << 29);
}

// Not if the block would be padded for their sake alone.
bool gated_products_pay(const Layer& layer) {
  const Rule& rule = rules(layer.x.device()).at(Kernels::gated_products);
  const LayerShape shape = padded_shape(layer, false);
  return rule.fits(shape) && rule.pays(shape);
}

bool has_plain_weights(const Layer& layer) {
  return has_only_leaves(layer) && !layer.options.fp8.defined() && layer.weight.count() > 0;
}

bool stack_fits(const Layer& stack) {
  const LayerShape shape = stack.shape();
  return shape.outputs <= widest_stack && shape.rows * std::max<int64_t>(shape.hidden, widest_stack) < 1 << 30 &&
         std::ranges::all_of(stack.layers, has_plain_weights) && has_kernels(stack, Kernels::stack, shape, 1 << 16);
}

bool stack_pays(const Layer& stack) { return may_pass_days_by() && pays<Kernels::stack>(stack); }

// The shape of a block, or of a stack's widest block, with its rows padded to 16 bytes.
LayerShape folded_shape(const Layer& layer) {
  const LayerShape s = layer.shape();
  const int64_t width = round_up(s.outputs, 8);
  return {s.rows, width, round_up(s.hidden, 8), width, true, true, s.type};
}

template <Kernels kernels>
bool folded_fits(const Layer& layer) {
  const std::span<const Layer> layers = layer.is_stack() ? std::span(layer.layers) : std::span(&layer, 1);
  return std::ranges::all_of(layers, has_plain_weights) && std::ranges::any_of(layers, &Layer::is_block) &&
         has_kernels(layer, kernels, folded_shape(layer), 1 << 24);
}

template <Kernels kernels>
bool folded_pays(const Layer& layer) {
  return (!layer.is_stack() || may_pass_days_by()) && rules(layer.x.device()).at(kernels).pays(folded_shape(layer));
}

bool head_fits(const Layer& linear) {
  const auto is_aligned = [](const Tensor& t) { return matrix(t).grain == 8; };
  return linear.gain.defined() && fits<Kernels::head>(linear) && is_aligned(linear.x) && is_aligned(linear.gain) &&
         is_aligned(linear.weight);
}

bool head_pays(const Layer& linear) { return may_pass_days_by() && pays<Kernels::head>(linear); }

// The shape of a stack's first block, with the Linear's inputs for its own.
LayerShape merged_shape(const Layer& stack) {
  const Layer& block = stack.layers[1];
  return {raw::rows_of(stack.x), merged_inputs(stack.x.size(-1)),
          block.down.size(1),    block.down.size(0),
          block.gated(),         true,
          stack.x.dtype(),       block.options.fp8.defined()};
}

bool merged_fits(const Layer& stack) {
  const Layer &linear = stack.layers[0], &block = stack.layers[1];
  return !linear.is_block() && block.is_block() && has_only_leaves(linear) && has_only_leaves(block) &&
         has_kernels(stack, Kernels::merged_layers, merged_shape(stack), 1 << 24);
}

bool merged_pays(const Layer& stack) {
  return may_pass_days_by() && rules(stack.x.device()).at(Kernels::merged_layers).pays(merged_shape(stack));
}

Tensor primitive_ops(const Layer& layer) {
  const Tensor &x = layer.x, &gain = layer.gain;
  if (layer.is_block()) return x + feed_forward(rms_norm(x, gain, layer.eps), layer.weight, layer.down, layer.options);
  const LinearOptions options{layer.options.activation, layer.wide, layer.options.tf32};
  if (gain.defined()) return linear(rms_norm(x, gain, layer.eps), layer.weight, layer.bias, options);
  return plain_linear(x, layer.weight, layer.bias, options);
}

enum class For { linear, block, both, stack };

struct Path {
  const char* name;
  For layers;
  int day;  // 0: --kernels cannot take it away
  bool (*fits)(const Layer&);
  bool (*pays)(const Layer&);
  Tensor (*run)(const Layer&);
  const char* version = nullptr;  // if only one of the day's has it

  bool is_for(const Layer& layer) const {
    if (layers == For::stack || layer.is_stack()) return layers == For::stack && layer.is_stack();
    return layers == For::both || (layers == For::block) == layer.is_block();
  }
  bool is_chosen() const {
    return day == preference().day && day != 0 && (!version || version == preference().version);
  }
};

constexpr Kernels folded = Kernels::folded_products, chained = Kernels::chained_products;

// No day has a version "merged", so --kernels can only leave that path out.
// clang-format off
const Path paths[] = {
  {"whole stack",               For::stack,  20, stack_fits,                     stack_pays,                     whole_stack, "cluster"},
  {"merged first layers",       For::stack,  18, merged_fits,                    merged_pays,                    merged_layers, "merged"},
  {"chained products",          For::stack,  18, folded_fits<chained>,           folded_pays<chained>,           chained_products, "chained"},
  {"folded products",           For::stack,  18, folded_fits<folded>,            folded_pays<folded>,            folded_products, "folded"},
  {"layer by layer",            For::stack,   0, always,                         always,                         layer_by_layer},
  {"fp8 products",              For::block,   0, wants_fp8,                      always,                         fp8_block},
  {"whole block on warpgroups", For::block,  18, fits<Kernels::warpgroup_block>, pays<Kernels::warpgroup_block>, warpgroup_block, "whole"},
  {"whole block",               For::block,  16, fits<Kernels::whole_block>,     pays<Kernels::whole_block>,     whole_block},
  {"chained products",          For::block,  18, folded_fits<chained>,           folded_pays<chained>,           chained_products, "chained"},
  {"folded products",           For::block,  18, folded_fits<folded>,            folded_pays<folded>,            folded_products, "folded"},
  {"split-K block",             For::block,  15, fits<Kernels::split_k_block>,   pays<Kernels::split_k_block>,   split_k_block},
  {"gated products",            For::block,  18, gated_products_fit,             gated_products_pay,             gated_products},
  {"separate kernels",          For::block,  10, always,                         always,                         separate_kernels},
  {"tall linear",               For::linear, 16, fits<Kernels::tall_linear>,     pays<Kernels::tall_linear>,     tall_linear},
  {"head",                      For::linear, 20, head_fits,                      head_pays,                      head, "head"},
  {"tiled linear",              For::linear, 15, fits<Kernels::tiled_linear>,    pays<Kernels::tiled_linear>,    tiled_linear},
  {"biased product",            For::linear, 10, biased_product_fits,            always,                         biased_product},
  {"primitive ops",             For::both,    0, always,                         always,                         primitive_ops},
};
// clang-format on

// Under --kernels DAY=NAME a path of that day need only fit, and then it puts all others aside.
const Path* chosen_path(const Layer& layer) {
  for (const Path& path : paths) {
    if (!may_fuse() || !path.is_for(layer) || !path.is_chosen()) continue;
    if (path.fits(layer)) return &path;
    preference().has_declined = true;
  }
  return nullptr;
}

// Empty if it is to be taken.
std::string_view why_not(const Path& path, const Layer& layer, const Path* chosen) {
  if (&path == chosen) return "";
  if (!path.fits(layer)) return "does not fit this shape, type or device";
  const bool is_other_version = path.day == preference().day && !path.is_chosen();
  if (path.day != 0 && (!may_fuse() || chosen != nullptr || is_other_version)) return "is left out by --kernels";
  return path.pays(layer) ? "" : "would be slower";
}

std::string title_of(const Layer& layer) {
  const LayerShape s = layer.shape();
  if (layer.is_stack()) return fmt::format("{} layers in a row, {} rows of {}", layer.layers.size(), s.rows, s.outputs);
  if (layer.is_block()) return fmt::format("block, {} rows of {}, hidden {}", s.rows, s.inputs, s.hidden);
  return fmt::format("{}linear, {} rows of {} to {}", s.normed ? "norm and " : "", s.rows, s.inputs, s.outputs);
}

}  // namespace

bool may_pass_days_by() { return preference().day == 0 || preference().day > 18; }

Tensor layer_by_layer(const Layer& stack) {
  Tensor x = stack.x;
  for (Layer layer : stack.layers) {
    layer.x = std::move(x);
    x = run_best_path(layer);
  }
  return x;
}

Tensor run_best_path(const Layer& layer) {
  const Path* chosen = chosen_path(layer);
  std::string passed_over;
  for (const Path* path = paths;; ++path) {
    if (!path->is_for(layer)) continue;
    const std::string_view reason = why_not(*path, layer, chosen);
    if (Profile::current != nullptr && reason.empty()) {
      Profile::current->notes.insert(title_of(layer) + ": " + path->name + passed_over);
    } else if (Profile::current != nullptr && path->day != 0) {
      passed_over += fmt::format("\n  {} (day {}) {}", path->name, path->day, reason);
    }
    if (reason.empty()) return path->run(layer);
  }
}

}  // namespace fused
}  // namespace dl
