#include "backend/backend.hpp"

namespace dl::backend {
namespace {

Tensor product(const Shape& shape, const Tensor& a, bool a_transposed, const Tensor& b, bool b_transposed,
               const ProductOptions& options) {
  Tensor c = Tensor::empty(shape, options.wide ? compute_type(a.dtype()) : a.dtype(), a.device());
  if (c.count() == 0) return c;
  const int64_t k = a_transposed ? rows_of(a) : a.size(-1);
  run(c.device(), ProductJob{rows_of(c), c.size(-1), k, a.buffer(), b.buffer(), options.addend.buffer(), c.buffer(),
                             a_transposed, b_transposed, options.tf32});
  return c;
}

}  // namespace

Tensor times(const Tensor& a, const Tensor& b, const ProductOptions& options) {
  return product(with_cols(a.shape(), b.size(1)), a, false, b, false, options);
}

Tensor times_transposed(const Tensor& a, const Tensor& b, const ProductOptions& options) {
  return product(with_cols(a.shape(), b.size(0)), a, false, b, true, options);
}

Tensor transposed_times(const Tensor& a, const Tensor& b, bool tf32) {
  return product({a.size(-1), b.size(-1)}, a, true, b, false, {.tf32 = tf32, .wide = true});
}

Tensor epilogue(const Tensor& z, const Tensor& bias, Activation activation) {
  const Tensor y = activation.is<Identity>() ? Tensor() : empty_like(z);
  if (z.count() > 0 && (bias.defined() || y.defined())) {
    run(z.device(), EpilogueJob{activation, rows_of(z), z.size(-1), bias.buffer(), z.buffer(), y.buffer()});
  }
  return y.defined() ? y : z;
}

}  // namespace dl::backend
