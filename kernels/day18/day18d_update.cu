// Day 18d: the weights' gradients, with the optimizer in their epilogue. It uses day 18a's two kernels, and
// 18a.4's OwnColumns.
//
// Day 11's kernel reads a gradient that another has just written. If the kernel that makes the gradient moves the
// weight itself, those 8 bytes a weight are saved, and the other 26 (w, m and s both ways, and the 16-bit copy) can
// travel while the tensor cores work.
//
// Formula. dw = dz^T x, and then day 11's update of w. k is the batch, and runs down both operands.
//
// Cost. The product is bound by the tensor cores, and AdamW by memory. As two kernels each leaves the other's hardware
// idle. One launch takes every layer, so only the last epilogue is waited for. A model with few weights and a large
// batch has few tiles, and that is what split-K is for.
//
// The job is a list of LargeGradients: dz, x and a GradientTarget. A target is a weight of `rows` x `cols`. Its
// gradient is stored if `gradient` is set, and the weight is moved if its `slot` (day 11) has a master.
//
// A step that clips needs every gradient first, so it only stores them here. Another kernel comes afterwards in any
// case, for the other tensors, and counts the step: day 11b's or day 20d's. Only those and day 15d's can follow a
// launch that moves weights, and none touches those weights. So, against day 13's rule, the next kernel may start
// early.
#include "fused/large_jobs.hpp"
#include "other_ops.cuh"

#ifdef WITH_HOPPER
#include "day18/gate_epilogues.cuh"
#include "day18/held_weights.cuh"
#endif

namespace dl::gpu {

#ifdef WITH_HOPPER

namespace {

// Ten are the weights of four blocks and two Linears. Only eight fit in the 4 KB of arguments that CUDA 12.0 allows.
#if defined(CUDART_VERSION) && CUDART_VERSION < 12010
constexpr int products_per_launch = 8;
#else
constexpr int products_per_launch = 10;
#endif

// With so few warps nothing hides a wait, so a thread has the loads of `at_once` rows in flight, and may ask L2 for
// the next as many. Returns whether every result was finite.
template <typename T, int at_once, typename Rule>
__device__ __forceinline__ bool update_tile(Tile<float> tile, const OwnColumns<4>& own, const GradientTarget& target,
                                            const UpdatePlan<float> plan, Rule rule, bool asks_ahead) {
  const UpdateSlot slot = target.slot;
  const auto at = [first = own.offset(0, target.cols), stride = unsigned(target.cols)](int row) {
    return first + row * stride;
  };
  bool finite = true;
#pragma unroll 1
  for (int top = own.first_row; top < own.rows; top += at_once * own.step) {
    HeldWeights<4> held[at_once] = {};
#pragma unroll
    for (int b = 0; b < at_once; ++b) {
      const int row = top + b * own.step, later = row + at_once * own.step;
      if (row < own.rows) held[b].load(slot, at(row), Rule::moments);
      if (asks_ahead && later < own.rows) prefetch_weights(slot, at(later), Rule::moments);
    }
#pragma unroll
    for (int b = 0; b < at_once; ++b) {
      const int row = top + b * own.step;
      if (row >= own.rows) break;
      finite &= held[b].move(plan, rule, load_aligned<4>(tile.at(row, own.col)));
      held[b].template store<T>(slot, at(row), Rule::moments);
    }
  }
  return finite;
}

// T is the operands' type. In fp8 they come transposed, as day 17 has left them, and the weight's copy is bf16. Those
// are sent only to move a weight, so a gradient that is stored never needs their scales.
template <typename T, bool is_fp8 = std::is_same_v<T, Fp8Pairs>>
struct Gradient {
  using Number = T;
  using Copy = std::conditional_t<is_fp8, BFloat16, T>;
  using Sum = float;
  using Job = GradientTarget;
  using Notes = UpdatePlan<float>;
  static constexpr K a_direction = is_fp8 ? K::across : K::down, b_direction = a_direction;
  static constexpr int depth = is_fp8 ? 64 : 32, most_products = products_per_launch;

  UpdateStep step;
  int early_rows;  // that a thread asks L2 for while it waits; a persistent block would only slow its own product
  bool asks_ahead;

  __device__ void prepare(const Job& target, const Sums<float>& sums, Notes& plan, Workers workers) const {
    if (target.slot.master == nullptr) return;
    const OwnColumns<4> own(sums, workers);
    for (int row = own.first_row, i = 0; row < own.rows && i < early_rows; row += own.step, ++i) {
      if (own.col % 16 != 0) break;  // one thread asks for each 64 bytes, since a row need not start on a line
      prefetch_weights(target.slot, own.offset(row, target.cols), moments_of(target.slot));
    }
    if (workers.own != workers.count - 1) return;
    plan.prepare(step, target.slot);
    plan.heed_gradients(step);
    // Day 17's inverse scales go into the factor that move() has for clipping.
    if (is_fp8) plan.gradient_factor *= *target.dz_scale * *target.x_scale;
  }

  template <int at_once = 3>
  __device__ __forceinline__ void finish(const Job& target, const Sums<float>& sums, const Notes& plan,
                                         Workers workers) const {
    const OwnColumns<4> own(sums, workers);
    for (int row = own.first_row; target.gradient != nullptr && row < own.rows; row += own.step) {
      store_vec(target.gradient + own.offset(row, target.cols), load_aligned<4>(sums.tile.at(row, own.col)),
                sums.tile.cols - own.col);
    }
    if (target.slot.master == nullptr || plan.skip) return;
    step.settings.rule.visit([&](auto rule) {
      if (!update_tile<Copy, at_once>(sums.tile, own, target, plan, rule, asks_ahead))
        step.state->bad_update_at = plan.step + 1;
    });
  }
};

// For the widest tile. Its 96 epilogue threads divide evenly over half a tile's width, and have registers for twice as
// many rows.
template <typename T>
struct WideGradient : Gradient<T> {
  __device__ __forceinline__ void finish(const GradientTarget& target, const Sums<float>& sums,
                                         const UpdatePlan<float>& plan, Workers workers) const {
#pragma unroll 1
    for (int left = 0; left < sums.tile.cols; left += wide_cols / 2) {
      const Tile<float> half = sums.tile.col_range(left, min(wide_cols / 2, sums.tile.cols - left));
      Gradient<T>::template finish<6>(target, {half, sums.top, sums.left + left}, plan, workers);
    }
  }
};

// A tile is of dw or of its transpose, whichever wastes less.
Factors<GradientTarget> factors_of(const LargeGradient& given, const TileConfig& config) {
  const auto& [dz, x, target] = given;
  if (tiles_for(target.cols, target.rows, config) < tiles_for(target.rows, target.cols, config)) {
    return {x, dz, {target, target.cols, target.rows, x.rows, 0, true}};
  }
  return {dz, x, {target, target.rows, target.cols, x.rows}};
}

// Behind a long product the epilogue has time to spare, and its requests would only get in the way of the operands.
bool asks_ahead(int64_t batch) { return batch < 4096; }

// TMA and the pipeline count in pairs of bytes.
bool launch_in_fp8(const LargeGradientsJob& job) {
  const auto in_pairs = [](const Matrix& m) { return Matrix({m.data, DType::bf16}, m.rows, m.cols / 2, m.stride / 2); };
  std::vector<Factors<GradientTarget>> products;
  for (const auto& [dz, x, target] : job.products) {
    products.push_back({in_pairs(dz), in_pairs(x), {target, target.rows, target.cols, x.cols / 2}});
  }
  using E = Gradient<Fp8Pairs>;
  launch_products(persistent_product<E, 128>, products, E{job.step, 0, asks_ahead(job.products[0].x.cols)},
                  TileConfig{128, 128, 4, 2, 1, true});
  return true;
}

}  // namespace

bool launch_gradient_products(const LargeGradientsJob& job) {
  if (job.products[0].target.dz_scale != nullptr) return launch_in_fp8(job);
  std::vector<ProductSize> sizes;
  for (const auto& [dz, x, target] : job.products) sizes.push_back({target.rows, target.cols, x.rows});
  const TileConfig config = config_for_gradients(sizes, job.step.state != nullptr);
  std::vector<Factors<GradientTarget>> products;
  for (const LargeGradient& given : job.products) products.push_back(factors_of(given, config));
  return with_tensor_type(job.products[0].x.type, [&]<typename T>(T) {
    using E = Gradient<T>;
    if (config.cols == wide_cols) {
      return launch_products(persistent_product<WideGradient<T>, wide_cols>, products,
                             WideGradient<T>{{job.step, 0, false}}, config);
    }
    const auto kernel = config.persistent ? persistent_product<E, 192> : tile_product<E, 128>;
    launch_products(kernel, products,
                    E{job.step, config.persistent ? 0 : 4, !config.persistent || asks_ahead(sizes[0].k)}, config);
  });
}

#else

bool launch_gradient_products(const LargeGradientsJob&) { return false; }

#endif

// Exercise. With a batch of 4096, a tile of 128 x 192 takes about 38 microseconds to multiply. How many bytes does its
// update move, and what bandwidth do 132 SMs need to keep up? Below which batch size do the consumers start to wait?

}  // namespace dl::gpu
