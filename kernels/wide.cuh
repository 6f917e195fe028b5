// Part of day 4: moving several neighbouring elements with one instruction.
#pragma once

#include "gpu.cuh"

namespace dl::gpu {

// N numbers in registers. Registers have no addresses, so every loop over one must be unrolled by the compiler, which
// it does when the count is a constant.
template <typename T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T items[N];
  __device__ T& operator[](int i) { return items[i]; }
  __device__ const T& operator[](int i) const { return items[i]; }
};

// How many elements of T make the widest access, 16 bytes.
template <typename T>
constexpr int pack_size = sizeof(T) == 1 ? 8 : 16 / sizeof(T);

HOST_DEVICE bool is_aligned(const void* address, size_t bytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

// Two 16-bit numbers in one word. A GPU rounds both with one quick instruction, and a single one with a slow one.
template <typename T>
__device__ uint32_t pack_pair(float first, float second) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, Half>) return same_bits<uint32_t>(__floats2half2_rn(first, second));
  return same_bits<uint32_t>(__floats2bfloat162_rn(first, second));
#else
  return T(first).bits | uint32_t{T(second).bits} << 16;
#endif
}

// N elements from an address that is a multiple of their size, in the compute type.
template <int N, typename T>
__device__ Pack<Compute<T>, N> load_aligned(const T* from) {
  Pack<Compute<T>, N> values;
  if constexpr (sizeof(T) == 2) {
    const auto words = *reinterpret_cast<const Pack<uint32_t, N / 2>*>(from);
    for (int i = 0; i < N; ++i) values[i] = float(same_bits<T>(static_cast<uint16_t>(words[i / 2] >> i % 2 * 16)));
  } else {
    const auto stored = *reinterpret_cast<const Pack<T, N>*>(from);
    for (int i = 0; i < N; ++i) values[i] = convert<Compute<T>>(stored[i]);
  }
  return values;
}

template <typename T, typename C, int N>
__device__ void store_aligned(T* to, const Pack<C, N>& values) {
  if constexpr (sizeof(T) == 2) {
    Pack<uint32_t, N / 2> words;
    for (int i = 0; i < N / 2; ++i) words[i] = pack_pair<T>(values[2 * i], values[2 * i + 1]);
    *reinterpret_cast<Pack<uint32_t, N / 2>*>(to) = words;
  } else {
    Pack<T, N> stored;
    for (int i = 0; i < N; ++i) stored[i] = convert<T>(values[i]);
    *reinterpret_cast<Pack<T, N>*>(to) = stored;
  }
}

// The same for any address, with `left` elements before the data ends. Those past the end read as 0.
template <int N, typename T>
__device__ Pack<Compute<T>, N> load_pack(const T* from, int64_t left) {
  if (left >= N && is_aligned(from, alignof(Pack<T, N>))) return load_aligned<N>(from);
  Pack<Compute<T>, N> values;
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = i < left ? convert<Compute<T>>(from[i]) : 0;
  return values;
}

template <typename T, typename C, int N>
__device__ void store_pack(T* to, const Pack<C, N>& values, int64_t left) {
  if (left >= N && is_aligned(to, alignof(Pack<T, N>))) return store_aligned(to, values);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (i < left) to[i] = convert<T>(values[i]);
  }
}

// Where a thread's pack lies, when each row of a matrix is cut into packs of N.
template <int N>
struct PackPlace {
  int64_t row, col, left;
  __device__ explicit PackPlace(int64_t cols) {
    const int64_t packs = divide_up(cols, N);
    row = thread_number() / packs;
    col = (thread_number() - row * packs) * N;
    left = cols - col;
  }
  static dim3 grid(int64_t rows, int64_t cols) { return blocks_for(rows * divide_up(cols, N)); }
};

// Calls `body` with a zero of the type if it is one that training is usually done in, and returns whether it did.
template <typename Body>
bool with_common_type(DType type, Body body) {
  if (type == DType::f32) body(float{});
  if (type == DType::f16) body(Half{});
  if (type == DType::bf16) body(BFloat16{});
  return type == DType::f32 || is_16_bit(type);
}

// Activations that are rarely used stay out of line, or every copy of a loop would carry the code of them all.
NOT_INLINED __device__ inline float rare_activation(Activation activation, float x, bool derivative) {
  float result = 0;
  activation.visit([&](auto f) { result = derivative ? f.derivative(x) : f.value(x); });
  return result;
}

struct RareActivation {
  Activation activation;
  __device__ float value(float x) const { return rare_activation(activation, x, false); }
  __device__ float derivative(float x) const { return rare_activation(activation, x, true); }
};

template <typename Body>
__device__ __forceinline__ void with_activation(const Activation& activation, Body body) {
  if (activation.is<Silu>()) return body(Silu{});
  if (activation.is<GeluTanh>()) return body(GeluTanh{});
  if (activation.is<Relu>()) return body(Relu{});
  if (activation.is<Sigmoid>()) return body(Sigmoid{});
  if (activation.is<Identity>()) return body(Identity{});
  body(RareActivation{activation});
}

}  // namespace dl::gpu
