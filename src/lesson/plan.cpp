#include "lesson/plan.hpp"

#include <algorithm>

namespace dl::lesson {
namespace {

// Day 18's first three versions are day 14's plain product, which a fused layer would never ask for.
bool is_hopper_step(const Subject& s) {
  return s.day == hopper_day && (s.version == "wgmma" || s.version == "tma" || s.version == "producer");
}

}  // namespace

void Subject::choose() const {
  if (!is_hopper_step(*this)) return choose_kernels(std::to_string(day) + "=" + version);
  choose_kernels("unfused");
  prefer({.day = day, .version = version});
}

Plan plan_for(const Subject& subject) {
  const Device device = subject.device;
  using enum check::Topic;
  using enum Bound;
  using Sizes = std::vector<check::Size>;

  // Less than a block of threads, whole vectors, and several blocks with a ragged end.
  // The last size of each list is too slow to simulate.
  const auto sizes = [&](Sizes all) { return Sizes(all.begin(), all.end() - (device == Device::cuda ? 0 : 1)); };
  const Sizes elements = sizes({{7, 13}, {8, 32}, {2, 1025}, {67, 264}});
  const Sizes rows = sizes({{7, 13}, {8, 64}, {2, 1031}, {67, 10}, {300, 520}});
  const Sizes products = sizes({{7, 13, 5}, {128, 32, 128}, {130, 40, 72}, {257, 259, 261}});
  const Sizes layers = sizes({{7, 13, 5}, {19, 72, 40}, {257, 259, 261}});
  const Sizes blocks = sizes({{7, 13, 5}, {19, 40, 72}, {150, 72, 136}});
  const int64_t widest = subject.version == "chained" ? 248 : 264;
  const Sizes large_blocks =
      device == Device::cuda ? Sizes{{7, 13, 5}, {150, 72, 136}, {150, widest, 264}} : Sizes{{7, 13, 5}};
  const auto fitting = [&](int64_t width) { return std::min(width, check::widest_whole_block(driver(device).card)); };
  const Sizes whole_blocks = sizes({{7, 13, 5}, {19, fitting(40), 56}, {150, fitting(72), 136}});

  // Far larger than any L2 cache, so that the time is that of the card's memory.
  const check::Size huge{8192, 14336}, large{16384, 4096}, cube{4096, 4096, 4096};
  const bool has_bf16 = driver(device).card.native_bf16 || subject.day == fp8_day;  // else f16 takes its place
  const std::vector<DType> f32{DType::f32}, bf16{has_bf16 ? DType::bf16 : DType::f16}, both{f32[0], bf16[0]};

  const Benchmark add{"add", huge, 3, 0}, multiply{"multiply", huge, 3, 5};
  const Benchmark gelu{"gelu_tanh", huge, 2, 3}, geglu{"glu gelu_tanh", huge, 3, 5}, swiglu{"glu silu", huge, 3, 5};
  const Benchmark matmul{"matmul", cube, 1, 2}, plain_linear{"linear without bias", cube, 1, 0};

  // clang-format off
  switch (subject.day) {
    case 1: return {{arithmetic, shape}, elements, both, memory, {add, multiply}};
    case 2: return {{unary}, elements, both, memory, {{"silu", huge, 2, 3}, gelu}};
    case 3: return {{gate}, elements, both, memory, {geglu}};
    case 4: return {{arithmetic, unary, gate}, elements, both, memory, {add, multiply, gelu, geglu, swiglu}};
    case 5: return {{reduction, shape}, rows, both, memory,
                    {{"sum", large, 1, 0}, {"sum of rows", large, 1, 0}, {"sum of columns", large, 1, 0}, {"transpose", large, 2, 0}}};
    case 6: return {{softmax}, rows, both, memory,
                    {{"softmax of rows", large, 2, 3}, {"cross_entropy", large, 1, 1, true}, {"cross_entropy", {1 << 22, 10}, 1, 1, true}}};
    case 7: return {{loss}, rows, f32, memory, {{"mse", large, 2, 1, true}, {"binary_cross_entropy", large, 2, 1, true}}};
    case 8: return {{norm}, rows, both, memory, {{"rms_norm", large, 2, 3}, {"layer_norm", large, 2, 3}}};
    case 9: return {{product}, products, f32, compute, {matmul}};
    case 10: return {{product, linear}, layers, both, compute,
                     {matmul, {"matmul", {4095, 4095, 4095}, 1, 2}, {"linear gelu_tanh", cube, 1, 2}}};
    // Two steps. AdamW reads a gradient, and reads and writes a weight and two moments; SGD has one moment.
    case 11: return {{update}, rows, f32, memory, {{"adamw", large, 14, 0}, {"sgd with clipping", large, 12, 0}}};
    // The batch is half of the rows.
    case 12: return {{data}, elements, both, memory, {{"dropout", large, 2, 2}, {"uniform", large, 1, 0}, {"batch", large, 1, 0},
                                                     {"embedding", {65'536, 1024, 254}, 1, 1}}};
    case 14: return {{product, linear}, layers, bf16, compute, {plain_linear}};
    case 15: return {{linear, block}, blocks, bf16, compute,
                     {{"linear identity", {256, 784, 256}, 1, 2, true}, {"gated block gelu_tanh", {256, 256, 512}, 3, 6, true}}};
    case 16: return {{linear, block}, whole_blocks, bf16, compute,
                     {{"gated block gelu_tanh", {262'144, fitting(64), 128}, 3, 6},
                      {"gated block gelu_tanh", {131'072, fitting(128), 256}, 3, 6}}};
    case 17: return {{fp8}, blocks, bf16, compute, {{"gated block silu in fp8", {4096, 1024, 2816}, 3, 6, true}}};
    case 18:
      // The longer k goes round the ring of stages, and has a ragged end.
      if (is_hopper_step(subject)) return {{linear}, sizes({{7, 16, 133}, {70, 328, 9}, {257, 264, 261}}), bf16, compute, {plain_linear}};
      if (subject.version == "whole") return {{block}, large_blocks, bf16, compute,
                                              {{"gated block gelu_tanh", {262'144, 64, 128}, 3, 6},
                                               {"gated block gelu_tanh", {131'072, 128, 256}, 3, 6}}};
      if (subject.version == "folded") return {{block}, large_blocks, bf16, compute,
                                               {{"gated block silu", {2048, 256, 512}, 3, 6, true},
                                                {"gated block silu", {4096, 512, 1408}, 3, 6, true}}};
      if (subject.version == "chained") return {{block}, large_blocks, bf16, compute,
                                                {{"gated block silu", {32'768, 192, 384}, 3, 6, true},
                                                 {"gated block silu", {32'768, 256, 512}, 3, 6, true}}};
      // Forward has the products for the gate and for up, and backward the one for dh.
      return {{block}, large_blocks, bf16, compute,
              {{"gated block silu", {4096, 1024, 2816}, 2, 1}, {"gated block silu", {8192, 4096, 14336}, 2, 1}}};
    case 19: return {{ranks}, rows, f32, memory, {{"pack", large, 2, 0}}};
    case 20:
      if (subject.version == "head") return {{linear}, sizes({{7, 16, 5}, {19, 296, 16}, {4500, 1048, 10}}), bf16, memory,
                                             {{"norm_linear wide", {16384, 4096, 10}, 1, 3}}};
      return {{stack}, blocks, bf16, compute, {{"gated block silu twice", {256, 256, 512}, 6, 12, true}}};
    default: fail("src/lesson/plan.cpp does not say how to check day ", subject.day);
  }
  // clang-format on
}

std::vector<check::Trial> trials_for(const Subject& subject, const check::Op& op) {
  const int day = subject.day;
  const Device device = subject.device;
  Plan plan = plan_for(subject);
  if (std::ranges::count(plan.topics, op.topic) == 0) return {};
  if (is_hopper_step(subject) && op.name != plan.benchmarks[0].op) return {};  // the others only add to its product
  if (subject.version == "head" && op.name != plan.benchmarks[0].op) return {};
  // Enough rows for a block of threads on each multiprocessor, which "staged" asks for.
  if (op.name == "cross_entropy" || op.name == "smoothed cross_entropy")
    plan.sizes.push_back({driver(device).card.multiprocessors * 256 + 7, 2});
  // A card without bf16 trains in f16, and its tensor cores take nothing else. On the others, one size will do for f16.
  const bool has_bf16 = driver(device).card.native_bf16, is_fused = day > 14 && plan.bound == Bound::compute;
  std::vector<DType> types{DType::bf16};
  if (!is_fused) types.insert(types.begin(), DType::f32);  // the fused days are never offered it
  if (!has_bf16) types.push_back(DType::f16);

  // A layer is slow to simulate, and the activations share all but one line of a kernel. So the rarer get one size.
  const auto has = [&](const char* word) { return op.name.find(word) != op.name.npos; };
  const bool is_brief = device != Device::cuda && has(" block ") && !has("silu") && !has("gelu_tanh");

  std::vector<check::Trial> trials;
  for (const DType type : types) {
    for (const check::Size size : plan.sizes) {
      trials.push_back({size, type, device});
      if (is_brief) break;
    }
    if (!is_brief) trials.push_back({{3, 16, 8}, type, device, 1});
  }
  if (has_bf16 && !is_brief) trials.push_back({plan.sizes[0], DType::f16, device});
  for (const check::Edge& edge : op.edges) {
    for (const DType type : types) {
      for (const check::Size size : plan.sizes) trials.push_back({size, type, device, 0, &edge});
    }
  }
  // More elements than 1024 blocks of 256 have threads, so that a grid-stride loop must go round.
  if (day == 1 && op.name == "add") trials.push_back({{3, 90'001}, DType::f32, device});
  std::erase_if(trials, [&](const check::Trial& trial) { return !applies(op, trial); });
  return trials;
}

}  // namespace dl::lesson
