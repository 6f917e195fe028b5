// Day 8c: RMSNorm with the row in registers. It is what training usually runs.
#include "day08/day08b_teams.cuh"
#include "fused/large_jobs.hpp"

namespace dl::gpu {
namespace {

// ---- Version "registers".
//
// Day 8b fetches a row three times, and waits for each. If every thread has just one vector of it, the row is read
// once, and the gain and the sums for its gradient stay in registers too.

// A thread's N elements of each row. If rows start on 16 bytes they are `wide`: neighbours, moved by one access. If
// not, they lie a team apart, so that each of the N narrow accesses is coalesced. For N = 4 and a team of 2:
//
//   column              0 1 2 3 4 5 6 7
//   thread, if wide     0 0 0 0 1 1 1 1      gap = 1
//   and if not          0 1 0 1 0 1 0 1      gap = team
//
// fetch() gives the 16 bytes as they are stored, and unpack() makes floats of them. As with day 4's Loaded, the thread
// waits only at the second.
template <typename T, bool wide, int N = vec_size<T>>
struct OwnVec {
  using Stored = Vec<uint32_t, 4>;
  int64_t rows;
  int cols, col, gap;

  __device__ OwnVec(NormShape shape, int team)
      : rows(shape.rows),
        cols(int(shape.cols)),
        col((threadIdx.x & (team - 1)) * (wide ? N : 1)),
        gap(wide ? 1 : team) {}
  __device__ bool is_in(int64_t row, int i = 0) const { return row < rows && col + i * gap < cols; }
  __device__ T* in(Buffer buffer, int64_t row) const { return buffer.as<T>() + row * cols + col; }

  __device__ Stored fetch(Buffer buffer, int64_t row) const {
    if (!buffer || !is_in(row)) return {};
    if (wide) return *reinterpret_cast<const Stored*>(in(buffer, row));
    Vec<T, N> items{};
    for (int i = 0; i < N; ++i) {
      if (is_in(row, i)) items[i] = in(buffer, row)[i * gap];
    }
    return same_bits<Stored>(items);
  }
  __device__ void store(Buffer buffer, int64_t row, const Vec<float, N>& values) const {
    if (wide && is_in(row)) store_aligned(in(buffer, row), values);
    for (int i = 0; !wide && i < N; ++i) {
      if (is_in(row, i)) in(buffer, row)[i * gap] = convert<T>(values[i]);
    }
  }
  // The compiler sees through the pointer, so this "load" only converts registers.
  __device__ static Vec<float, N> unpack(Stored stored) { return load_aligned<N>(reinterpret_cast<const T*>(&stored)); }
};

// A team goes through many rows, and the next is in flight while it adds up the last.
template <typename T, bool wide, int N = vec_size<T>>
__global__ void forward_in_registers(NormForwardJob job, int team) {
  const OwnVec<T, wide> own(job.shape, team);
  const int teams = blockDim.x / team, step = gridDim.x * teams;
  wait_for_previous_kernel();
  int64_t row = team_number(team);
  auto next = own.fetch(job.x, row);
  const auto gain = own.fetch(job.gain, 0);
  for (int64_t first = blockIdx.x * teams; first < job.shape.rows; first += step, row += step) {
    const auto stored = next;
    next = own.fetch(job.x, row + step);
    auto x = own.unpack(stored);
    float squares = 0;
    for (int i = 0; i < N; ++i) squares += x[i] * x[i];
    const RowNorm<float> norm{0, inverse_rms_of(team_sum(squares, team), job.shape.cols, float(job.shape.eps))};
    for (int i = 0; i < N; ++i) x[i] = norm.normed(x[i]) * own.unpack(gain)[i];
    own.store(job.y, row, x);
  }
}

// mean(g u) = r mean(g x), so both of a row's sums can be taken at once.
struct RowSums {
  float squares = 0, along = 0;
  __device__ RowSums operator+(RowSums other) const { return {squares + other.squares, along + other.along}; }
};

template <typename T, bool wide, int N = vec_size<T>>
__global__ void __launch_bounds__(largest_block)
    backward_in_registers(NormBackwardJob job, int team, float* block_sums) {
  const OwnVec<T, wide> own(job.shape, team);
  const int cols = static_cast<int>(job.shape.cols), teams = blockDim.x / team, step = gridDim.x * teams;
  wait_for_previous_kernel();
  int64_t row = team_number(team);
  const auto gain = own.unpack(own.fetch(job.gain, 0));
  auto next_x = own.fetch(job.x, row), next_dy = own.fetch(job.dy, row);
  Vec<float, N> dgain{};
  for (int64_t first = blockIdx.x * teams; first < job.shape.rows; first += step, row += step) {
    const auto x = own.unpack(next_x), dy = own.unpack(next_dy);
    const auto addend = own.fetch(job.addend, row);
    next_x = own.fetch(job.x, row + step);  // these are in flight while the team adds up
    next_dy = own.fetch(job.dy, row + step);
    RowSums sums;
    for (int i = 0; i < N; ++i) sums = sums + RowSums{x[i] * x[i], dy[i] * gain[i] * x[i]};
    sums = team_sum(sums, team);
    if (!own.is_in(row)) continue;  // only now: every thread had to take part in the sum
    const RowNorm<float> norm{0, inverse_rms_of(sums.squares, cols, float(job.shape.eps))};
    const float along = norm.normed(sums.along) / float(cols);  // with a mean of 0, normed() multiplies by r
    auto dx = own.unpack(addend);
    for (int i = 0; i < N; ++i) {
      dx[i] += norm.gradient(norm.normed(x[i]), dy[i] * gain[i], along, 0);
      dgain[i] += dy[i] * norm.normed(x[i]);
    }
    own.store(job.dx, row, dx);
  }
  // Each team leaves its row of dgain in shared memory, and the block adds those rows up.
  float* team_sums = shared_memory<float>();  // [teams, team * N]
  for (int i = 0; i < N; ++i) team_sums[threadIdx.x / team * team * N + own.col + i * own.gap] = dgain[i];
  __syncthreads();
  for (int col = threadIdx.x; col < cols; col += blockDim.x) {
    float sum = 0;
    for (int t = 0; t < teams; ++t) sum += team_sums[t * team * N + col];
    block_sums[blockIdx.x * cols + col] = sum;
  }
}

// There are so few rows of sums that one kernel does what day 5 would in two. A block takes 32 columns, and each of its
// warps every 32nd row.
__global__ void add_block_sums(const float* block_sums, int blocks, int cols, float* dgain) {
  __shared__ float of_warp[32][33];  // with day 5a's spare column
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, left = blockIdx.x * 32;
  wait_for_previous_kernel();
  float sum = 0;
#pragma unroll 4
  for (int row = warp; left + lane < cols && row < blocks; row += 32) sum += block_sums[row * cols + left + lane];
  of_warp[warp][lane] = sum;
  __syncthreads();
  sum = warp_sum(of_warp[lane][warp]);
  if (left + warp < cols && lane == 0) dgain[left + warp] = sum;
}

// The threads that a row needs, or 0 if this version does not suit it.
int team_in_registers(NormShape shape, DType type) {
  const int64_t vecs = divide_up(shape.cols * size_of(type), 16);
  return !shape.centered && vecs <= largest_block ? team_for(vecs, largest_block) : 0;
}

bool are_wide(NormShape shape, std::initializer_list<Buffer> buffers) {
  bool wide = shape.cols * size_of(buffers.begin()->type) % 16 == 0;
  for (const Buffer buffer : buffers) wide = wide && is_aligned(buffer.data, 16);
  return wide;
}

bool launch_forward_in_registers(const NormForwardJob& job) {
  const int team = team_in_registers(job.shape, job.x.type), threads = max(team, block_size);
  if (team == 0) return false;
  const bool wide = are_wide(job.shape, {job.x, job.gain, job.y});
  const int64_t at_once = 2048 / threads * card().multiprocessors;  // an SM holds up to 2048 threads
  const int64_t blocks = min(divide_up(job.shape.rows * team, threads), at_once);
  return with_common_type(job.x.type, [&]<typename T>(T) {
    launch(wide ? forward_in_registers<T, true> : forward_in_registers<T, false>, dim3(blocks),
           Block(threads).overlapping(), job, team);
  });
}

// Returns how many rows of sums it has left, at most one for each SM; or 0 if this version does not suit the job.
int leave_block_sums(const NormBackwardJob& job, float* block_sums) {
  const int team = team_in_registers(job.shape, job.x.type);
  if (team == 0) return 0;
  const bool wide = are_wide(job.shape, {job.x, job.dy, job.gain, job.addend, job.dx});
  const auto blocks =
      static_cast<int>(min(divide_up(job.shape.rows * team, largest_block), int64_t{card().multiprocessors}));
  const bool suits = with_common_type(job.x.type, [&]<typename T>(T) {
    const Block block(largest_block, largest_block * vec_size<T> * sizeof(float));
    launch(wide ? backward_in_registers<T, true> : backward_in_registers<T, false>, dim3(blocks), block.overlapping(),
           job, team, block_sums);
  });
  return suits ? blocks : 0;
}

bool launch_backward_in_registers(const NormBackwardJob& job) {
  if (team_in_registers(job.shape, job.x.type) == 0) return false;  // before it takes room for such long rows
  auto* block_sums = workspace<float>(card().multiprocessors * job.shape.cols);
  const int blocks = leave_block_sums(job, block_sums), cols = static_cast<int>(job.shape.cols);
  if (blocks == 0) return false;
  launch(add_block_sums, dim3(divide_up(cols, 32)), Block(32 * 32).overlapping(), block_sums, blocks, cols,
         job.dgain.as<float>());
  return true;
}

// A residual block leaves that second kernel out, and day 15d adds up the rows of all the blocks' norms at once. It
// also has dx written over dy. That is safe because a thread writes only elements that it alone reads, and has read.
bool launch_partials(const NormPartialsJob& job) {
  *job.count = leave_block_sums(job.norm, job.norm.dgain.as<float>());
  return true;
}

const Day day(
    8, "RMSNorm and LayerNorm",
    {{"plain", "RMSNorm on floats, a warp for each row", {launch_plain_forward, launch_plain_backward}},
     {"thread", "both norms in any type, a thread for each row", {launch_forward_by_thread, launch_backward_by_thread}},
     {"team", "a team for each row, vectorized loads, one pass over memory", {launch_forward, launch_backward}},
     {"registers",
      "a vector for each thread, read once",
      {launch_forward_in_registers, launch_backward_in_registers, launch_partials}}});

}  // namespace
}  // namespace dl::gpu

// Further reading: Zhang and Sennrich, "Root Mean Square Layer Normalization", 2019.
//
// Puzzle: 08_rms_norm.
