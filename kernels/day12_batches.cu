// Day 12: batches, random numbers, dropout.
//
// Each step needs a fresh random *batch* of the data's rows. Sending it from the host would take longer than the step,
// so the whole data set stays on the card, as the bytes it came in, and a kernel picks the rows. (Data that
// does not fit is sent ahead in chunks, by data/row_stream.hpp, and the same kernel reads those.)
//
// A usual random generator makes each number from the one before, so thousands of threads would have to queue for it.
// Ours (math/random.hpp) is a hash of a key and the number's index, so any thread can make any number. Even the order
// of the rows is a formula, a shuffle that is no kin of day 5's: shuffled(key, i) says which row comes i-th, with a new
// key each *epoch*, or pass over the data.
//
// Formula. A batch is x = (feature - mean) * scale, and needs no gradient. A *feature* is one number of an example,
// such as a pixel. *Dropout* silences numbers at random, so that the model cannot lean on any one. It is y = x * mask,
// where the mask is 0 with probability p and else 1 / (1 - p), which keeps the mean as it was; so dx = dy * mask.
// Backward makes the mask again from its key, which is cheaper than storing it.
//
// Cost. A read and a write of each element.
#include "data/gather_job.hpp"
#include "other_ops.cuh"
#include "reduce.cuh"
#include "vec.cuh"

namespace dl::gpu {
namespace {

// ---- Version "plain": dropout on floats.
//
// quick_bits(key, i) scrambles its two numbers, by a few multiplications, shifts and xors, into 32 bits that look
// random. They fall below p * 2^32, the `threshold`, with probability p. `scale` is 1 / (1 - p). The key is in global
// memory, for a reason that day 13 gives. With dy for x, the same kernel is the backward.

__global__ void drop_floats(const float* x, float* y, int64_t count, const uint64_t* key, uint32_t threshold,
                            float scale) {
  const int64_t i = thread_number();
  if (i < count) y[i] = x[i] * (quick_bits(*key, i) >= threshold ? scale : 0);
}

bool launch_drop_floats(const DropoutJob& job) {
  if (job.x.type != DType::f32) return false;
  launch(drop_floats, blocks_for(job.count), block_size, job.x.as<float>(), job.out.as<float>(), job.count,
         job.mask.key, job.mask.threshold, job.mask.scale);
  return true;
}

// ---- A first reading may stop here.
//
// To copy rows that are picked by their numbers is to *gather* them. A GatherJob (src/data/gather_job.hpp) takes
// `batch` of the data's `rows` from its `features` into x. Features are often single bytes, of the type u8. Each row's
// *target*, such as its label, is `target_words` words, which go from `targets` to y. source_row(position, i) is the
// data's row for row i of the batch. `mean` and `scale` have a number for each column, and bring it to a mean of 0 and
// a spread of 1.

// The DataPosition, an epoch and how many of its rows have been used, lives on the device. Every block reads it, and
// the last one to have done so moves it on. So a block draws its ticket after a barrier that follows its reads.
// advanced() goes `stride` rows on, which on one card is the batch, or to the next epoch's start.
__device__ void move_on(const GatherJob& job, DataPosition position) {
  *job.position = advanced(position, job.stride, job.rows);
}

__device__ void copy_target(const GatherJob& job, int64_t row, int64_t source, int64_t first_word = 0) {
  for (int64_t i = first_word; i < job.target_words; ++i) {
    job.y[row * job.target_words + i] = job.targets[source * job.target_words + i];
  }
}

// ---- Version "elements": a thread for each element. Each works out the shuffle, some hundred instructions, to move
// one byte.

template <typename C>
__global__ void gather_elements(GatherJob job, unsigned* tickets) {
  const DataPosition position = *job.position;
  __syncthreads();
  if (threadIdx.x == 0 && is_last_block(tickets)) move_on(job, position);
  const int64_t row = thread_number() / job.cols, col = thread_number() % job.cols;
  if (row >= job.batch) return;
  const int64_t source = job.source_row(position, row);
  const C feature = job.features.load<C>(source * job.cols + col);
  job.x.store(thread_number(), (feature - job.mean.as<C>()[col]) * job.scale.as<C>()[col]);
  if (col == 0) copy_target(job, row, source);
}

bool launch_gather_elements(const GatherJob& job) {
  with_compute_type(job.mean.type, [&]<typename C>(C) {
    launch(gather_elements<C>, blocks_for(job.batch * job.cols), block_size, job, driver(this_device).tickets);
  });
  return true;
}

// Dropout for any type. factor() is the ?: of the plain kernel.
template <typename C>
__global__ void drop_elements(DropoutJob job) {
  const int64_t i = thread_number();
  if (i < job.count) job.out.store(i, job.x.load<C>(i) * job.mask.factor<C>(*job.mask.key, i));
}

bool launch_drop_elements(const DropoutJob& job) {
  with_compute_type(job.x.type,
                    [&]<typename C>(C) { launch(drop_elements<C>, blocks_for(job.count), block_size, job); });
  return true;
}

// Random numbers, such as a model's first weights. job.draw(i) is the i-th of them.
__global__ void draw(RandomJob job) {
  if (thread_number() < job.count) job.out.store(thread_number(), job.draw(thread_number()));
}

bool launch_draw(const RandomJob& job) {
  launch(draw, blocks_for(job.count), block_size, job);
  return true;
}

// Each use of dropout gets a new key, and that too is made on the device: the `source` hashes a counter, and advances
// it. The first two calls are day 13's, and change no result.
__global__ void next_key(NextKeyJob job) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  *job.key = job.source->next();
}

bool launch_next_key(const NextKeyJob& job) {
  launch(next_key, 1, Block(1).overlapping(), job);
  return true;
}

// ---- Version "wide": a thread works out each row's source, once. Then a team copies the row, with vectorized loads.

// A block takes `block_rows` rows of the batch, from `top` on, and its thread t finds the source of row t. Then its
// teams take a row each, again and again, with N columns to a thread and the loads of `at_once` rows in flight. Past
// the last row they load that one again. `parts` blocks share the same rows, and take turns at their columns. `From` is
// the features' type, and T that of x.
template <typename From, typename T, int N, int at_once>
__global__ void gather_rows(GatherJob job, int team, int block_rows, int parts, unsigned* tickets) {
  auto* sources = shared_memory<const From*>();
  const int64_t top = int64_t{blockIdx.x / parts} * block_rows;
  const int part = blockIdx.x % parts;
  const auto rows = static_cast<int>(min(job.batch - top, int64_t{block_rows})), cols = static_cast<int>(job.cols);
  const int first_row = per_team(threadIdx.x, team), teams = per_team(block_size, team);
  const int first_col = (threadIdx.x - first_row * team + part * team) * N;
  const bool finds_row = static_cast<int>(threadIdx.x) < rows;
  wait_for_previous_kernel();
  const DataPosition position = *job.position;
  const int64_t source = finds_row ? job.source_row(position, top + threadIdx.x) : 0;
  if (finds_row) sources[threadIdx.x] = job.features.as<From>() + source * cols;
  __syncthreads();
  // These two are asked for now and used at the end, so that the block waits for memory only once more.
  const unsigned ticket = threadIdx.x == 0 ? draw_ticket(tickets) : gridDim.x;  // no real ticket is gridDim.x
  const bool has_target = finds_row && part == 0 && job.target_words > 0;
  const uint32_t first_word = has_target ? job.targets[source * job.target_words] : 0;
  T* out = job.x.as<T>() + top * cols;
  for (int col = first_col; col < cols; col += parts * team * N) {
    const auto mean = load_aligned<N>(job.mean.as<float>() + col), scale = load_aligned<N>(job.scale.as<float>() + col);
    for (int row = first_row; row < rows; row += at_once * teams) {
      Vec<float, N> x[at_once];
#pragma unroll
      for (int r = 0; r < at_once; ++r) x[r] = load_aligned<N>(sources[min(row + r * teams, rows - 1)] + col);
#pragma unroll
      for (int r = 0; r < at_once; ++r) {
        for (int i = 0; i < N; ++i) x[r][i] = (x[r][i] - mean[i]) * scale[i];
        if (row + r * teams < rows) store_aligned(out + ((row + r * teams) * cols + col), x[r]);
      }
    }
  }
  if (has_target) {
    job.y[(top + threadIdx.x) * job.target_words] = first_word;
    copy_target(job, top + threadIdx.x, source, 1);
  }
  if (ticket == gridDim.x - 1) move_on(job, position);
}

// Rows that allow it go 8 elements at a time. A block takes enough rows for all its teams, up to 4 for each once an SM
// has 2 blocks, and more once it has 8. If a team then has 16 narrow rows or more, it asks for 16 at once. Each turn
// along a row waits for memory, so a small batch gives each turn a block of its own.
template <typename From, typename T>
void launch_gather_as(const GatherJob& job) {
  const bool wide = job.cols % 8 == 0 && is_aligned(job.features.data, 16) && is_aligned(job.mean.data, 16) &&
                    is_aligned(job.scale.data, 16);
  const int team = team_for(wide ? job.cols / 8 : job.cols, block_size);
  const auto rows_for = [&](int blocks) { return team_for(job.batch / (blocks * card().multiprocessors), block_size); };
  const int teams = block_size / team, block_rows = max(teams, max(min(4 * teams, rows_for(2)), rows_for(8)));
  const auto narrow = block_rows * team >= 16 * block_size ? gather_rows<From, T, 1, 16> : gather_rows<From, T, 1, 4>;
  const int64_t blocks = divide_up(job.batch, block_rows), turns = divide_up(job.cols, team * (wide ? 8 : 1));
  const int parts = max(min(turns, 4 * card().multiprocessors / blocks), int64_t{1});
  launch(wide ? gather_rows<From, T, 8, 4> : narrow, dim3(blocks * parts),
         Block(block_size, block_rows * sizeof(From*)).overlapping(), job, team, block_rows, parts,
         driver(this_device).tickets);
}

bool launch_gather_rows(const GatherJob& job) {
  if ((job.features.type != DType::u8 && job.features.type != DType::f32) || job.cols > 1 << 22) return false;
  return with_common_type(job.x.type, [&]<typename T>(T) {
    job.features.type == DType::u8 ? launch_gather_as<uint8_t, T>(job) : launch_gather_as<float, T>(job);
  });
}

template <typename T, int N = vec_size<T>>
__global__ void drop_vecs(DropoutJob job) {
  const int64_t at = thread_number() * N, left = job.count - at;
  auto x = load_vec<N>(job.x.as<T>() + at, left);
  for (int i = 0; i < N; ++i) x[i] *= job.mask.factor<float>(*job.mask.key, at + i);
  store_vec(job.out.as<T>() + at, x, left);
}

bool launch_drop_vecs(const DropoutJob& job) {
  return with_common_type(job.x.type, [&]<typename T>(T) {
    launch(drop_vecs<T>, VecPlace<vec_size<T>>::grid(1, job.count), block_size, job);
  });
}

// launch_draw_vecs() makes the same change to draw(). It is in common/draw.cu.
const Day day(
    12, "batches, random numbers, dropout",
    {{"plain", "dropout on floats", {launch_drop_floats}},
     {"elements",
      "a thread for each element",
      {launch_gather_elements, launch_drop_elements, launch_draw, launch_next_key}},
     {"wide", "a team for each row, and vectorized loads", {launch_gather_rows, launch_drop_vecs, launch_draw_vecs}}});

}  // namespace
}  // namespace dl::gpu

// Exercises.
// 1. Write a dropout that hashes threadIdx.x in place of the element's index. Its masks look random; why does it fail?
// 2. In "elements", let one thread of a block work out each row's source and pass it on through shared memory.
//
// Further reading: Salmon, Moraes, Dror and Shaw, "Parallel Random Numbers: As Easy as 1, 2, 3", 2011.
//
// Puzzles: 12_dropout, 12_gather.
