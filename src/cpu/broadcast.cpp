// Jobs whose operands have strides: copies, and functions of two tensors.
#include <algorithm>

#include "cpu/loops.hpp"

namespace dl::cpu {
namespace {

// Calls body(first, count) for runs that stay within the last axis, along which each operand has one stride.
void for_each_line(const Extents& extents, const std::function<void(int64_t, int64_t)>& body) {
  const int64_t cols = extents.sizes[extents.rank - 1];
  for_each_row_piece(extents.count / cols, cols,
                     [&](int64_t row, int64_t col, int64_t count) { body(row * cols + col, count); });
}

// One such run of an operand. If its elements are not side by side, they are collected in `space`.
template <typename C>
const C* read_line(const Strided& operand, const Extents& extents, int64_t first, int64_t count, C* space) {
  const int64_t offset = operand.offset(extents, first), stride = operand.strides[extents.rank - 1];
  if (stride == 0) {
    std::fill_n(space, count, operand.load<C>(offset));
  } else if (stride != 1 || !operand.buffer) {
    for (int64_t i = 0; i < count; ++i) space[i] = operand.load<C>(offset + i * stride);
  } else if (operand.buffer.type != dtype_of<C>()) {
    convert_run(operand.buffer + offset, {space, dtype_of<C>()}, count);
  } else {
    return operand.buffer.as<C>() + offset;
  }
  return space;
}

bool copy(const CopyJob& job) {
  with_compute_type(job.through(), [&]<typename C>(C) {
    for_each_line(job.extents, [&](int64_t first, int64_t count) {
      C space[piece];
      const C* from = read_line(job.from, job.extents, first, count, space);
      const Buffer to = job.to.buffer + job.to.offset(job.extents, first);
      const int64_t stride = job.to.strides[job.extents.rank - 1];
      if (!job.mask.buffer && stride == 1) return convert_run({const_cast<C*>(from), dtype_of<C>()}, to, count);
      double mask_space[piece];
      const double* mask = read_line(job.mask, job.extents, first, count, mask_space);
      for (int64_t i = 0; i < count; ++i) {
        if (!job.mask.buffer || mask[i] != 0) to.store(i * stride, from[i]);
      }
    });
  });
  return true;
}

bool binary(const BinaryJob& job) {
  with_compute_type(job.type(), [&]<typename C>(C) {
    for_each_line(job.extents, [&](int64_t first, int64_t count) {
      C a_space[piece], b_space[piece];
      const C* a = read_line(job.a, job.extents, first, count, a_space);
      const C* b = read_line(job.b, job.extents, first, count, b_space);
      const Input<C> dy(job.dy, first, count);
      const Output<C> out(job.out, first, count), da(job.da, first, count), db(job.db, first, count);
      job.function.visit([&](auto f) {
        if (job.out) each(count, [&](int64_t i) { out[i] = f.value(a[i], b[i]); });
        if (job.da) each(count, [&](int64_t i) { da[i] = dy[i] * f.by_a(a[i], b[i]); });
        if (job.db) each(count, [&](int64_t i) { db[i] = dy[i] * f.by_b(a[i], b[i]); });
      });
    });
  });
  return true;
}

const Loops broadcast_loops{copy, binary};

}  // namespace
}  // namespace dl::cpu
