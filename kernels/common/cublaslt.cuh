// Part of day 10b: describing a product to cuBLASLt. It takes four steps: a *layout* for each matrix, a description of
// the product, a choice among the library's kernels, and the call. The first three are a Plan, which is kept for the
// next product of that shape.
//
// It stores matrices column by column, so it sees each of ours transposed. But c^T = b^T a^T: hand it b first, then a.
#pragma once

#include <cublasLt.h>

#include <array>
#include <map>
#include <memory>

#include "vec.cuh"

namespace dl::gpu {

constexpr size_t library_bytes = 32 << 20;  // the scratch memory that it asks for

inline void check_library(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLASLt failed: ", cublasLtGetStatusString(status));
}

// Every call takes a *handle*, the library's own state. Making one takes a fifth of a second, which a run that never
// needs it does not pay.
inline cublasLtHandle_t library() {
  static cublasLtHandle_t handle = nullptr;
  if (handle == nullptr) check_library(cublasLtCreate(&handle));
  return handle;
}

// It is not in the workspace, which would then grow from this size whenever a launcher wanted a little more.
inline void* library_scratch() {
  Driver& own = driver(this_device);
  if (own.cublas_scratch == nullptr) own.cublas_scratch = own.hold(library_bytes);
  return own.cublas_scratch;
}

// Rows that start `stride` elements apart.
struct Rows {
  Buffer buffer;
  int64_t rows, cols, stride;
};

struct Operands {
  Rows a, b, c;
  const void* addend;          // laid out as c
  const void* bias = nullptr;  // one row of c's type, which the library's own epilogue adds to every row

  // For day 17, which explains them.
  const float *a_inverse_scale = nullptr,
              *b_inverse_scale = nullptr;  // on the device; the product is multiplied by both
  bool fast_accumulation = false;
};

inline Operands operands_of(const ProductJob& job) {
  const auto stored = [](Buffer buffer, int64_t rows, int64_t cols, bool transposed) {
    return transposed ? Rows{buffer, cols, rows, rows} : Rows{buffer, rows, cols, cols};
  };
  return {stored(job.a, job.m, job.k, job.a_transposed), stored(job.b, job.k, job.n, job.b_transposed),
          stored(job.c, job.m, job.n, false), job.addend.data};
}

// The list has the library's names for our types, in the order of DType: f64, f32, f16, bf16, and day 17's two. The
// shared_ptr calls the library's own function to free the layout.
inline std::shared_ptr<cublasLtMatrixLayoutOpaque_t> layout_of(const Rows& matrix) {
  constexpr cudaDataType types[] = {CUDA_R_64F, CUDA_R_32F, CUDA_R_16F, CUDA_R_16BF, CUDA_R_8F_E4M3, CUDA_R_8F_E5M2};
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
  // Given scratch, the library clears some of it ahead of many a product. For day 17's quick ones that does not pay.
  size_t scratch_bytes;

  // The description names the type of the sums, and then that of alpha and beta (see multiply()). OP_T transposes an
  // operand, and OP_N does not. The library's A is our b. `choices` is 0 if it has no kernel.
  Plan(const ProductJob& job, const Operands& operands, uint32_t alignment)
      : a(layout_of(operands.a)),
        b(layout_of(operands.b)),
        c(layout_of(operands.c)),
        scratch_bytes(operands.fast_accumulation ? 0 : library_bytes) {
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
    set(CUBLASLT_MATMUL_DESC_TRANSA, first);
    set(CUBLASLT_MATMUL_DESC_TRANSB, second);
    if (operands.fast_accumulation) set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t{1});
    if (operands.bias != nullptr) set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    point_at(operands);
    choose(job.a.type, alignment);
  }

  template <typename T>
  void set(cublasLtMatmulDescAttributes_t what, T value) const {
    check_library(cublasLtMatmulDescSetAttribute(product.get(), what, &value, sizeof value));
  }

  // These addresses are part of the description, and change from call to call.
  void point_at(const Operands& operands) const {
    if (operands.bias != nullptr) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands.bias);
    if (operands.a_inverse_scale == nullptr) return;
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, operands.b_inverse_scale);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, operands.a_inverse_scale);
  }

  // Asks for the library's best guess, given the scratch memory and how well the addresses are aligned. The library's C
  // is the addend, and its D the result. note_once() prints a warning, the first time only.
  void choose(DType type, uint32_t alignment) {
    cublasLtMatmulPreferenceOpaque_t wishes;
    check_library(cublasLtMatmulPreferenceInit(&wishes));
    const auto wish = [&](cublasLtMatmulPreferenceAttributes_t what, auto value) {
      check_library(cublasLtMatmulPreferenceSetAttribute(&wishes, what, &value, sizeof value));
    };
    wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{scratch_bytes});
    // Some of its kernels cut k into ranges, and add up the partial sums afterwards. This keeps those in f32 too.
    wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    for (auto what : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                      CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      wish(what, alignment);
    }
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(library(), product.get(), b.get(), a.get(), c.get(),
                                                                 c.get(), &wishes, 1, &choice, &choices);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED && status != CUBLAS_STATUS_ARCH_MISMATCH) check_library(status);
    if (choices > 0) return;
    note_once(std::string("cuBLASLt offers no algorithm for a product in ") + name_of(type) + " on " + card().name +
              ", so a far slower kernel of the course takes such products");
  }
};

// Returns false if the library has no kernel for the product. stream() is the queue that all our launches go into.
inline bool multiply(const ProductJob& job, const Operands& operands) {
  const auto& [a, b, c, addend, bias, a_inverse_scale, b_inverse_scale, fast_accumulation] = operands;
  // The largest power of two, up to 256, that divides all four addresses.
  uint32_t alignment = 256;
  for (const void* address : std::array<const void*, 4>{addend, a.buffer.data, b.buffer.data, c.buffer.data}) {
    while (!is_aligned(address, alignment)) alignment /= 2;
  }
  static auto& plans = *new std::map<std::array<int64_t, 14>, Plan>;  // outlives the library's own shutdown
  if (plans.size() > 1024) plans.clear();
  const std::array<int64_t, 14> key{job.m,
                                    job.n,
                                    job.k,
                                    a.stride,
                                    b.stride,
                                    c.stride,
                                    int(job.a.type),
                                    int(job.c.type),
                                    job.tf32,
                                    job.a_transposed,
                                    job.b_transposed,
                                    alignment,
                                    fast_accumulation,
                                    bias != nullptr};
  const Plan& plan = plans.try_emplace(key, job, operands, alignment).first->second;
  if (plan.choices == 0) return false;
  plan.point_at(operands);
  with_compute_type(job.a.type, [&]<typename C>(C) {
    const C alpha = 1, beta = addend != nullptr ? 1 : 0;  // c = alpha a b + beta addend
    check_library(cublasLtMatmul(library(), plan.product.get(), &alpha, b.buffer.data, plan.b.get(), a.buffer.data,
                                 plan.a.get(), &beta, addend != nullptr ? addend : c.buffer.data, plan.c.get(),
                                 c.buffer.data, plan.c.get(), &plan.choice.algo, library_scratch(), plan.scratch_bytes,
                                 stream()));
  });
  return true;
}

}  // namespace dl::gpu
