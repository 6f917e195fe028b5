// Day 17b: fp8 at full speed. Read fp8_tiles.cuh first.
#include "day17/fp8_tiles.cuh"

#ifdef __CUDACC__
#include "cublaslt.cuh"
#endif

namespace dl::gpu {
namespace {

// ---- Version "tiles": tiles, transposed in shared memory, and written by whatever computes them.
//
// fp8_tiles.cuh does the storing. Each kernel here only says how to load eight elements, and what to make of them.

struct NormSource {
  const Fp8Cast& cast;
  const float* inverse_rms;
  struct Loaded {
    Words x, gain;
    float inverse_rms;
  };

  __device__ int parts() const { return 1; }
  __device__ Loaded load(int row, int col) const {
    const Words x = eight_at(cast.x, row, cast.out.cols, col, blockIdx.y > 0);  // the weights are passing
    return cast.gain != nullptr ? Loaded{x, eight_at(cast.gain, 0, 0, col, false), inverse_rms[row]} : Loaded{x};
  }
  __device__ Vec<Floats, 1> compute(const Loaded& loaded, int, int) const {
    Floats x = floats_of<BFloat16>(loaded.x);
    if (cast.gain == nullptr) return {x};
    Floats factors = floats_of<BFloat16>(loaded.gain);
    factors *= loaded.inverse_rms;
    x *= factors;
    return {x};
  }
};

// A block's jobs come in this order, and the products leave z and dh in bf16:
//
//   forward    cast n and both weights,  product for z,   hidden_tiles() for h,   product for y
//   backward   cast dy,                  product for dh,  hidden_tiles() for dz,  the other three products
//
// One launch does a job's casts, with a row of the grid for each.
template <typename Fp8>
__global__ void __launch_bounds__(block_size, 4)
    cast_tiles(const __grid_constant__ Fp8CastJob job, const float* inverse_rms, Stage stage) {
  const Fp8Cast& cast = job.casts[blockIdx.y];
  store_tiles<Fp8>(NormSource{cast, inverse_rms}, cast.out, stage);
}

bool launch_cast_tiles(const Fp8CastJob& job) {
  int tiles = 0;
  for (int i = 0; i < job.count; ++i) tiles = max(tiles, tiles_in(job.casts[i].out.rows, job.casts[i].out.cols));
  launch_stages(job.casts[0].out.straight.type == DType::e4m3 ? cast_tiles<Fp8E4M3> : cast_tiles<Fp8E5M2>,
                dim3(tiles, job.count), job, inverse_rms_for(job.casts[0]));
  return true;
}

// Forward it makes h. Backward it makes both halves of dz. job.cols is the number of units, padded.
template <bool backward>
struct HiddenSource {
  const Fp8HiddenJob& job;
  struct Loaded {
    Words gate, up, dh;
  };

  __device__ int parts() const { return backward && job.layer.gated ? 2 : 1; }
  __device__ Loaded load(int row, int col) const {
    constexpr uint32_t ones = 0x3f803f80;  // two of them, in bf16: a plain layer's `up`
    const int stride = job.layer.gated ? 2 * job.cols : job.cols;
    return {eight_at(job.z, row, stride, col, true),
            job.layer.gated ? eight_at(job.z, row, stride, job.cols + col, true) : Words{ones, ones, ones, ones},
            backward ? eight_at(job.dh, row, job.cols, col, true) : Words{}};
  }
  __device__ __forceinline__ auto compute(const Loaded& loaded, int row, int col) const {
    HiddenUnits<8> units;
    units.gate = floats_of<BFloat16>(loaded.gate);
    units.up = floats_of<BFloat16>(loaded.up);
    const auto index = [&](int i) { return int64_t{row} * job.layer.units + col + i; };
    if constexpr (backward) {
      units.backward(job.layer, dropout_key(job.layer), index, floats_of<BFloat16>(loaded.dh));
      return Vec<Floats, 2>{units.gate, units.up};
    } else {
      return Vec<Floats, 1>{units.forward(job.layer, dropout_key(job.layer), index)};
    }
  }
};

template <typename Fp8, bool backward = std::is_same_v<Fp8, Fp8E5M2>>
__global__ void __launch_bounds__(block_size, backward ? 3 : 4)
    hidden_tiles(const __grid_constant__ Fp8HiddenJob job, Stage stage) {
  store_tiles<Fp8>(HiddenSource<backward>{job}, job.out, stage);
}

bool launch_hidden_tiles(const Fp8HiddenJob& job) {
  launch_stages(job.dh == nullptr ? hidden_tiles<Fp8E4M3> : hidden_tiles<Fp8E5M2>,
                dim3(tiles_in(job.out.rows, job.cols)), job);
  return true;
}

// ---- Version "library": the products on tensor cores.
//
// Day 10's library takes each operand's *inverse scale*, 1 / s, as an address on the device, so the host never needs to
// know a scale.
//
// Tensor cores add fp8 products with fewer bits than f32 has, and cut off the rest. That is harmless while the terms
// have both signs and the sum stays small. A weight's gradient adds up a whole batch of terms that may well agree, so
// there the library is left to move the sum into an f32 every so often, which takes longer. `fast_accumulation` leaves
// that out; only weights' gradients have an f32 result.

bool launch_library([[maybe_unused]] const Fp8ProductJob& job) {
#ifdef __CUDACC__
  Operands operands = operands_of(job.product);
  operands.a_inverse_scale = job.a_inverse_scale;
  operands.b_inverse_scale = job.b_inverse_scale;
  operands.fast_accumulation = job.product.c.type != DType::f32;
  return multiply(job.product, operands);
#else
  return false;
#endif
}

const Day day(
    17, "fp8",
    {{"element", "a thread for each element", {launch_cast_by_element, launch_product_by_element}},
     {"tiles", "tiles transposed in shared memory, fused with norm and gate", {launch_cast_tiles, launch_hidden_tiles}},
     {"library", "the products on cuBLASLt", {launch_library}}},
    89);

}  // namespace
}  // namespace dl::gpu

// Exercises.
// 1. Make Fp8Range::scale() return 1, and train with --precision fp8, at the default batch and at 4096. The loss is a
//    mean over the batch: which of normed, expand, down, h, dy and dz does that push out of its range?
// 2. Take the swizzle out of fp8_tiles.cuh. How many threads then meet in one bank? Why does ./lesson 17 hardly notice?
//
// Further reading: Micikevicius and others, "FP8 Formats for Deep Learning", 2022.
