// Day 10b: products on cuBLASLt. Read common/cublaslt.cuh first. The simulated GPU cannot run this part.
#include "day10/day10a_linear.cuh"
#include "other_ops.cuh"

#ifdef __CUDACC__
#include "cublaslt.cuh"
#endif

namespace dl::gpu {
namespace {

#ifdef __CUDACC__

// ---- Version "library": call it. Numbers of one byte are left to day 17.

bool launch_library(const ProductJob& job) {
  return job.k > 0 && size_of(job.a.type) > 1 && multiply(job, operands_of(job));
}

// The library has a few epilogues of its own, and with one for the bias a Linear needs no second kernel. Only
// `--kernels best` asks for this job, so ./lesson 10 does not check it.
bool multiply_with_bias(const BiasedProductJob& job) {
  Operands operands = operands_of(job.product);
  operands.bias = job.bias.data;
  return is_aligned(job.bias.data, 16) && multiply(job.product, operands);
}

// ---- Version "padded": pad the rows.
//
// The library's fast kernels use vectorized loads, so every row must start on 16 bytes, and end on them too. When a
// large product's rows do not, copying them to longer rows costs far less than its slow kernels would. Zeros along k
// add nothing to a sum, and the extra rows and columns of c are thrown away. The copying kernel is in common/pad.cu.

// Each of m, n and k grows if it is the length of some stored row. 8 numbers of 16 bits are 16 bytes, and the library
// is quickest with multiples of 64.
ProductJob with_longer_rows(ProductJob job) {
  const auto lengthen = [](int64_t& size) { size = size % 8 == 0 ? size : round_up(size, 64); };
  if (job.a_transposed) lengthen(job.m);
  if (!job.a_transposed || job.b_transposed) lengthen(job.k);
  lengthen(job.n);
  return job;
}

// The bytes for a copy, which keep the next one aligned; or 0 if the given matrix will do.
int64_t room_for(const Rows& padded, const Rows& given) {
  if (padded.rows == given.rows && padded.cols == given.cols && is_aligned(given.buffer.data, 16)) return 0;
  return round_up(padded.rows * padded.cols * size_of(given.buffer.type), 256);
}

// A Matrix is Rows with ints for sizes, and a PadJob is a list of copies, each from one Matrix to another, with zeros
// where the target is larger. launch_pad() does one; its Overlap is day 13's.
Matrix matrix_of(const Rows& m) { return {m.buffer, m.rows, m.cols, m.stride}; }

// For a small product the copies cost more than they save. The workspace holds a, b, c and the addend.
bool launch_padded(const ProductJob& job) {
  if (!is_16_bit(job.a.type) || min(job.m, min(job.n, job.k)) < 64 || job.m * job.n * job.k < 1 << 24) return false;
  if (max(job.m, max(job.n, job.k)) >= 1 << 29) return false;  // a Matrix counts in ints
  const ProductJob larger = with_longer_rows(job);
  const Operands given = operands_of(job);
  Operands padded = operands_of(larger);
  const int64_t for_a = room_for(padded.a, given.a), for_b = room_for(padded.b, given.b),
                for_c = room_for(padded.c, given.c);
  if (for_a + for_b + for_c == 0) return false;
  char* room = workspace<char>(for_a + for_b + (job.addend ? 2 : 1) * for_c);
  std::vector<PadJob::Copy> copies;
  if (for_a > 0) padded.a.buffer.data = room, copies.push_back({matrix_of(given.a), matrix_of(padded.a)});
  if (for_b > 0) padded.b.buffer.data = room + for_a, copies.push_back({matrix_of(given.b), matrix_of(padded.b)});
  if (for_c > 0) padded.c.buffer.data = room + for_a + for_b;
  if (for_c > 0 && job.addend) {  // not in c's place, where the library would round the product before it adds
    Rows addend = padded.c;
    padded.addend = addend.buffer.data = room + for_a + for_b + for_c;
    copies.push_back({{job.addend, job.m, job.n, job.n}, matrix_of(addend)});
  }
  launch_pad({copies.data(), int(copies.size()), Overlap::none});
  const PadJob::Copy back{matrix_of(padded.c), matrix_of(given.c)};
  return multiply(larger, padded) && (for_c == 0 || launch_pad({&back, 1, Overlap::none}));
}

#else  // The simulated device has no library, and leaves products to day 9.

bool launch_library(const ProductJob&) { return false; }
bool multiply_with_bias(const BiasedProductJob&) { return false; }
bool launch_padded(const ProductJob&) { return false; }

#endif

// delegate() hands a job to whichever version does such jobs.
bool launch_biased(const BiasedProductJob& job) {
  if (multiply_with_bias(job)) return true;
  delegate(job.product);
  delegate(EpilogueJob{Activation::identity, job.product.m, job.product.n, job.bias, job.product.c});
  return true;
}

// pad.cu's kernel also serves plain copies of such rows: launch_copy_odd_rows(). The 75 names the oldest generation of
// card that runs all of the day: its *compute capability*, sm_75.
const Day day(
    10, "Linear on cuBLASLt, and epilogues",
    {{"plain", "bias and GELU on floats", {launch_plain}},
     {"library", "cuBLASLt, then bias and activation in one pass", {launch_library, launch_epilogue, launch_biased}},
     {"padded",
      "rows copied so that each starts and ends on 16 bytes",
      {launch_padded, launch_pad, launch_copy_odd_rows}}},
    75);

}  // namespace
}  // namespace dl::gpu

// Exercise. `bench` times a training step of a model with the given sizes, and --kernels DAY=VERSION picks a version.
// The sizes are the inputs, the width of the layers, the length of the gate's rows, the number of gated layers, the
// classes and the batch. On a card, compare these two as they stand, and then with 2815 for 2816:
//
//   ./train_mlp bench 784,1024,2816,4,10,4096,swiglu --kernels 10=library
//   ./train_mlp bench 784,1024,2816,4,10,4096,swiglu --kernels 10=padded
//
// Further reading: "Efficient GEMM in CUDA", in the documentation of NVIDIA's CUTLASS.
