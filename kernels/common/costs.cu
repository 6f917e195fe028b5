// When each fused kernel pays, and what its launch should look like: all the figures that were fitted to timings. No
// lesson needs them. The planner (fused/planner.cpp) goes by the rules at the end.
#include "day15/split_k.cuh"
#include "day15/tiling.cuh"
#include "day18/hopper_block.cuh"
#include "day18/tile_config.cuh"
#include "fused/stack_jobs.hpp"
#include "other_ops.cuh"

namespace dl::gpu {

// What a split-K adds to the time of both passes, as fitted to an H100 and an H200. Wide slices have more to do at each
// turn, and narrow ones leave more partial sums.
double SplitK::time_of(const LayerShape& shape, double turns) const {
  const double weights = (shape.gated ? 3.0 : 2.0) * units * width;
  // The squares of h that one warp makes in a turn, and the waves of blocks that run one after another.
  const double squares = rows == 16 ? std::ceil(units / 128.0) : std::ceil(units / 64.0) * rows / 32;
  const double waves = std::ceil(double(slices) / card().multiprocessors);
  return waves * turns * (1.9e6 * squares + 25 * weights) + 1.25 * slices * double(shape.rows) * width;
}

// A rough count. Small tiles spread over more SMs, large ones load less in all, and each chunk and each wave of blocks
// waits for memory once more. Two blocks that fit an SM, each with the kilobyte that CUDA keeps, wait together.
double Tiling::clock_ticks(int warp_rows) const {
  const double loading = (rows + 0.6 * cols) * k / 20.0;
  const double fragments = (1.0 / 32 + 1.0 / warp_rows) * rows * cols * k / 64;
  const double per_block = 300 + loading + fragments + rows * cols / 8.0 + 500 * (chunks - 1);
  const auto waves = static_cast<double>(divide_up(grid.x, card().multiprocessors));
  const bool two_fit = 2 * (shared_bytes + 1024) <= card().shared_bytes;
  return waves * per_block + (two_fit ? std::ceil(waves / 2) : waves + 0.25) * 1500;
}

// ---- Day 18's tiles, in microseconds on an H100. A main loop goes at the pace of its loads, not of its products.

namespace {

// Clusters of more than two blocks leave some SMs without any.
double waves_of(int64_t tiles, const TileConfig& config) {
  const int at_once = card().multiprocessors - (config.splits > 2 ? card().multiprocessors / 11 : 0);
  return double(divide_up(tiles * config.splits, at_once));
}

double loop_time(int64_t k, const TileConfig& config) {
  return double(divide_up(k, 64 * config.splits)) * (config.rows + config.cols) / 900;
}

double area_of(const TileConfig& config) { return config.rows * config.cols / 8192.0; }

double total_time(const TileConfig& config, double waves, double loop, double epilogue) {
  if (config.persistent) return waves * std::max(loop, epilogue) + std::min(loop, epilogue) + 0.5;
  return waves * (loop + epilogue + (config.splits > 1 ? 1 + 0.6 * area_of(config) : 0));
}

bool is_wide_chosen() { return preference().day == 18 && preference().version == "wide"; }

// For each sum, a wide tile takes 2% less time than one of 192 columns. But its last turn may leave more SMs idle.
bool is_wide_quicker(int64_t wide_tiles, int64_t tiles) {
  const int at_once = card().multiprocessors;
  return 0.98 * wide_cols * double(divide_up(wide_tiles, at_once)) < 192 * double(divide_up(tiles, at_once));
}

// The best of these tiles, with k split each way that leaves a block two stages or more.
template <typename Time>
TileConfig quickest(std::initializer_list<TileConfig> tiles, std::initializer_list<int> splits, int64_t k, Time time) {
  TileConfig best = *tiles.begin();
  for (TileConfig config : tiles) {
    for (const int count : splits) {
      config.splits = count;
      if ((count == 1 || (!config.persistent && k >= 128 * count)) && time(config) < time(best)) best = config;
    }
  }
  return best;
}

}  // namespace

// An SM takes two blocks at each turn, whose epilogues partly hide each other's waits. So the stages fill half of its
// shared memory, or all of it if the block would be alone there anyway and has a wide tile or a long k.
TileConfig config_for_layer(ProductSize size, int effort) {
  const auto tiles = [&](const TileConfig& c) { return tiles_for(size.rows, size.cols, c); };
  const auto time = [&](const TileConfig& c) {
    const double waves = waves_of(tiles(c), c), loop = loop_time(size.k, c);
    const double epilogue = 0.35 * effort * area_of(c) / c.splits, turns = std::ceil(waves / 2);
    if (c.persistent) return total_time(c, waves, loop, epilogue);
    return total_time(c, waves, loop, epilogue * (waves + turns) / (2 * waves)) + 2 * (turns - 1);
  };
  TileConfig best =
      quickest({{64, 64, 6}, {64, 128, 4}, {128, 128, 3}, {128, 192, 4, 2, 1, true}}, {1, 2, 4, 8}, size.k, time);
  const bool wants_more = best.cols == 128 || (best.cols == 64 && size.k / best.splits > 600);
  if (wants_more && tiles(best) * best.splits <= card().multiprocessors) best.stages *= 2;
  return best;
}

// An epilogue is held back by its own SM, or by the card's memory. A ring of about 100 KB is enough. One of twice that
// size is no quicker, and up to a fifth slower where k is in the tens of thousands.
TileConfig config_for_gradients(const std::vector<ProductSize>& sizes, bool updates) {
  int64_t weights = 0;
  for (const auto& [rows, cols, k] : sizes) weights += rows * cols;
  const auto tiles_of = [&](const TileConfig& c) {
    int64_t tiles = 0;
    for (const auto& [rows, cols, k] : sizes) tiles += std::min(tiles_for(rows, cols, c), tiles_for(cols, rows, c));
    return tiles;
  };
  const auto time = [&](const TileConfig& c) {
    const double waves = waves_of(tiles_of(c), c), loop = loop_time(sizes[0].k, c);
    const double update = std::max(4.3 * area_of(c) / c.splits, 1e-5 * double(weights) / waves);
    return total_time(c, waves, loop, update * (updates ? 1 : 0.2) * (c.persistent ? 1.08 : 1));
  };
  const TileConfig best =
                       quickest({{64, 128, 8}, {64, 192, 7}, {128, 128, 6}, {128, 192, 5}, {128, 192, 6, 2, 1, true}},
                                {1, 2, 3, 4}, sizes[0].k, time),
                   wide{128, wide_cols, 4, 2, 1, true};
  const bool pays = best.persistent && sizes[0].k >= 4096 && is_wide_quicker(tiles_of(wide), tiles_of(best));
  return pays || is_wide_chosen() ? wide : best;
}

// Its few epilogue warps need a longer product to hide behind if there are more units to a tile, or slower ones.
bool wide_gate_pays(const GatedProductJob& job) {
  const Activation f = job.layer.activation;
  const bool is_quick =
      job.layer.dropout.key == nullptr && (f.is<Silu>() || f.is<Relu>() || f.is<Sigmoid>() || f.is<Identity>());
  const auto tiles = [&](int cols) { return tiles_for(job.h.rows, job.expand.rows, {128, cols, 0, 2}); };
  return is_wide_chosen() || (job.x.cols >= 1024 * (job.layer.gated ? 1 : 2) * (is_quick ? 1 : 2) &&
                              is_wide_quicker(tiles(wide_cols), tiles(192)));
}

namespace {

// Where rows do not start on 16 bytes, separate kernels are slow, so fused ones pay sooner.
bool has_aligned_rows(const LayerShape& s) { return (s.inputs | s.hidden | s.outputs) % 8 == 0; }
int64_t rows_per_sm(const LayerShape& s) { return s.rows / card().multiprocessors; }

// ---- Day 15's kernels save launches, but multiply more slowly than cuBLASLt. In picoseconds, on an H100 and an H200.

bool split_k_fits(const LayerShape& s) { return is_tensor_type(s.type) && choose_split_k(s); }

bool split_k_pays(const LayerShape& s) {
  return choose_split_k(s).value().picoseconds < (has_aligned_rows(s) ? 25e6 : 33e6) - 15e3 * double(s.inputs);
}

bool tiled_linear_fits(const LayerShape& s) {
  return is_tensor_type(s.type) && choose_tiling({1, 1, int(s.inputs), K::across, s.normed});
}

// A Linear also saves passes over memory that count.
bool tiled_linear_pays(const LayerShape& s) {
  const auto rows = double(s.rows), inputs = double(s.inputs), outputs = double(s.outputs);
  const double spared = s.normed ? inputs : std::fmin(inputs, 1024);  // longer rows leave too few blocks loading
  return rows * ((has_aligned_rows(s) ? 0.05 : 0.02) * inputs * outputs - 4 * (spared + outputs)) < 10e6;
}

// ---- Day 10. Other rows must be padded first.

bool biased_product_fits(const LayerShape& s) { return is_tensor_type(s.type) && has_aligned_rows(s); }

// ---- On day 16 every SM loads all the weights and writes a whole set of gradients, which takes many rows to pay off.

bool tall_linear_pays(const LayerShape& s) { return rows_per_sm(s) >= 160; }

// In picoseconds a row, on an H200. These kernels are bound by their products, and separate ones by memory.
bool whole_block_pays(const LayerShape& s) {
  const int64_t whole = round_up(s.inputs, 32) * round_up(s.hidden, chunk_units) / 10;
  const int64_t separate = ((s.gated ? 17 : 11) * s.hidden + 12 * s.inputs) * 7 / 8;
  const int64_t slices = divide_up(s.hidden, backward_slice(s.inputs, s.hidden));
  return rows_per_sm(s) >= 48 * slices && whole < (has_aligned_rows(s) ? separate : 2 * separate);
}

// ---- Day 18

bool warpgroup_block_fits(const LayerShape& s) { return hopper_slices(s) > 0; }

// Each slice has a fixed cost, which an SM's rows must make up for. The numbers are where other kernels were overtaken
// on an H100. The narrowest rows that do not start on 16 bytes are quicker on day 16, which need not copy them.
bool warpgroup_block_pays(const LayerShape& s) {
  if (s.inputs < 32 && s.inputs % 8 != 0) return false;
  return rows_per_sm(s) >= 30 + (has_aligned_rows(s) ? 8 : 4) * hopper_slices(s);
}

// The library fits its tiles to the shape, while ours may leave SMs idle in the last wave. This weighs that against the
// passes over memory that are saved, both ways together, in picoseconds on an H200.
bool gated_products_pay(const LayerShape& s) {
  constexpr int rows = 128, cols = 192;
  const int halves = s.gated ? 2 : 1, at_once = card().multiprocessors;
  const auto waves = [&](int64_t n) {
    return divide_up(round_up(s.rows, 2 * rows) / rows * divide_up(n, cols), at_once);
  };
  const double elements = double(s.rows) * double(s.hidden), needed = (halves + 1) * elements / (rows * cols) / at_once;
  const double idle = double(waves(halves * s.hidden) + waves(s.hidden)) - needed;
  return idle * 7000 * double(s.inputs) < (s.gated ? 3.3 : 2.0) * elements;
}

bool folded_products_fit(const LayerShape& s) { return s.type == DType::bf16 && large_products_fit(s); }

// Day 15 is quicker for little work on few weights. For very much work cuBLASLt's products are, by more than the norms
// cost, unless the weights are so few that memory sets the pace. Rows up to 128 wide have the whole block.
bool folded_products_pay(const LayerShape& s) {
  const double weights = double(s.inputs) * double(s.hidden), work = weights * double(s.rows);
  return s.inputs > 128 && (work > 7e7 || weights > 6e5) && (work < 7e9 || weights < 4e5);
}

// Its dropout counts the units of all rows in 32 bits.
bool chained_products_fit(const LayerShape& s) {
  return has_chained_products() && folded_products_fit(s) && s.inputs <= widest_chain &&
         s.rows * s.hidden < int64_t{1} << 32;
}

// A block takes 128 rows through all the weights, so the last turn may leave many SMs idle. Rows over 192 wide have a
// shorter ring, and less of a lead.
bool chained_products_pay(const LayerShape& s) {
  const int64_t room = round_up(s.rows, int64_t{128} * card().multiprocessors);
  return s.inputs > 128 && double(s.rows) >= (s.inputs <= 192 ? 0.65 : 0.8) * double(room);
}

// It runs on the folded products, and pads only its inputs.
bool merged_layers_fit(const LayerShape& s) { return folded_products_fit(s) && s.outputs % 8 == 0; }

// In picoseconds on an H200. Each weight of `expand` is in three products, at 0.003 a multiplication, unless they are
// so thin that memory sets the pace. Merged, its update has no long product to hide behind, and there are some twenty
// small kernels more. fp8 would have saved a third of the block's products.
bool merged_layers_pay(const LayerShape& s) {
  const auto rows = double(s.rows), inputs = double(s.inputs), width = double(s.outputs), units = double(s.hidden);
  const double z = (s.gated ? 2 : 1) * units, plain = 0.009 * rows * width * z;
  const double merged = z * (0.006 * rows * std::max(inputs, 200.0) + 0.009 * inputs * width + 6 * width);
  const double by_fp8 = s.in_fp8 ? (plain + 0.009 * rows * width * units) / 3 : 0;
  return merged + 4 * rows * inputs + 40e6 < plain - by_fp8;
}

// One that fills the card by itself is left to cuBLASLt, which lets go of its operands sooner.
bool large_gradients_pay(const LayerShape& s) { return s.inputs * s.hidden < 24'000 * card().multiprocessors; }

// Fewer weights than this stay in the L2 cache, where day 11 is as quick.
bool riding_update_pays(const LayerShape& s) { return s.inputs >= 16'000 * card().multiprocessors; }

// ---- Day 20. Every cluster reads all the weights, and a card runs about one cluster for every eight SMs at a time.

bool stack_pays(const LayerShape& s) {
  const bool one_wave = divide_up(s.rows, stack_rows) <= max(1, card().multiprocessors / 8 - 2);
  return one_wave && s.hidden <= 1536 && s.inputs <= 4096;
}

// A few very long rows would leave most SMs idle.
bool head_pays(const LayerShape& s) { return s.inputs <= 1024 || s.rows >= 256; }

// A block goes through all of k by itself. That is too slow for a long batch, even beside another kernel.
// It counts a tile's rows of weights in an int.
bool small_gradients_fit(const LayerShape& s) { return stack_fits(s) && s.rows <= 2048 && s.inputs < 1 << 24; }

// Such small tiles read their operands many times over. And where their rows straddle the cache's lines, day 18's
// longer ones get more out of memory.
bool small_gradients_pay(const LayerShape& s) { return s.rows <= 448 && s.hidden < 75'000 * card().multiprocessors; }

[[maybe_unused]] const auto& registered = rules(this_device) = {
    {Kernels::stack, {stack_fits, stack_pays}},
    {Kernels::head, {head_fits, head_pays}},
    {Kernels::merged_layers, {merged_layers_fit, merged_layers_pay}},
    {Kernels::small_gradients, {small_gradients_fit, small_gradients_pay}},
    {Kernels::folded_products, {folded_products_fit, folded_products_pay}},
    {Kernels::chained_products, {chained_products_fit, chained_products_pay}},
    {Kernels::large_gradients, {large_products_fit, large_gradients_pay}},
    {Kernels::riding_update, {large_products_fit, riding_update_pays}},
    {Kernels::split_k_block, {split_k_fits, split_k_pays}},
    {Kernels::tiled_linear, {tiled_linear_fits, tiled_linear_pays}},
    {Kernels::biased_product, {biased_product_fits, biased_product_fits}},
    {Kernels::tall_linear, {tall_linear_fits, tall_linear_pays}},
    {Kernels::whole_block, {whole_block_fits, whole_block_pays}},
    {Kernels::warpgroup_block, {warpgroup_block_fits, warpgroup_block_pays}},
    {Kernels::gated_products, {large_products_fit, gated_products_pay}},
};

}  // namespace
}  // namespace dl::gpu
