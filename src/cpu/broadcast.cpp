// Jobs whose operands have strides: copies, choices, and functions of two tensors.
#include "cpu/pieces.hpp"

namespace dl::cpu {
namespace {

// A plain copy uses no Space, and is quicker in longer runs.
void copy(const CopyJob& job) {
  const Piece whole{job.extents, 0, job.extents.count};
  const bool is_plain = job.from.buffer && job.from.buffer.type == job.to.buffer.type && whole.is_dense(job.from) &&
                        whole.is_dense(job.to);
  const int64_t step = is_plain ? std::max(piece, divide_up(job.extents.count, 6 * threads())) : piece;
  for_each_run(job.extents.count, step, [&](int64_t first, int64_t count) {
    const Piece part{job.extents, first, count};
    Space space;
    const Buffer place = part.is_dense(job.to) ? job.to.buffer + first : space.of(job.to.buffer.type);
    const Buffer run = part.read(job.from, place);
    if (!part.is_dense(job.to) || run.data != place.data) part.move(job.to, run, false);
  });
}

void where(const WhereJob& job) {
  for_each_run(job.extents.count, piece, [&](int64_t first, int64_t count) {
    const Piece part{job.extents, first, count};
    Space spaces[3];
    const auto* mask = part.read(job.mask, spaces[0].of(DType::u8)).as<uint8_t>();
    const Buffer a = part.read(job.a, spaces[1].of(job.out.type)), b = part.read(job.b, spaces[2].of(job.out.type));
    with_word(job.out.type, [&]<typename Word>(Word) {
      each(count, [=, out = job.out.as<Word>() + first](int64_t i) {
        const Word yes = a.as<Word>()[i], no = b.as<Word>()[i];
        out[i] = mask[i] != 0 ? yes : no;
      });
    });
  });
}

void binary(const BinaryJob& job) {
  const auto compute_in = [&]<typename C>(C) {
    for_each_run(job.extents.count, piece, [&](int64_t first, int64_t count) {
      const Piece part{job.extents, first, count};
      Space a_space, b_space;
      const C* a = part.read(job.a, a_space.of(dtype_of<C>())).template as<C>();
      const C* b = part.read(job.b, b_space.of(dtype_of<C>())).template as<C>();
      const Input<C> dy(job.dy, first, count);
      const Buffer numbers = math::gives_mask(job.function) ? Buffer{} : job.out;  // a test writes its bytes itself
      const Output<C> out(numbers, first, count), da(job.da, first, count), db(job.db, first, count);
      job.function.visit([&]<typename F>(F f) {
        if constexpr (math::is_test<F>) {
          each(count, [=, mask = job.out.as<uint8_t>() + first](int64_t i) { mask[i] = f.value(a[i], b[i]) != 0; });
        } else if constexpr (std::is_floating_point_v<C>) {
          if (job.out) each(count, [=, out = out.data()](int64_t i) { out[i] = f.value(a[i], b[i]); });
          if (job.da) each(count, [&](int64_t i) { da[i] = dy[i] * f.by_a(a[i], b[i]); });
          if (job.db) each(count, [&](int64_t i) { db[i] = dy[i] * f.by_b(a[i], b[i]); });
        }
      });
      for (int64_t i = 0; job.faults != nullptr && i < count; ++i) job.note_if_inexact(out[i]);
    });
  };
  job.tests_bytes() ? compute_in(uint8_t{}) : with_compute_type(job.type(), compute_in);
}

const Loops broadcast_loops{copy, where, binary};

}  // namespace
}  // namespace dl::cpu
