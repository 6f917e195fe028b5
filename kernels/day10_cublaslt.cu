// Day 10: Linear on cuBLASLt, and epilogues.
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
#include <cublasLt.h>

#include <array>
#include <map>
#include <memory>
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

#ifdef __CUDACC__

// ---- Version 1: call the library.
//
// It stores matrices column by column, so it sees each of ours transposed. But c^T = b^T a^T: hand it b first, then a.

constexpr size_t library_bytes = 32 << 20;  // the scratch memory that it asks for

void check_library(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLASLt failed: ", cublasLtGetStatusString(status));
}

// Starting the library takes a fifth of a second, which a run that never needs it does not pay.
cublasLtHandle_t library() {
  static cublasLtHandle_t handle = nullptr;
  if (handle == nullptr) check_library(cublasLtCreate(&handle));
  return handle;
}

// Rows that start `stride` elements apart.
struct Rows {
  Buffer buffer;
  int64_t rows, cols, stride;
};

struct Operands {
  Rows a, b, c;
  const void* addend;  // laid out as c
};

Operands operands_of(const ProductJob& job) {
  const auto stored = [](Buffer buffer, int64_t rows, int64_t cols, bool transposed) {
    return transposed ? Rows{buffer, cols, rows, rows} : Rows{buffer, rows, cols, cols};
  };
  return {stored(job.a, job.m, job.k, job.a_transposed), stored(job.b, job.k, job.n, job.b_transposed),
          stored(job.c, job.m, job.n, false), job.addend.data};
}

std::shared_ptr<cublasLtMatrixLayoutOpaque_t> layout_of(const Rows& matrix) {
  constexpr cudaDataType types[] = {CUDA_R_64F, CUDA_R_32F, CUDA_R_16F, CUDA_R_16BF};
  cublasLtMatrixLayout_t layout = nullptr;
  check_library(
      cublasLtMatrixLayoutCreate(&layout, types[int(matrix.buffer.type)], matrix.cols, matrix.rows, matrix.stride));
  return {layout, cublasLtMatrixLayoutDestroy};
}

// The descriptions of one product, and the kernel that the library's rules pick for it. Timing several and keeping the
// fastest would make results differ from run to run.
struct Plan {
  std::shared_ptr<cublasLtMatrixLayoutOpaque_t> a, b, c;
  std::shared_ptr<cublasLtMatmulDescOpaque_t> product;
  cublasLtMatmulHeuristicResult_t choice{};
  int choices = 0;

  Plan(const ProductJob& job, const Operands& operands, uint32_t alignment)
      : a(layout_of(operands.a)), b(layout_of(operands.b)), c(layout_of(operands.c)) {
    const bool doubles = job.a.type == DType::f64, tf32 = job.tf32 && job.a.type == DType::f32;
    cublasLtMatmulDesc_t description = nullptr;
    check_library(cublasLtMatmulDescCreate(&description,
                                           doubles ? CUBLAS_COMPUTE_64F
                                           : tf32  ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                   : CUBLAS_COMPUTE_32F,
                                           doubles ? CUDA_R_64F : CUDA_R_32F));
    product = {description, cublasLtMatmulDescDestroy};
    const cublasOperation_t first = job.b_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    const cublasOperation_t second = job.a_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    check_library(cublasLtMatmulDescSetAttribute(description, CUBLASLT_MATMUL_DESC_TRANSA, &first, sizeof first));
    check_library(cublasLtMatmulDescSetAttribute(description, CUBLASLT_MATMUL_DESC_TRANSB, &second, sizeof second));
    choose(alignment);
  }

  void choose(uint32_t alignment) {
    cublasLtMatmulPreferenceOpaque_t wishes;
    check_library(cublasLtMatmulPreferenceInit(&wishes));
    const auto wish = [&](cublasLtMatmulPreferenceAttributes_t what, auto value) {
      check_library(cublasLtMatmulPreferenceSetAttribute(&wishes, what, &value, sizeof value));
    };
    wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{library_bytes});
    wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});  // sums stay f32
    for (auto what : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                      CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      wish(what, alignment);
    }
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(library(), product.get(), b.get(), a.get(), c.get(),
                                                                 c.get(), &wishes, 1, &choice, &choices);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) check_library(status);
  }
};

bool multiply(const ProductJob& job, const Operands& operands, void* scratch) {
  const auto& [a, b, c, addend] = operands;
  uint32_t alignment = 256;
  for (const void* address : std::array<const void*, 4>{addend, a.buffer.data, b.buffer.data, c.buffer.data}) {
    while (!is_aligned(address, alignment)) alignment /= 2;
  }
  static auto& plans = *new std::map<std::array<int64_t, 12>, Plan>;  // outlives the library's own shutdown
  if (plans.size() > 1024) plans.clear();
  const std::array<int64_t, 12> key{
      job.m,           job.n,           job.k,    a.stride,         b.stride,         c.stride,
      int(job.a.type), int(job.c.type), job.tf32, job.a_transposed, job.b_transposed, alignment};
  const Plan& plan = plans.try_emplace(key, job, operands, alignment).first->second;
  if (plan.choices == 0) return false;
  with_compute_type(job.a.type, [&]<typename C>(C) {
    const C alpha = 1, beta = addend != nullptr ? 1 : 0;  // c = alpha a b + beta addend
    check_library(cublasLtMatmul(library(), plan.product.get(), &alpha, b.buffer.data, plan.b.get(), a.buffer.data,
                                 plan.a.get(), &beta, addend != nullptr ? addend : c.buffer.data, plan.c.get(),
                                 c.buffer.data, plan.c.get(), &plan.choice.algo, scratch, library_bytes, stream()));
  });
  return true;
}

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
  if (!is_16_bit(job.a.type) || bytes == 0 || min(job.m, min(job.n, job.k)) < 64 || job.m * job.n * job.k < 1 << 27)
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
               {"padded", "rows copied so that each starts on 16 bytes", {launch_padded}}},
              75);

// Exercises.
// 1. Write an epilogue for f32 with a thread for each element, and compare it with this one.
// 2. Compare ./train_mlp bench 784,1024,2816,4,10,4096,swiglu with a hidden size of 2815, under --kernels 10=library
//    and 10=padded.

}  // namespace
}  // namespace dl::gpu
