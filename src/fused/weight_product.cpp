#include "fused/weight_product.hpp"

#include <algorithm>

#include "fused/fp8_jobs.hpp"
#include "fused/padding.hpp"

namespace dl::fused {
namespace {

// The slot of a parameter's elements from `first` on.
UpdateSlot from_element(UpdateSlot slot, int64_t first) {
  for (void** state : {&slot.master, &slot.mean, &slot.square}) {
    if (*state != nullptr) *state = static_cast<float*>(*state) + first;
  }
  if (slot.copy) slot.copy = slot.copy + first;
  return slot;
}

Matrix matrix_of(const GradientTarget& to) { return {{to.gradient}, to.rows, to.cols, to.cols}; }

// On cuBLASLt, whose result is as large as the operands make it.
void multiply_large(const WeightProduct& p, void* result) {
  if (!p.is_fp8()) {
    return raw::run(
        p.x.device(),
        ProductJob{p.dz.size(-1), p.x.size(-1), raw::rows_of(p.x), p.dz.buffer(), p.x.buffer(), {}, {result}, true});
  }
  const ProductJob stored{p.dz.size(0), p.x.size(0), p.x.size(1), p.dz.buffer(), p.x.buffer(),
                          {},           {result},    false,       true};
  raw::run(p.x.device(), Fp8ProductJob{stored, p.dz_scale.data<float>(), p.x_scale.data<float>()});
}

}  // namespace

std::vector<LargeGradient> halves_of(const WeightProduct& p, float* gradient, const UpdateSlot& slot) {
  const bool in_halves = p.gated && p.dz.size(p.is_fp8() ? 0 : -1) != p.shape[0];
  const int rows = int(p.shape[0]) / (in_halves ? 2 : 1), cols = int(p.shape[1]);
  const Halves dz = p.is_fp8() ? row_halves(p.dz, in_halves) : col_halves(p.dz, in_halves);
  std::vector<LargeGradient> halves;
  for (int half = 0; half < (in_halves ? 2 : 1); ++half) {
    const int64_t first = int64_t{half} * rows * cols;
    halves.push_back({dz.half[half],
                      matrix(p.x),
                      {rows, cols, gradient != nullptr ? gradient + first : nullptr, from_element(slot, first),
                       p.dz_scale.data<float>(), p.x_scale.data<float>()}});
  }
  return halves;
}

void add_halves(std::vector<GradientProduct>& list, const WeightProduct& p, float* gradient, float* dbias) {
  for (const auto& [dz, x, to] : halves_of(p, gradient)) list.push_back({dz, x, matrix_of(to), dbias});
}

bool shares_a_launch(const WeightProduct& p) {
  return p.is_large && !p.is_fp8() && has_aligned_operands(p) &&
         rules(p.x.device()).at(Kernels::large_gradients).pays({raw::rows_of(p.x), p.shape[1], p.shape[0]});
}

// Operands in fp8 always have padded rows.
bool has_aligned_operands(const WeightProduct& p) {
  const auto& known = rules(p.x.device());
  const LayerShape rows{.inputs = p.x.size(-1),
                        .hidden = p.dz.size(-1) / (p.gated ? 2 : 1),
                        .type = p.is_fp8() ? DType::bf16 : p.x.dtype()};
  return known.contains(Kernels::large_gradients) && known.at(Kernels::large_gradients).fits(rows) &&
         std::min(p.x.count(), p.dz.count()) > 0 && matrix(p.x).grain == 8 && matrix(p.dz).grain == 8;
}

bool can_update(const WeightProduct& p) { return p.shape[1] % 4 == 0 && has_aligned_operands(p); }

bool has_small_operands(const WeightProduct& p) { return p.dz.count() + p.x.count() <= 6 * count_of(p.shape); }

void store_product(const WeightProduct& p, void* gradient) {
  std::vector<GradientProduct> list;
  add_halves(list, p, static_cast<float*>(gradient));
  if (!p.is_large) return raw::run(p.x.device(), WeightGradientsJob{p.x.dtype(), list.data(), int(list.size())});
  const int axis = p.is_fp8() ? 0 : -1;
  const Shape padded_shape{p.dz.size(axis), p.x.size(axis)};
  if (padded_shape == p.shape) return multiply_large(p, gradient);
  const Tensor padded = floats(padded_shape, p.x);
  multiply_large(p, padded.buffer().data);
  std::vector<PadJob::Copy> copies;
  for (const GradientProduct& half : list) {
    copies.push_back({row_halves(padded, list.size() == 2).half[copies.size()], half.weight});
  }
  raw::run(p.x.device(), PadJob{copies.data(), int(copies.size()), Overlap::none});
}

void keep_for_later(const WeightProduct& product, const std::shared_ptr<Storage>& gradient) {
  const auto is_in_graph = std::make_shared<bool>(false);
  const auto keep = [product, is_in_graph, own_capture = capture::current()](Storage& storage) {
    storage.defer([=, time = tick()](void* data) {
      const AsOf unchanged("residual_block", time);
      if (own_capture != 0 && own_capture == capture::current()) *is_in_graph = true;
      store_product(product, data);
    });
  };
  keep(*gradient);
  capture::on_replay([=] { *is_in_graph ? void() : keep(*gradient); });
}

}  // namespace dl::fused
