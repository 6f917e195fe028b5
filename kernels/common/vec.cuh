// Part of day 4b: vectors of any type. Load one, and you have floats; store floats, and they are rounded.
#pragma once

#include "gpu.cuh"

namespace dl::gpu {

// N numbers in registers: Vec<float, 4> is a float4 that can be indexed, and alignas lets one instruction move it.
// Registers have no addresses, so each index must be known when compiling, and every loop over one must be *unrolled*:
// written out turn by turn. The compiler usually does that when the count is a constant. `#pragma unroll` insists,
// `#pragma unroll 4` writes out four turns at a time, and `#pragma unroll 1` forbids it.
template <typename T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vec {
  T items[N];
  __device__ T& operator[](int i) { return items[i]; }
  __device__ const T& operator[](int i) const { return items[i]; }
  __device__ void operator+=(const Vec& other) {
    for (int i = 0; i < N; ++i) items[i] += other[i];
  }
  __device__ void operator*=(const Vec& other) {
    for (int i = 0; i < N; ++i) items[i] *= other[i];
  }
  __device__ void operator*=(T factor) {
    for (T& item : items) item *= factor;
  }
};

// How many elements of T make the widest access, 16 bytes. Single bytes go 8 at a time, as each takes a register.
template <typename T>
constexpr int vec_size = sizeof(T) == 1 ? 8 : 16 / sizeof(T);

// What a vector of T is turned into. Compute<T> is day 1's C: double for doubles and integers, and else float. But a
// byte needs no double, which most cards are very slow at.
template <typename T>
using Unpacked = std::conditional_t<sizeof(T) == 1, float, Compute<T>>;

HOST_DEVICE bool is_aligned(const void* address, size_t bytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

// A register holds a *word* of 32 bits, so 16-bit numbers come in pairs, with the first in the low half. A GPU rounds
// both with one quick instruction, and a single one with a slow one. same_bits<To>() reads the bits of a value as
// another type. __CUDA_ARCH__ is defined only while code is compiled for a card; the #else is for the simulated one,
// and takes each number's 16 `bits`.
template <typename T>
__device__ uint32_t pack_pair(float first, float second) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, Half>) return same_bits<uint32_t>(__floats2half2_rn(first, second));
  return same_bits<uint32_t>(__floats2bfloat162_rn(first, second));
#else
  return T(first).bits | uint32_t{T(second).bits} << 16;
#endif
}

// The unsigned integer that is as large as T.
template <typename T>
using BitsOf = std::conditional_t<sizeof(T) == 1, uint8_t, std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>>;

// The way back: shift element i of a word down, and cut off the rest. __forceinline__ is an `inline` that the compiler
// must obey.
template <typename T>
__device__ __forceinline__ float element_of(uint32_t word, int i) {
  return float(same_bits<T>(static_cast<BitsOf<T>>(word >> i * 8 * sizeof(T))));
}

template <typename T, int N>
__device__ __forceinline__ Vec<float, 2 * N> floats_of(const Vec<uint32_t, N>& pairs) {
  Vec<float, 2 * N> values;
  for (int i = 0; i < 2 * N; ++i) values[i] = element_of<T>(pairs[i / 2], i % 2);
  return values;
}

template <typename T>
__device__ __forceinline__ Vec<float, 2> unpack_pair(uint32_t word) {
  return {element_of<T>(word, 0), element_of<T>(word, 1)};
}

// The vectorized load: N elements, from an address that is a multiple of their size in all.
template <int N, typename T>
__device__ Vec<Unpacked<T>, N> load_aligned(const T* from) {
  Vec<Unpacked<T>, N> values;
  if constexpr (sizeof(T) == 2 && N > 1) {
    const auto words = *reinterpret_cast<const Vec<uint32_t, N / 2>*>(from);
    values = floats_of<T>(words);
  } else {
    const auto stored = *reinterpret_cast<const Vec<T, N>*>(from);
    for (int i = 0; i < N; ++i) values[i] = static_cast<Unpacked<T>>(stored[i]);
  }
  return values;
}

// Stores a Vec as one wide integer. Given the struct, nvcc sometimes stores its elements one by one.
template <typename V>
__device__ __forceinline__ void store_whole(void* to, const V& vec) {
  using Whole = std::conditional_t<sizeof(V) == 16, __uint128_t, std::conditional_t<sizeof(V) == 8, uint64_t, V>>;
  *static_cast<Whole*>(to) = same_bits<Whole>(vec);
}

// The vectorized store. convert<T>() rounds a number to the type T.
template <typename T, typename C, int N>
__device__ void store_aligned(T* to, const Vec<C, N>& values) {
  if constexpr (sizeof(T) == 2 && N > 1) {
    Vec<uint32_t, N / 2> words;
    for (int i = 0; i < N / 2; ++i) words[i] = pack_pair<T>(values[2 * i], values[2 * i + 1]);
    store_whole(to, words);
  } else {
    Vec<T, N> stored;
    for (int i = 0; i < N; ++i) stored[i] = convert<T>(values[i]);
    store_whole(to, stored);
  }
}

// The same for any address, with `left` elements before the data ends: a tail, or an address that is not aligned, goes
// an element at a time. Those past the end read as 0.
template <int N, typename T, typename Count>
__device__ Vec<Unpacked<T>, N> load_vec(const T* from, Count left) {
  if (left >= N && is_aligned(from, alignof(Vec<T, N>))) return load_aligned<N>(from);
  Vec<Unpacked<T>, N> values;
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = i < left ? static_cast<Unpacked<T>>(from[i]) : 0;
  return values;
}

template <typename T, typename C, int N, typename Count>
__device__ void store_vec(T* to, const Vec<C, N>& values, Count left) {
  if (left >= N && is_aligned(to, alignof(Vec<T, N>))) return store_aligned(to, values);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (i < left) to[i] = convert<T>(values[i]);
  }
}

// A load does not stop a thread; the first use of its value does. load_vec() uses a 16-bit value at once, to convert
// it; for floats it need not wait. This does the same job, but keeps the bytes as they come and converts an element
// when it is read, so that all of a thread's loads are in flight together. Element i is number i % per_word of word i /
// per_word, counting from the low bits.
template <typename T, int N = vec_size<T>>
struct Loaded {
  static constexpr int per_word = 4 / sizeof(T), bits = 8 * sizeof(T);
  Vec<uint32_t, N / per_word> words{};

  Loaded() = default;
  __device__ Loaded(const T* from, int64_t left) {
    if (left >= N && is_aligned(from, alignof(decltype(words)))) {
      words = *reinterpret_cast<const decltype(words)*>(from);
      return;
    }
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i < left) words[i / per_word] |= uint32_t{same_bits<BitsOf<T>>(from[i])} << i % per_word * bits;
    }
  }
  __device__ float operator[](int i) const { return element_of<T>(words[i / per_word], i % per_word); }
};

// For day 5c on. Some `threads` go through x[0 .. count) together, and this one is number `own` of them. It calls
// body(position, vector) for its part. The middle is read in whole vectors, and the ends in vectors of one:
//
//   . . x x | x x x x | x x x x | x . . .      | marks a multiple of 16 bytes
//           begin               end
template <typename T, typename Index, typename Body, int N = vec_size<T>>
__device__ __forceinline__ void each_vec(const T* x, Index count, Index own, Index threads, Body body) {
  // For an unsigned u and a power of two N, -u % N is the distance from u up to a multiple of N.
  const Index begin = min(count, static_cast<Index>(-(reinterpret_cast<uintptr_t>(x) / sizeof(T)) % N));
  const Index end = begin + (count - begin) / N * N;
#pragma unroll 1
  for (Index i = own; i < begin; i += threads) body(i, load_aligned<1>(x + i));
#pragma unroll 1
  for (Index i = begin + own * N; i < end; i += threads * N) body(i, load_aligned<N>(x + i));
#pragma unroll 1
  for (Index i = end + own; i < count; i += threads) body(i, load_aligned<1>(x + i));
}

// Where a thread's vector lies, when each row of a matrix is cut into vectors of N. `left` is how many elements of the
// row remain from there on, and 0 for a thread past the last row.
template <int N>
struct VecPlace {
  int64_t row, col, left;
  __device__ VecPlace(int64_t rows, int64_t cols) {
    const int64_t vecs = divide_up(cols, N);
    row = rows == 1 ? 0 : thread_number() / vecs;  // a division is some 25 instructions
    col = (thread_number() - row * vecs) * N;
    left = row < rows ? cols - col : 0;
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

}  // namespace dl::gpu
