// Day 6: softmax and cross-entropy.
//
// A classifier gives each class a score, its *logit*. Softmax turns a row of logits into probabilities, and
// cross-entropy is the loss that says how little of that went to the right class, the *label*.
//
// Formula. p_i = exp(x_i) / sum_j exp(x_j). exp(89) is already too large for a float, but taking the same m off every
// x_i changes no p_i, so take off the largest: log p_i = (x_i - m) - log sum_j exp(x_j - m).
//
// Differentiating that gives d log p_i / dx_k = [i = k] - p_k, where [i = k] is 1 or 0. The rest follows from it:
//
//   log-softmax     dx_k = dy_k - p_k sum_i dy_i
//   softmax         dx_k = p_k (dy_k - sum_i dy_i p_i)                      since dp_i = p_i d log p_i
//   cross-entropy   loss = -sum_i t_i log p_i,  dx_k = p_k - t_k            where t is 1 at the label, and sums to 1
//
// The last is so cheap that forward writes it straight away, as the job's `slope`, divided by the number of rows since
// the loss is their mean. *Smoothing* spreads a little of t over all the classes (Wanted, in math/loss.hpp).
//
// Cost. One read and one write. A row is passed over three times, but after the first it comes from the *cache*, a copy
// of recently used memory that each multiprocessor keeps (L1), backed by a larger one for the whole card (L2).
#include "reduce.cuh"

namespace dl::gpu {
namespace {

// ---- Version 1: a thread for each row. Neighbouring threads read a whole row apart, so nothing is coalesced.

__global__ void softmax_by_thread(const float* logits, float* out, int64_t rows, int64_t cols) {
  const int64_t row = thread_number();
  if (row >= rows) return;
  const float* x = logits + row * cols;
  float largest = -INFINITY, total = 0;
  for (int64_t i = 0; i < cols; ++i) largest = fmaxf(largest, x[i]);
  for (int64_t i = 0; i < cols; ++i) total += expf(x[i] - largest);
  for (int64_t i = 0; i < cols; ++i) out[row * cols + i] = expf(x[i] - largest) / total;
}

bool launch_by_thread(const SoftmaxJob& job) {
  if (job.log || job.dy || job.x.type != DType::f32) return false;
  launch(softmax_by_thread, blocks_for(job.rows), block_size, job.x.as<float>(), job.out.as<float>(), job.rows,
         job.cols);
  return true;
}

// ---- Version 2: a team for each row, as large as the row deserves. Each loop becomes a share of it and a team_sum().

// With the larger of two as its `+`, team_sum() finds a maximum.
template <typename C>
struct Maximum {
  C value;
  __device__ Maximum operator+(Maximum other) const { return {std::fmax(value, other.value)}; }
};

constexpr int held = 5;  // logits that a thread keeps in registers

// One thread's share of a row, which is every team-th column. The whole team makes it together, and measures the row.
template <typename T>
struct TeamRow {
  using C = Compute<T>;
  const T* x;
  int cols;  // 0 for a team past the last row, which still has to take part
  int team;
  C largest = -INFINITY, log_total = 0, per_total = 0;

  C first[held];  // of this thread's logits; for a short row, all

  __device__ TeamRow(const T* x, int cols, int team) : x(x), cols(cols), team(team) {
#pragma unroll
    for (int turn = 0; turn < held; ++turn) first[turn] = column(turn) < cols ? C(x[column(turn)]) : C(0);
    each([&](int, C logit) { largest = std::fmax(largest, logit); });  // this passes over a NaN, but the total will not
    largest = team_sum(Maximum<C>{largest}, team).value;
    const C total = sum([&](int, C logit) { return std::exp(logit - largest); });
    log_total = std::log(total);
    per_total = quick_divide(C(1), total);
  }

  __device__ int column(int turn) const { return (threadIdx.x & (team - 1)) + turn * team; }

  // Calls body(column, logit) for this thread's share.
  template <typename Body>
  __device__ __forceinline__ void each(Body body) const {
#pragma unroll
    for (int turn = 0; turn < held; ++turn) {
      if (column(turn) < cols) body(column(turn), first[turn]);
    }
#pragma unroll 1
    for (int i = column(held); i < cols; i += team) body(i, C(x[i]));
  }
  template <typename Term>
  __device__ __forceinline__ C sum(Term term) const {
    C share = 0;
    each([&](int i, C logit) { share += term(i, logit); });
    return team_sum(share, team);
  }

  __device__ C probability(C logit) const { return std::exp(logit - largest) * per_total; }
  __device__ C log_probability(C logit) const { return logit - largest - log_total; }
};

template <typename T>
__global__ void softmax(SoftmaxJob job, int team) {
  using C = Compute<T>;
  const int64_t number = team_number(team), at = number * job.cols;
  const TeamRow<T> row(job.x.as<T>() + at, number < job.rows ? job.cols : 0, team);
  T* out = job.out.as<T>() + at;
  if (!job.dy) return row.each([&](int i, C x) { out[i] = T(job.log ? row.log_probability(x) : row.probability(x)); });
  const T* dy = job.dy.as<T>() + at;
  const C pull = row.sum([&](int i, C x) { return C(dy[i]) * (job.log ? 1 : row.probability(x)); });
  row.each([&](int i, C x) {
    const C p = row.probability(x);
    out[i] = T(job.log ? C(dy[i]) - p * pull : p * (C(dy[i]) - pull));
  });
}

// Adds this thread's share of one row to `sums`. The row counts as correct if its label is its first largest logit.
// fade() is a product in which -inf * 0 is 0.
template <typename T>
__device__ void add_row(const CrossEntropyJob& job, int64_t number, int team, LossSums& sums) {
  using C = Compute<T>;
  const bool exists = number < job.rows;
  const int label = exists ? job.labels[number] : 0, classes = static_cast<int>(job.classes);
  const TeamRow<T> row(job.logits.as<T>() + number * classes, exists ? classes : 0, team);
  const C per_row = quick_divide(C(1), C(job.rows));
  const Wanted<C> wanted(C(job.smoothing), classes);
  T* slope = job.slope.as<T>() + number * classes;
  C loss = 0;
  int misses = 0;
  row.each([&](int i, C x) {
    const C t = wanted.of(i == label);
    loss -= fade(row.log_probability(x), t);
    misses += i <= label && (x == row.largest) != (i == label) ? 1 : 0;
    if (job.slope) slope[i] = T((row.probability(x) - t) * per_row);
  });
  misses = team_sum(misses, team);
  sums.loss += loss;
  if (exists && misses == 0 && (threadIdx.x & (team - 1)) == 0) sums.correct += 1;
  if (label < 0 || label >= classes) sums = sums + LossSums{.loss = NAN, .bad_row = number};
}

// The loss is a sum over the whole grid (GridSum, in reduce.cuh). __launch_bounds__ tells the compiler the largest
// block to expect: its threads share one multiprocessor's registers, so each must make do with few enough.
template <typename T>
__global__ void __launch_bounds__(1024) cross_entropy(CrossEntropyJob job, int team, GridSum<LossSums> grid_sum) {
  const int teams = blockDim.x / team, own = threadIdx.x / team;
  wait_for_previous_kernel();
  LossSums sums;
  for (int64_t first = int64_t{blockIdx.x} * teams; first < job.rows; first += int64_t{gridDim.x} * teams) {
    add_row<T>(job, first + own, team, sums);
  }
  if (!grid_sum.add_up(sums)) return;
  note_bad_label(sums, job.labels, job.classes, job.outputs.faults);
  finish_loss<Compute<T>>(sums, job.rows, job.outputs);
}

bool launch_softmax(const SoftmaxJob& job) {
  if (job.cols > 1 << 30) return false;
  const int team = team_for(divide_up(job.cols, held), block_size);
  with_floating_type(job.x.type,
                     [&]<typename T>(T) { launch(softmax<T>, blocks_for(job.rows * team), block_size, job, team); });
  return true;
}

// A small batch is quickest in a single block, which has no other to meet. Pass over overlapping() until day 13.
bool launch_cross_entropy(const CrossEntropyJob& job) {
  const int team = team_for(divide_up(job.classes, held), block_size);
  const int threads = job.rows * team <= 1024 ? max(32, team_for(job.rows * team, 1024)) : block_size;
  const dim3 grid(min(divide_up(job.rows * team, threads), int64_t{4} * card().multiprocessors));
  with_floating_type(job.logits.type, [&]<typename T>(T) {
    launch(cross_entropy<T>, grid, Block(threads).overlapping(), job, team, GridSum<LossSums>(grid));
  });
  return true;
}

const Day day(6, "softmax and cross-entropy",
              {{"thread", "a thread for each row", {launch_by_thread}},
               {"team", "a team for each row, with coalesced reads", {launch_softmax, launch_cross_entropy}}});

// Exercises.
// 1. Version 1 needs only two passes: when a larger x turns up, multiply the total so far by exp(old - new). Try it.
// 2. Give version 1 a warp for each row, with warp_sum() and Maximum.

}  // namespace
}  // namespace dl::gpu
