// Day 10: Linear on cuBLASLt, and epilogues. Read cublaslt.cuh beside it.
//
// Formula. A Linear layer is y = f(z), with z = x w^T + bias. Going back, dz = dy f'(z) by day 2; dx = dz w and
// dw = dz^T x by day 9; and since every row gets the same bias, dbias is the sum of dz's rows, by day 5.
//
// Cost. That of three products. NVIDIA's library cuBLASLt has hundreds of kernels like day 9's last, tuned for each
// card. For 16-bit types, and for *tf32* (an f32 of which only 10 bits of fraction are multiplied), they use special
// hardware, the tensor cores of day 14. For large products, use the library.
//
// What is done to a product's sums before they are stored is its *epilogue*. It is nearly free, since the sums are in
// registers anyway. cuBLASLt can add another matrix there, such as the x of y = x + layers(x), a *residual*. It cannot
// do most of our activations, so here those take one more pass; day 15 writes its own products in order to have its own
// epilogues.
#include "quick_activations.cuh"
#include "wide.cuh"

#ifdef __CUDACC__
#include "cublaslt.cuh"
#endif

namespace dl::gpu {
namespace {

template <typename T, int N = pack_size<T>>
__global__ void add_bias_and_activate(EpilogueJob job) {
  const PackPlace<N> place(job.rows, job.cols);
  if (place.left <= 0) return;
  const int64_t at = place.row * job.cols + place.col;
  auto z = load_pack<N>(job.z.as<T>() + at, place.left);
  if (job.bias) {  // it has the weights' type, which is not z's if z is wide
#pragma unroll
    for (int i = 0; i < N; ++i) z[i] += i < place.left ? job.bias.load<Compute<T>>(place.col + i) : 0;
    store_pack(job.z.as<T>() + at, z, place.left);
  }
  if (!job.y) return;
  if constexpr (std::is_same_v<T, double>) {
    job.activation.visit([&](auto f) { z = {f.value(z[0]), f.value(z[1])}; });
  } else {
    with_activation<T>(job.activation, [&](auto f) {
#pragma unroll
      for (int i = 0; i < N; ++i) z[i] = f.value(z[i]);
    });
  }
  store_pack(job.y.as<T>() + at, z, place.left);
}

bool launch_epilogue(const EpilogueJob& job) {
  with_floating_type(job.z.type, [&]<typename T>(T) {
    launch(add_bias_and_activate<T>, PackPlace<pack_size<T>>::grid(job.rows, job.cols), block_size, job);
  });
  return true;
}

// For version 2. Where rows do not start on 16 bytes, day 4's packs fall apart into accesses that are not coalesced.
// Here a warp takes a run of one row, and its lanes take turns.
constexpr int run_length = 32 * 8;

template <typename Word>
__global__ void copy_odd_rows(CopyJob job) {
  const int64_t row = thread_number() / 32, col = int64_t{blockIdx.y} * run_length + threadIdx.x % 32;
  if (row >= job.extents.sizes[0]) return;
  const Word* from = job.from.buffer.as<Word>() + row * job.from.strides[0] + col;
  Word* to = job.to.buffer.as<Word>() + row * job.to.strides[0] + col;
  const auto left = static_cast<int>(job.extents.sizes[1] - col);
  Word words[run_length / 32];
  for (int i = 0; i < run_length / 32; ++i) words[i] = 32 * i < left ? from[32 * i] : 0;
  for (int i = 0; i < run_length / 32; ++i) {
    if (32 * i < left) to[32 * i] = words[i];
  }
}

bool launch_copy_odd_rows(const CopyJob& job) {
  const int64_t bytes = size_of(job.to.buffer.type), cols = job.extents.sizes[1];
  const bool plain_rows = job.extents.rank == 2 && job.from.buffer && !job.mask.buffer &&
                          job.from.buffer.type == job.to.buffer.type && job.from.strides[1] == 1 &&
                          job.to.strides[1] == 1;
  if (!plain_rows || (bytes != 2 && bytes != 4) || cols < run_length || cols >= 1 << 23) return false;
  if (job.from.strides[0] * bytes % 16 == 0 && job.to.strides[0] * bytes % 16 == 0) return false;
  const dim3 grid(blocks_for(32 * job.extents.sizes[0]).x, divide_up(cols, run_length));
  launch(bytes == 2 ? copy_odd_rows<uint16_t> : copy_odd_rows<uint32_t>, grid, block_size, job);
  return true;
}

#ifdef __CUDACC__

// ---- Version 1: call the library, by way of cublaslt.cuh.

bool launch_library(const ProductJob& job) {
  return job.k > 0 && size_of(job.a.type) > 1 && multiply(job, operands_of(job), workspace<char>(library_bytes));
}

// ---- Version 2: pad the rows.
//
// The library's fast kernels use wide loads, so every row must start on 16 bytes. When a large product's rows do not,
// copying them to rows that do costs far less than its slow kernels would.

bool rows_are_aligned(const Rows& matrix) {
  return is_aligned(matrix.buffer.data, 16) && matrix.stride * size_of(matrix.buffer.type) % 16 == 0;
}

int64_t padded_bytes(const Rows& matrix) {
  if (rows_are_aligned(matrix)) return 0;
  return round_up(matrix.rows * round_up(matrix.cols, 64) * size_of(matrix.buffer.type), 256);
}

void copy_rows(const Rows& to, const Rows& from) {
  if (to.buffer.data == from.buffer.data) return;
  const Extents extents{2, {to.rows, to.cols}, to.rows * to.cols};
  delegate(CopyJob{extents, {to.buffer, 0, {to.stride, 1}}, {from.buffer, 0, {from.stride, 1}}, {}});
}

bool launch_padded(const ProductJob& job) {
  const Operands given = operands_of(job);
  const int64_t bytes = padded_bytes(given.a) + padded_bytes(given.b) + padded_bytes(given.c);
  if (!is_16_bit(job.a.type) || bytes == 0 || min(job.m, min(job.n, job.k)) < 64 || job.m * job.n * job.k < 1 << 24)
    return false;
  char* scratch = workspace<char>(library_bytes + bytes);
  char* next = scratch + library_bytes;
  Operands padded = given;
  for (Rows* matrix : {&padded.a, &padded.b, &padded.c}) {
    const int64_t size = padded_bytes(*matrix);
    if (size > 0) *matrix = {{next, matrix->buffer.type}, matrix->rows, matrix->cols, round_up(matrix->cols, 64)};
    next += size;
  }
  copy_rows(padded.a, given.a);
  copy_rows(padded.b, given.b);
  if (job.addend && padded_bytes(given.c) > 0) {
    copy_rows(padded.c, {job.addend, job.m, job.n, job.n});
    padded.addend = padded.c.buffer.data;
  }
  if (!multiply(job, padded, scratch)) return false;
  copy_rows(given.c, padded.c);
  return true;
}

#else  // The simulated device has no library, and leaves products to day 9.

bool launch_library(const ProductJob&) { return false; }
bool launch_padded(const ProductJob&) { return false; }

#endif

const Day day(10, "Linear on cuBLASLt, and epilogues",
              {{"library", "cuBLASLt, then bias and activation in one pass", {launch_library, launch_epilogue}},
               {"padded", "rows copied so that each starts on 16 bytes", {launch_padded, launch_copy_odd_rows}}},
              75);

// Exercises.
// 1. Write an epilogue for f32 with a thread for each element, and compare it with this one.
// 2. Compare ./train_mlp bench 784,1024,2816,4,10,4096,swiglu with a hidden size of 2815, under --kernels 10=library
//    and 10=padded.

}  // namespace
}  // namespace dl::gpu
