// Matrix products, and what follows them.
#include "cpu/product.hpp"

#include "cpu/loops.hpp"

namespace dl::cpu {
namespace {

// The definition. Both orders of the loops read b along its rows.
template <typename C>
void plain_product(const ProductJob& job, const C* a, const C* b, C* c) {
  for_each_run(job.m, rows_per_piece(job.n * job.k / 8 + 1), [&](int64_t first, int64_t rows) {
    std::vector<C> a_row(job.k);
    for (int64_t row = first; row < first + rows; ++row) {
      for (int64_t i = 0; i < job.k; ++i) a_row[i] = a[job.a_at(row, i)];
      C* out = c + row * job.n;
      if (job.b_transposed) {
        for (int64_t col = 0; col < job.n; ++col) {
          out[col] = sum_of<C>(job.k, [&](int64_t i) { return a_row[i] * b[col * job.k + i]; });
        }
        continue;
      }
      std::fill_n(out, job.n, C(0));
      for (int64_t i = 0; i < job.k; ++i) {
        for (int64_t col = 0; col < job.n; ++col) out[col] += a_row[i] * b[i * job.n + col];
      }
    }
  });
}

// A CPU has no tf32, so it shows what a GPU would do: drop 13 bits of each input, to nearest.
std::vector<float> rounded_to_tf32(Buffer buffer, int64_t count) {
  std::vector<float> result(count);
  for (int64_t i = 0; i < count; ++i) {
    const float x = buffer.as<float>()[i];
    result[i] = x != x ? x : same_bits<float>((same_bits<uint32_t>(x) + 0x1000) & ~0x1fffU);
  }
  return result;
}

// c = a b, with c in the compute type.
template <typename C>
void multiply(ProductJob job, C* c) {
  job.c = {c, dtype_of<C>()};
  if (job.k == 0) return static_cast<void>(std::fill_n(c, job.m * job.n, C(0)));
  if (job.a.type == DType::bf16 && library.has_bf16 && library.multiply(job)) return;
  const Input<C> a(job.a, 0, job.m * job.k), b(job.b, 0, job.k * job.n);
  job.a = {a.data(), dtype_of<C>()};
  job.b = {b.data(), dtype_of<C>()};
  if (library.multiply(job)) return;
  plain_product(job, a.data(), b.data(), c);
}

void product(const ProductJob& job) {
  if (job.tf32 && job.a.type == DType::f32) {
    std::vector<float> a = rounded_to_tf32(job.a, job.m * job.k), b = rounded_to_tf32(job.b, job.k * job.n);
    ProductJob rounded = job;
    rounded.a.data = a.data();
    rounded.b.data = b.data();
    rounded.tf32 = false;
    return product(rounded);
  }
  // fp8's products come here as f32 factors with a bf16 result, which the library would write as floats.
  const bool all_bf16 = job.a.type == DType::bf16 && job.c.type == DType::bf16 && !job.addend && job.k > 0;
  if (all_bf16 && library.has_bf16 && library.multiply(job)) return;
  with_compute_type(job.a.type, [&]<typename C>(C) {
    const Window<C> c(job.c, 0, job.m * job.n);  // not an Output: a piece is stored while it is still in the cache
    multiply(job, c.data());
    if (!job.addend && !c.is_copy()) return;
    for_each_run(job.m * job.n, piece, [&](int64_t first, int64_t count) {
      const Input<C> addend(job.addend, first, count);
      if (job.addend) each(count, [&](int64_t i) { c[first + i] += addend[i]; });
      if (c.is_copy()) convert_run({&c[first], dtype_of<C>()}, job.c + first, count);
    });
  });
}

void epilogue(const EpilogueJob& job) {
  with_compute_type(job.z.type, [&]<typename C>(C) {
    if (!job.bias) return;
    const Input<C> bias(job.bias, 0, job.cols);
    for_each_row_piece(job.rows, job.cols, [&](int64_t row, int64_t col, int64_t count) {
      const Input<C> before(job.z, row * job.cols + col, count);
      const Output<C> after(job.z, row * job.cols + col, count);
      for (int64_t i = 0; i < count; ++i) after[i] = before[i] + bias[col + i];
    });
  });
  if (job.y) delegate(ActivationJob{job.activation, job.rows * job.cols, job.z, {}, job.y});
}

const Loops product_loops{product, epilogue};

}  // namespace

}  // namespace dl::cpu

std::string dl::cpu_library() { return cpu::library.name; }
