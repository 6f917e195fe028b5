// The tuning behind broadcast.cpp. Finding each element by its strides is slow, so a piece of an operand is first laid
// side by side, a line at a time, and the loops run over that.
#pragma once

#include "cpu/loops.hpp"

namespace dl::cpu {

// Room for a piece of any type.
struct Space {
  alignas(64) char bytes[piece * sizeof(double)];
  Buffer of(DType type) { return {bytes, type}; }
};

// Moving a number needs only its size. This calls `body` with an integer of that size.
template <typename Body>
void with_word(DType type, Body body) {
  const int size = size_of(type);
  size == 1 ? body(uint8_t{}) : size == 2 ? body(uint16_t{}) : size == 4 ? body(uint32_t{}) : body(uint64_t{});
}

template <typename Word>
void move_line(Word* to, int64_t to_stride, const Word* from, int64_t from_stride, int64_t count) {
  if (to_stride == 1 && from_stride == 1) return static_cast<void>(memmove(to, from, count * sizeof(Word)));
  Word first;
  memcpy(&first, from, sizeof(Word));
  if (to_stride == 1 && from_stride == 0)
    return each_at_least_once(count, [=](int64_t i) { memcpy(to + i, &first, sizeof(Word)); });
  for (int64_t i = 0; i < count; ++i) memcpy(to + i * to_stride, from + i * from_stride, sizeof(Word));
}

// The elements of a walk from `first` on.
struct Piece {
  const Extents& extents;
  int64_t first, count;

  bool is_dense(const Strided& operand) const {
    for (int64_t axis = extents.rank - 1, step = 1; axis >= 0; step *= extents.sizes[axis--]) {
      if (operand.strides[axis] != step) return false;
    }
    return true;
  }

  // Calls body(offset in the operand, elements before it in the piece, length) for each line of the last axis.
  template <typename Body>
  __attribute__((flatten)) void each_line(const Strided& operand, Body body) const {
    const int64_t cols = extents.sizes[extents.rank - 1], end = count, down = operand.strides[0],
                  across = operand.strides[1];
    const bool is_matrix = extents.rank == 2;  // then no line needs a division
    for (int64_t done = 0, row = first / cols, col = first % cols; done < end; done += cols - col, ++row, col = 0) {
      body(is_matrix ? row * down + col * across : operand.offset(extents, first + done), done,
           std::min(cols - col, end - done));
    }
  }

  // From an operand to a dense run of its type, or back.
  void move(const Strided& operand, Buffer run, bool to_run) const {
    const int64_t stride = operand.strides[extents.rank - 1];
    with_word(run.type, [&]<typename Word>(Word) {
      each_line(operand, [=, words = operand.buffer.as<Word>()](int64_t offset, int64_t done, int64_t length) {
        Word *line = words + offset, *dense = run.as<Word>() + done;
        to_run ? move_line(dense, 1, line, stride, length) : move_line(line, stride, dense, 1, length);
      });
    });
  }

  // An operand's elements side by side, in the type of `space`. They are put there unless they are so already.
  Buffer read(const Strided& operand, Buffer space) const {
    const bool repeats = operand.strides[extents.rank - 1] == 0;
    if (repeats && (!operand.buffer || operand.buffer.type != space.type)) {  // a line's one number is converted once
      with_word(space.type, [&]<typename Word>(Word) {
        each_line(operand, [&](int64_t offset, int64_t done, int64_t length) {
          space.store(done, operand.load<double>(offset));
          move_line(space.as<Word>() + done, 1, space.as<Word>() + done, 0, length);
        });
      });
      return space;
    }
    if (!operand.buffer) {  // it counts, as for arange()
      const Output<double> numbers(space, 0, count);
      each_line(operand, [&](int64_t offset, int64_t done, int64_t length) {
        const auto start = operand.load<double>(offset), step = double(operand.strides[extents.rank - 1]);
        each(length, [=, to = &numbers[done]](int64_t i) { to[i] = start + step * int(i); });
      });
      return space;
    }
    Space unconverted;
    const DType type = operand.buffer.type;
    const Buffer run = is_dense(operand) ? operand.buffer + first : type == space.type ? space : unconverted.of(type);
    if (!is_dense(operand)) move(operand, run, true);
    if (type == space.type) return run;
    convert_run(run, space, count);
    return space;
  }
};

}  // namespace dl::cpu
