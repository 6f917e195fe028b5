// Part of day 18d: a few weights on their way through an update. Day 20d uses this too.
#pragma once

#include "hidden_units.cuh"

namespace dl::gpu {

// SGD has one moment and AdamW two, and a rule may have none. A kernel that knows its rule passes Rule::moments
// instead, which is a constant.
__device__ inline int moments_of(const UpdateSlot& slot) {
  return slot.square != nullptr ? 2 : slot.mean != nullptr ? 1 : 0;
}

// Beside a copy of 16 bits, the master and the moments are always f32.
__device__ inline float* float_at(void* tensor, int64_t at) { return static_cast<float*>(tensor) + at; }

__device__ __forceinline__ void prefetch_weights(const UpdateSlot& slot, int64_t at, int moments) {
  prefetch(float_at(slot.master, at));
  if (moments >= 1) prefetch(float_at(slot.mean, at));
  if (moments == 2) prefetch(float_at(slot.square, at));
}

// N neighbouring weights of a parameter, from element `at` on, with their moments. N is 4 if the weight's rows start on
// 16 bytes, and else 1. Loading is a step of its own, so that a thread can have many loads in flight.
template <int N>
struct HeldWeights {
  Vec<float, N> weight, mean, square;

  __device__ __forceinline__ void load(const UpdateSlot& slot, int64_t at, int moments) {
    weight = load_aligned<N>(float_at(slot.master, at));
    mean = moments >= 1 ? load_aligned<N>(float_at(slot.mean, at)) : Vec<float, N>{};
    square = moments == 2 ? load_aligned<N>(float_at(slot.square, at)) : Vec<float, N>{};
  }

  // Returns whether every result was finite.
  template <typename Rule>
  __device__ __forceinline__ bool move(const UpdatePlan<float>& plan, Rule rule, const Vec<float, N>& gradient) {
    bool finite = true;
#pragma unroll
    for (int i = 0; i < N; ++i) finite &= plan.move(rule, weight[i], gradient[i], mean[i], square[i]);
    return finite;
  }

  // T is the type of the weights' copy, which alone is needed before the next update. So vectors of the rest are
  // `passing`.
  template <typename T>
  __device__ __forceinline__ void store(const UpdateSlot& slot, int64_t at, int moments) const {
    const auto put = [&](void* tensor, const Vec<float, N>& values) {
      if constexpr (N == 4) return store_words(float_at(tensor, at), same_bits<Words>(values), true);
      store_aligned(float_at(tensor, at), values);
    };
    put(slot.master, weight);
    if (moments >= 1) put(slot.mean, mean);
    if (moments == 2) put(slot.square, square);
    store_aligned(slot.copy.as<T>() + at, weight);
  }
};

}  // namespace dl::gpu
