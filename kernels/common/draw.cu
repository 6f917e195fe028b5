// For day 12: its random numbers, a vector at a time.
//
// A normal number is bound by instructions, most of them in the f64 log(), sqrt() and cos() of box_muller(). CUDA's own
// must cope with any argument, and branch to do so. Those below take only what box_muller() gives them. Like CUDA's,
// they are within a few units of a double's last place, which rounding to a float all but always hides.
#include "other_ops.cuh"
#include "vec.cuh"

namespace dl::gpu {
namespace {

constexpr int per_thread = 8;

// Two polynomials in z. They are Chebyshev fits over the range that z has here, and so need two terms fewer than the
// Taylor series that they stand for. An instruction can read constant memory, where a literal must first be loaded.
using Terms = double[8];
// clang-format off
__constant__ Terms log_terms = {  // -4 (1 + z / 3 + z^2 / 5 + ...), for z up to 0.0295
    -4, -1.333333333333353, -0.7999999999860388, -0.5714285752146374,
    -0.4444439409417797, -0.36367264408756506, -0.306250282238476, -0.29619714289794};
__constant__ Terms sine_terms = {  // -1 / 3! + z / 5! - z^2 / 7! + ..., for z up to (pi / 2)^2
    -0.16666666666666666, 0.008333333333333316, -0.00019841269841254971, 2.7557319219162273e-06,
    -2.5052107616873647e-08, 1.6058977304519656e-10, -7.643970043159376e-13, 2.731441604451164e-15};
// clang-format on

// terms[0] + terms[1] z + terms[2] z^2 + ..., by Horner's rule.
__device__ __forceinline__ double series(double z, const Terms& terms) {
  double sum = terms[7];
#pragma unroll
  for (int n = 6; n >= 0; --n) sum = std::fma(sum, z, terms[n]);
  return sum;
}

// The card has instructions for the first 20 bits of 1 / x and 1 / sqrt(x). The simulated one gives as few.
#ifdef __CUDA_ARCH__
__device__ double guess_inverse(double x) {
  asm("rcp.approx.ftz.f64 %0, %0;" : "+d"(x));
  return x;
}
__device__ double guess_inverse_root(double x) {
  asm("rsqrt.approx.ftz.f64 %0, %0;" : "+d"(x));
  return x;
}
#else
__device__ double first_bits(double x) { return same_bits<double>(same_bits<uint64_t>(x) >> 32 << 32); }
__device__ double guess_inverse(double x) { return first_bits(1 / x); }
__device__ double guess_inverse_root(double x) { return first_bits(1 / std::sqrt(x)); }
#endif

// These two triple a guess's right bits, with two terms of the series in its error. b and x are positive.
__device__ __forceinline__ double quotient(double a, double b) {
  const double guess = guess_inverse(b), error = std::fma(-b, guess, 1), first = a * guess;
  return std::fma(first, std::fma(error, error, error), first);
}
__device__ __forceinline__ double root(double x) {
  const double guess = guess_inverse_root(x), first = x * guess, error = std::fma(-first, guess, 1);
  return std::fma(first * error, std::fma(error, 0.375, 0.5), first);
}

// sqrt(-2 log(x)), for x in (0, 1]. Write x = 2^e m with m between sqrt(1/2) and sqrt(2). Then with
// s = (m - 1) / (m + 1), log(m) = 2 s (1 + s^2 / 3 + s^4 / 5 + ...). The 1e-300 keeps root() from a 0.
__device__ __forceinline__ double radius(double x) {
  constexpr int high_word_of_root_half = 0x3fe6a09e;
  auto words = same_bits<Vec<int, 2>>(x);
  const int e = (words[1] - high_word_of_root_half) >> 20;
  words[1] -= e << 20;
  const double m = same_bits<double>(words), s = quotient(m - 1, m + 1);
  return root(std::fma(s, series(s * s, log_terms), std::fma(e, -2 * 0.69314718055994531, 1e-300)));
}

// For x in [0, 2 pi). With y = |x - pi| - pi / 2, cos(x) = sin(y) = y + y^3 (-1 / 3! + y^2 / 5! - ...). Where y is
// near 0, it matters that the double `pi` is too small by about `rest`.
__device__ __forceinline__ double cosine(double x) {
  constexpr double pi = 3.141592653589793, rest = 0x1.1a628p-53;
  const double y = (std::fabs(x - pi) - pi / 2) + (std::signbit(x - pi) ? rest / 2 : -1.5 * rest);
  return std::fma(y * (y * y), series(y * y, sine_terms), y);
}

// 2^64 times random_uniform(), whose shift and scale then cost nothing.
__device__ __forceinline__ double unscaled_uniform(uint64_t key, uint64_t i) {
  return static_cast<double>(random_bits(key, i) & ~uint64_t{0x7ff});
}

// The fma() rounds the angle, as a CPU does. A plain product would be fused with the subtraction of pi.
__device__ __forceinline__ double quick_normal(uint64_t key, uint64_t i) {
  const double angle = std::fma(two_pi * 0x1p-64, unscaled_uniform(key, 2 * i + 1), 0.0);
  return radius(1 - 0x1p-64 * unscaled_uniform(key, 2 * i)) * cosine(angle);
}

// Loading the constants takes nearly as many instructions as a number does, so on day 1's grid-stride loop a thread
// keeps them for many vectors. The launch bounds leave it the registers for that.
template <typename T, bool normal>
__global__ void __launch_bounds__(block_size, 4) draw_vecs(RandomJob job) {
  constexpr int uses = (normal ? 2 : 1) * per_thread;  // of the stream's numbers, by a vector
  uint64_t key = skipped(job.stream(), thread_number() * uses);
  for (int64_t at = thread_number() * per_thread; at < job.count; at += thread_count() * per_thread) {
    Vec<float, per_thread> out;
#pragma unroll
    for (int i = 0; i < per_thread; ++i) {
      const double drawn = std::fma(job.spread, normal ? quick_normal(key, i) : random_uniform(key, i), job.low);
      out[i] = sizeof(T) == 2 ? round_to_odd(drawn) : static_cast<float>(drawn);
    }
    store_vec(job.out.as<T>() + at, out, job.count - at);
    key = skipped(key, thread_count() * uses);
  }
}

}  // namespace

bool launch_draw_vecs(const RandomJob& job) {
  const dim3 grid(min(blocks_for(divide_up(job.count, per_thread)).x, 16U * card().multiprocessors));
  return with_common_type(job.out.type, [&]<typename T>(T) {
    launch(job.normal ? draw_vecs<T, true> : draw_vecs<T, false>, grid, block_size, job);
  });
}

}  // namespace dl::gpu
