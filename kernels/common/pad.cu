// For day 10: the one kernel that copies a matrix to rows of another length or alignment.
//
// Where rows do not start on 16 bytes, day 4's vectors fall apart into narrow accesses. So here a thread owns 16
// aligned bytes of the target, wherever in a row they fall, and shifts them out of two aligned loads (tiles.cuh):
//
//   source   |. . . a b c d e|f g h i j k . .|
//   target         |a b c d e f g h|i j k 0 0 0 0 0|
//
// It only moves bits, so it counts in elements of 16 bits, and a float is two of those.
#include "launch_list.cuh"
#include "other_ops.cuh"
#include "tiles.cuh"

namespace dl::gpu {
namespace {

using CopyList = LaunchList<PadJob::Copy, 16>;

// A row may start up to 8 - grain elements into its first vector.
HOST_DEVICE int vecs_per_row(const Matrix& to) { return (to.cols + 15 - to.grain) / 8; }

// The 8 elements from `col` on, with zeros past the matrix's ends. Those at a negative column are undefined.
__device__ __forceinline__ Words words_from(const Matrix& from, int64_t row, int col) {
  if (row >= from.rows || col >= from.cols) return {};
  const uint16_t* first = from.row<uint16_t>(int(row)) + col;
  const int shift = shift_of(first), high_col = col + 8 - shift;
  const auto* source = reinterpret_cast<const Words*>(first - shift);
  const Words low = high_col > 0 ? source[0] : Words{}, high = shift > 0 && high_col < from.cols ? source[1] : Words{};
  Words words = shifted(low, high, shift);
  cut_off(words, from.cols - col);
  return words;
}

__global__ void pad(const __grid_constant__ CopyList list, bool are_weights) {
  const int item = list.owner_of(blockIdx.x);
  const auto& [from, to] = list.items[item];
  const int64_t vec = thread_number() - int64_t{list.first_block[item]} * block_size, row = vec / vecs_per_row(to);
  uint16_t* target = to.row<uint16_t>(0) + row * to.stride;
  const int col = 8 * static_cast<int>(vec - row * vecs_per_row(to)) - shift_of(target), left = to.cols - col;
  // Where rows touch, a vector that lies in two of them is still stored whole, by the thread of the first.
  const bool rows_touch = to.stride == to.cols && to.cols >= 8, runs_on = rows_touch && left < 8 && row + 1 < to.rows;
  const bool is_wanted = row < to.rows && left > 0 && (col >= 0 || row == 0 || !rows_touch);

  // This kernel is over in no time, so where it can it lets the next start at once, as day 13 describes.
  are_weights ? let_next_kernel_start() : wait_for_previous_kernel();
  Words words = is_wanted ? words_from(from, row, col) : Words{};
  if (is_wanted && runs_on) cut_off(words, left, words_from(from, row + 1, -left));
  wait_for_previous_kernel();
  if (is_wanted && col >= 0 && (left >= 8 || runs_on)) {
    store_whole(target + col, words);
  } else if (is_wanted) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (col + i >= 0 && i < left) target[col + i] = static_cast<uint16_t>(words[i / 2] >> i % 2 * 16);
    }
  }
}

Matrix in_16_bits(const Matrix& m) {
  const int64_t each = size_of(m.type) / 2;
  return {{m.data, DType::bf16}, m.rows, each * m.cols, each * m.stride};
}

}  // namespace

// It takes more than the job promises: targets of any stride and alignment, and a list of mixed types.
bool launch_pad(const PadJob& job) {
  std::vector<PadJob::Copy> copies(job.copies, job.copies + job.count);
  for (auto& copy : copies) copy = {in_16_bits(copy.from), in_16_bits(copy.to)};
  const auto blocks_of = [](const PadJob::Copy& c) { return blocks_for(int64_t{c.to.rows} * vecs_per_row(c.to)).x; };
  for (const CopyList& list : CopyList::of(copies.data(), job.count, blocks_of)) {
    launch(pad, list.grid(), Block(block_size).overlapping(job.overlap), list, job.are_weights);
  }
  return true;
}

// A copy of long rows that do not start on 16 bytes. A job with one axis is one row.
bool launch_copy_odd_rows(const CopyJob& job) {
  const int last = job.extents.rank - 1;
  const int64_t bytes = size_of(job.to.buffer.type), cols = job.extents.sizes[last], rows = job.extents.count / cols;
  const bool plain_rows = last <= 1 && job.from.buffer && job.from.buffer.type == job.to.buffer.type &&
                          job.from.strides[last] == 1 && job.to.strides[last] == 1;
  const bool fits_ints = max(max(rows, cols), max(job.from.strides[0], job.to.strides[0])) < 1 << 29;
  if (!plain_rows || !fits_ints || (bytes != 2 && bytes != 4) || cols < 256) return false;
  const auto is_even = [&](const Strided& x) {
    return is_aligned(x.buffer.data, 16) && x.strides[0] * last * bytes % 16 == 0;
  };
  const PadJob::Copy copy{{job.from.buffer, rows, cols, job.from.strides[0]},
                          {job.to.buffer, rows, cols, job.to.strides[0]}};
  return !(is_even(job.from) && is_even(job.to)) && launch_pad({&copy, 1, Overlap::none});
}

}  // namespace dl::gpu
