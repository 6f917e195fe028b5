// Day 4: SwiGLU, 16-bit types, and wide loads. Read wide.cuh and quick_activations.cuh beside it.
//
// Formula. SwiGLU is day 3's gate with f = SiLU from day 2: y = f(gate) * up, dgate = dy up f'(gate), dup = dy f(gate).
//
// Cost. These kernels take as long as their bytes do, so the next gain is fewer bytes. Two 16-bit types halve them:
//
//            sign  exponent  fraction    largest   digits
//   f32       1       8        23        3e38      7
//   bf16      1       8         7        3e38      2      the top half of an f32
//   f16       1       5        10        65504     3      small gradients vanish unless they are scaled up
//
// They are only for storing: a kernel converts to float, computes, and rounds once at the end.
#include "quick_activations.cuh"
#include "wide.cuh"

namespace dl::gpu {
namespace {

// ---- Version 1: day 3's kernel on bf16.
//
// It moves half the bytes, and does not take half the time. A load from busy memory takes over half a microsecond, so
// to keep it busy, each multiprocessor must have about 16 KB on the way at every moment. It holds at most 2048
// threads, and these ask for 4 bytes each.

__global__ void swiglu(const BFloat16* gate, const BFloat16* up, BFloat16* y, int64_t count) {
  const int64_t i = thread_number();
  if (i < count) y[i] = BFloat16(gate_value(Silu{}, float(gate[i]), float(up[i])));
}

bool launch_swiglu(const GluForwardJob& job) {
  if (!job.activation.is<Silu>() || job.y.type != DType::bf16 || job.rows != 1) return false;
  launch(swiglu, blocks_for(job.cols), block_size, job.gate.as<BFloat16>(), job.up.as<BFloat16>(), job.y.as<BFloat16>(),
         job.cols);
  return true;
}

// ---- Version 2: 16 bytes a thread.
//
//   thread     0         1         2
//   elements   0 .. 7    8 .. 15   16 .. 23      a warp reads 512 bytes in a row with one instruction
//
// Eight times the bytes are on the way, and the work of finding an address is shared by eight elements. Memory
// is now so quick that there is time for only a few dozen instructions an element, so with_activation() makes the
// activation cheaper too. A thread's 16 bytes are a *pack*.

// A thread stops at the first use of a value that has not arrived, and load_pack() uses its value at once, to convert
// it. This keeps the bytes as they come and converts an element when it is read, so that all of a thread's loads
// overlap.
template <typename T, int N = pack_size<T>>
struct Loaded {
  static constexpr int per_word = 4 / sizeof(T), bits = 8 * sizeof(T);
  using Bits = std::conditional_t<per_word == 4, uint8_t, std::conditional_t<per_word == 2, uint16_t, uint32_t>>;
  Pack<uint32_t, N / per_word> words{};

  Loaded() = default;
  __device__ Loaded(const T* from, int64_t left) {
    if (left >= N && is_aligned(from, alignof(decltype(words)))) {
      words = *reinterpret_cast<const decltype(words)*>(from);
      return;
    }
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i < left) words[i / per_word] |= uint32_t{same_bits<Bits>(from[i])} << i % per_word * bits;
    }
  }
  __device__ float operator[](int i) const {
    return float(same_bits<T>(static_cast<Bits>(words[i / per_word] >> i % per_word * bits)));
  }
};

template <typename T, int N = pack_size<T>>
__global__ void glu_forward(GluForwardJob job) {
  const PackPlace<N> place(job.rows, job.cols);
  if (place.left <= 0) return;
  const int64_t at = place.row * job.stride + place.col;
  const auto gate = Loaded<T, N>(job.gate.as<T>() + at, place.left), up = Loaded<T, N>(job.up.as<T>() + at, place.left);
  Pack<float, N> y;
  with_activation<T>(job.activation, [&](auto f) {
#pragma unroll
    for (int i = 0; i < N; ++i) y[i] = gate_value(f, gate[i], up[i]);
  });
  store_pack(job.y.as<T>() + place.row * job.cols + place.col, y, place.left);
}

template <typename T, int N = pack_size<T>>
__global__ void glu_backward(GluBackwardJob job) {
  const PackPlace<N> place(job.rows, job.cols);
  if (place.left <= 0) return;
  const int64_t at = place.row * job.stride + place.col;
  const auto gate = Loaded<T, N>(job.gate.as<T>() + at, place.left), up = Loaded<T, N>(job.up.as<T>() + at, place.left);
  const auto dy = Loaded<T, N>(job.dy.as<T>() + place.row * job.cols + place.col, place.left);
  Pack<float, N> dgate, dup;
  with_activation<T>(job.activation, [&](auto f) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const GateGradients<float> d = gate_gradients(f, gate[i], up[i], dy[i]);
      dgate[i] = d.gate;
      dup[i] = d.up;
    }
  });
  store_pack(job.dgate.as<T>() + at, dgate, place.left);
  store_pack(job.dup.as<T>() + at, dup, place.left);
}

bool launch_glu_forward(const GluForwardJob& job) {
  return with_common_type(job.y.type, [&]<typename T>(T) {
    launch(glu_forward<T>, PackPlace<pack_size<T>>::grid(job.rows, job.cols), block_size, job);
  });
}

bool launch_glu_backward(const GluBackwardJob& job) {
  return with_common_type(job.dy.type, [&]<typename T>(T) {
    launch(glu_backward<T>, PackPlace<pack_size<T>>::grid(job.rows, job.cols), block_size, job);
  });
}

// The same change for day 2. Its other functions, such as log and sin, are too many to copy into each kernel, and too
// many to search through for each element. So they share one real call, which does four elements.
NOT_INLINED __device__ Pack<float, 4> evaluate(math::UnaryFunction function, Pack<float, 4> x, bool derivative) {
  function.visit([&](auto f) {
    if (derivative) {
      x = {f.derivative(x[0]), f.derivative(x[1]), f.derivative(x[2]), f.derivative(x[3])};
    } else {
      x = {f.value(x[0]), f.value(x[1]), f.value(x[2]), f.value(x[3])};
    }
  });
  return x;
}

template <typename T, typename Job, int N = pack_size<T>>
__global__ void map(Job job) {
  const int64_t at = thread_number() * N, left = job.count - at;
  if (left <= 0) return;
  const auto x = Loaded<T>(job.x.template as<T>() + at, left);
  const auto dy = job.dy ? Loaded<T>(job.dy.template as<T>() + at, left) : Loaded<T>();
  Pack<float, N> out;
  if constexpr (std::is_same_v<Job, ActivationJob>) {
    with_activation<T>(job.function, [&](auto f) {
      if (job.dy) {
#pragma unroll
        for (int i = 0; i < N; ++i) out[i] = dy[i] * f.derivative(x[i]);
      } else {
#pragma unroll
        for (int i = 0; i < N; ++i) out[i] = f.value(x[i]);
      }
    });
  } else {
#pragma unroll
    for (int i = 0; i < N; i += 4) {
      const auto four = evaluate(job.function, {x[i], x[i + 1], x[i + 2], x[i + 3]}, bool(job.dy));
      for (int k = 0; k < 4; ++k) out[i + k] = job.dy ? dy[i + k] * four[k] : four[k];
    }
  }
  store_pack(job.out.template as<T>() + at, out, left);
}

template <typename Job>
bool launch_map(const Job& job) {
  return with_common_type(job.x.type, [&]<typename T>(T) {
    launch(map<T, Job>, PackPlace<pack_size<T>>::grid(1, job.count), block_size, job);
  });
}

// And for day 1, where along the last axis each operand either runs on (stride 1) or stands still (stride 0).

HOST_DEVICE int64_t last_size(const Extents& extents) { return extents.sizes[extents.rank - 1]; }
HOST_DEVICE int64_t last_stride(const Strided& operand, const Extents& extents) {
  return operand.strides[extents.rank - 1];
}

bool packs_well(const Strided& operand, const Extents& extents) {
  return last_size(extents) >= 4 && last_stride(operand, extents) <= (operand.buffer ? 1 : 0);
}

// Where an operand's pack starts. Most jobs have one axis or two, and they are spared the general formula.
template <int N>
__device__ int64_t offset_of(const Strided& operand, const Extents& extents, PackPlace<N> place) {
  if (extents.rank == 1) return operand.strides[0] == 0 ? 0 : place.col;
  if (extents.rank == 2) return place.row * operand.strides[0] + place.col * operand.strides[1];
  return operand.offset(extents, place.row * last_size(extents) + place.col);
}

template <typename T, int N>
struct LoadedOperand {
  Loaded<T, N> run;
  bool stands_still;
  float single = 0;

  __device__ LoadedOperand(const Strided& operand, const Extents& extents, PackPlace<N> place)
      : stands_still(last_stride(operand, extents) == 0) {
    const T* from = operand.buffer.as<T>() + offset_of(operand, extents, place);
    if (stands_still) {
      single = operand.buffer ? float(*from) : static_cast<float>(operand.constant);
    } else {
      run = Loaded<T, N>(from, place.left);
    }
  }
  __device__ float operator[](int i) const { return stands_still ? single : run[i]; }
};

// Power's code is too long to copy N times.
struct CalledPower {
  NOT_INLINED __device__ static float value(float a, float b) { return math::Power{}.value(a, b); }
  NOT_INLINED __device__ static float by_a(float a, float b) { return math::Power{}.by_a(a, b); }
  NOT_INLINED __device__ static float by_b(float a, float b) { return math::Power{}.by_b(a, b); }
};

template <typename F>
using Compact = std::conditional_t<std::is_same_v<F, math::Power>, CalledPower, F>;

template <typename T, int N = pack_size<T>>
__global__ void binary_forward(BinaryJob job, int64_t rows, int64_t cols) {
  const PackPlace<N> place(rows, cols);
  if (place.left <= 0) return;
  const LoadedOperand<T, N> a(job.a, job.extents, place), b(job.b, job.extents, place);
  Pack<float, N> out;
  job.function.visit([&]<typename F>(F) {
#pragma unroll
    for (int i = 0; i < N; ++i) out[i] = Compact<F>{}.value(a[i], b[i]);
  });
  const int64_t at = place.row * cols + place.col;
  job.out.type == DType::u8 ? store_pack(job.out.as<uint8_t>() + at, out, place.left)
                            : store_pack(job.out.as<T>() + at, out, place.left);
}

template <typename T, int N = pack_size<T>>
__global__ void binary_backward(BinaryJob job, int64_t rows, int64_t cols) {
  const PackPlace<N> place(rows, cols);
  if (place.left <= 0) return;
  const int64_t at = place.row * cols + place.col;
  const LoadedOperand<T, N> a(job.a, job.extents, place), b(job.b, job.extents, place);
  const auto dy = Loaded<T>(job.dy.as<T>() + at, place.left);
  Pack<float, N> da{}, db{};
  job.function.visit([&]<typename F>(F) {
    if constexpr (!math::is_test<F>) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (job.da) da[i] = dy[i] * Compact<F>{}.by_a(a[i], b[i]);
        if (job.db) db[i] = dy[i] * Compact<F>{}.by_b(a[i], b[i]);
      }
    }
  });
  if (job.da) store_pack(job.da.as<T>() + at, da, place.left);
  if (job.db) store_pack(job.db.as<T>() + at, db, place.left);
}

bool launch_binary(const BinaryJob& job) {
  if (!packs_well(job.a, job.extents) || !packs_well(job.b, job.extents)) return false;
  if (job.a.buffer && job.b.buffer && job.a.buffer.type != job.b.buffer.type) return false;
  const int64_t cols = last_size(job.extents), rows = job.extents.count / cols;
  if (job.tests_bytes())
    launch(binary_forward<uint8_t>, PackPlace<pack_size<uint8_t>>::grid(rows, cols), block_size, job, rows, cols);
  return job.tests_bytes() || with_common_type(job.type(), [&]<typename T>(T) {
           launch(job.dy ? binary_backward<T> : binary_forward<T>, PackPlace<pack_size<T>>::grid(rows, cols),
                  block_size, job, rows, cols);
         });
}

// Day 1's copy, for casts and fills.
template <typename From, typename To, int N = pack_size<To>>
__global__ void copy(CopyJob job, int64_t rows, int64_t cols) {
  const PackPlace<N> place(rows, cols);
  if (place.left <= 0) return;
  To* to = job.to.buffer.as<To>() + offset_of(job.to, job.extents, place);
  const LoadedOperand<From, N> from(job.from, job.extents, place);
  Pack<float, N> values;
  for (int i = 0; i < N; ++i) values[i] = from[i];
  store_pack(to, values, place.left);
}

// A constant that is to be stored as T is rounded first. On its way through a float, it could round twice.
template <typename T>
Strided rounded_to(Strided operand) {
  operand.constant = float(convert<T>(operand.constant));
  return operand;
}

bool launch_copy(const CopyJob& job) {
  if (!packs_well(job.from, job.extents) || last_stride(job.to, job.extents) != 1) return false;
  const int64_t cols = last_size(job.extents), rows = job.extents.count / cols;
  bool taken = false;
  with_common_type(job.to.buffer.type, [&]<typename To>(To) {
    const CopyJob rounded{job.extents, job.to, rounded_to<To>(job.from)};
    const auto launch_from = [&]<typename From>(From) {
      launch(copy<From, To>, PackPlace<pack_size<To>>::grid(rows, cols), block_size, rounded, rows, cols);
      taken = true;
    };
    if (job.from.buffer.type == DType::u8) launch_from(uint8_t{});
    with_common_type(job.from.buffer.type, launch_from);
  });
  return taken;
}

template <typename T, int N = pack_size<T>>
__global__ void where(WhereJob job, int64_t rows, int64_t cols) {
  const PackPlace<N> place(rows, cols);
  if (place.left <= 0) return;
  const LoadedOperand<uint8_t, N> mask(job.mask, job.extents, place);
  const LoadedOperand<T, N> a(job.a, job.extents, place), b(job.b, job.extents, place);
  Pack<float, N> out;
  for (int i = 0; i < N; ++i) out[i] = mask[i] != 0 ? a[i] : b[i];
  store_pack(job.out.as<T>() + place.row * cols + place.col, out, place.left);
}

bool launch_where(const WhereJob& job) {
  const Extents& extents = job.extents;
  if (!packs_well(job.mask, extents) || !packs_well(job.a, extents) || !packs_well(job.b, extents)) return false;
  const int64_t cols = last_size(extents), rows = extents.count / cols;
  return with_common_type(job.out.type, [&]<typename T>(T) {
    const WhereJob rounded{extents, job.mask, rounded_to<T>(job.a), rounded_to<T>(job.b), job.out};
    launch(where<T>, PackPlace<pack_size<T>>::grid(rows, cols), block_size, rounded, rows, cols);
  });
}

const Day day(4, "SwiGLU, 16-bit types, wide loads",
              {{"narrow", "bf16, an element a thread", {launch_swiglu}},
               {"wide",
                "16 bytes a thread",
                {launch_glu_forward, launch_glu_backward, launch_map<ActivationJob>, launch_map<UnaryJob>,
                 launch_binary, launch_copy, launch_where}}});

// Exercises.
// 1. Copy Loaded, glu_forward and its launcher, and give the last two 2 and then 4 in place of pack_size<T>. How much
// of
//    the gain does each bring in bf16?
// 2. Use store_aligned() in place of store_pack(). Which of ./lesson's shapes breaks it, and why?

}  // namespace
}  // namespace dl::gpu
