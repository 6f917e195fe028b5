// Day 20e.2: the head's loss, and its kernel. Read head_rows.cuh first.
#include "fused/stack_jobs.hpp"
#include "other_ops.cuh"

#ifdef WITH_HOPPER
#include "head_rows.cuh"
#include "inner_loss.cuh"
#endif

namespace dl::gpu {

#ifdef WITH_HOPPER

namespace {

// Between the two products, a team's threads share out its 16 rows afresh. Each row gets `lanes` of them, as on day 6b.
template <typename T>
struct HeadLogits {
  const HeadJob& job;
  HeadBuffers& buffers;
  int first, team;  // `first` is the block's first row
  int lanes = 2 * team, own_row = per_team(threadIdx.x, lanes), row = first + own_row;

  // Calls body(class) for this thread's part of its row.
  template <typename Body>
  __device__ __forceinline__ void each(int classes, Body body) const {
#pragma unroll 1
    for (int col = threadIdx.x & (lanes - 1); col < classes; col += lanes) body(col);
  }
  __device__ int classes() const { return row < job.x.rows ? job.weight.rows : 0; }
  __device__ float& part(int member, int col) const {
    return buffers.of_warp[own_row / 16 * team + member][own_row % 16][col];
  }
  __device__ float logit(int col) const { return part(0, col) + buffers.bias[col]; }

  __device__ float sum_of_parts(int col) const {
    float sum = 0;
#pragma unroll
    for (int member = 0; member < head_warps; ++member) sum += member < team ? part(member, col) : 0;
    return sum;
  }

  // Leaves y - bias in place of the first warp's part, and returns r. A row past the end gets 0.
  __device__ __forceinline__ float finish_forward() const {
    const float r = row < job.x.rows ? inverse_rms_of(sum_of_parts(widest_head), job.x.cols, job.eps) : 0;
    each(classes(), [&](int col) {
      part(0, col) = r * sum_of_parts(col);
      if (job.y) job.y.row<float>(row)[col] = logit(col);
    });
    return r;
  }

  // The first two of day 6a's three passes.
  __device__ __forceinline__ Measured<float> measure() const {
    Measured<float> measured;
    float total = 0;
    each(classes(), [&](int col) { measured.largest = fmaxf(measured.largest, logit(col)); });
    measured.largest = warp_sum(Maximum<float>{measured.largest}, lanes).value;
    each(classes(), [&](int col) { total += std::exp(logit(col) - measured.largest); });
    measured.set_total(warp_sum(total, lanes));
    return measured;
  }

  // dy comes from the loss if the job has a y, and else from the job.
  __device__ __forceinline__ void start_backward(Marks<float> marks, float r) const {
    const Measured<float> measured = job.y && !job.loss.targets ? measure() : Measured<float>();
    float along = 0;
    each(widest_head, [&](int col) {
      T dy = T(0.0F);
      if (col < classes()) {
        float slope = job.y ? 0 : job.dy.row<float>(row)[col];
        if (job.y) {
          slope = job.loss.targets ? add_point(job.loss, marks, row, col, logit(col))
                                   : marks.add(measured, col, logit(col));
          job.dy.row<float>(row)[col] = slope;
        }
        dy = T(slope);
        job.rounded_dy.row<T>(row)[col] = dy;
        along += float(dy) * part(0, col);
      }
      buffers.dy[own_row][col] = same_bits<uint16_t>(dy);
    });
    const LossSums sums = score_of(job.loss, marks, lanes);
    along = quick_divide(warp_sum(along, lanes), float(job.x.cols));
    if ((threadIdx.x & (lanes - 1)) != 0) return;
    buffers.inverse_rms[own_row] = r, buffers.along[own_row] = along, buffers.scores[own_row] = same_bits<Words>(sums);
  }
};

// As on day 20c, a job with a y goes forward, one with a dy goes back, and one with both has a loss. Backward alone
// makes the logits again, so forward need keep nothing for it.
template <typename T>
__global__ void __launch_bounds__(head_threads, 2)
    head(const __grid_constant__ HeadJob job, int team, GridSum<LossSums> grid) {
  __shared__ HeadBuffers buffers;
  const bool works = threadIdx.x < 32 * head_warps, has_loss = job.y && job.dy;
  const auto weight = Tile<T>::place(0, job.weight.rows + 1, (job.x.cols + 31) / 32 * 32);
  if (works) {  // weights may be read before the wait
    load_tile<WholeBlock, 32>(weight.row_range(0, job.weight.rows), job.weight, 0, 0);
    load_tile<WholeBlock, block_size>(weight.row_range(job.weight.rows, 1), job.gain, 0, 0);
    end_copy_group();
    wait_for_copies<0>();
  }
  const int own = threadIdx.x - 32 * head_warps;
  if (!works && own < widest_head) buffers.bias[own] = own < job.bias.cols ? float(job.bias.row<T>(0)[own]) : 0;
  __syncthreads();
  wait_for_previous_kernel();
  const int block_rows = per_team(16 * head_warps, team);
  LossSums sums;
  for (int first = blockIdx.x * block_rows; first < job.x.rows; first += gridDim.x * block_rows) {
    const HeadRows<T> rows{job, buffers, weight, first + 16 * per_team(threadIdx.x / 32, team), team};
    const HeadLogits<T> logits{job, buffers, first, team};
    const Marks<float> marks = marks_for(job.loss, logits.row);  // asks for the label now
    if (works) rows.multiply();
    __syncthreads();
    const float r = works ? logits.finish_forward() : 0;
    if (works && job.dy) logits.start_backward(marks, r);
    __syncthreads();
    if (works && job.dy && rows.top < job.x.rows) rows.backward();
    for (int i = threadIdx.x % 32; !works && has_loss && i < block_rows; i += 32)
      sums = sums + same_bits<LossSums>(buffers.scores[i]);
  }
  if (!works && has_loss) add_up_loss(job.loss, sums, grid, blockIdx.x, gridDim.x);
}

int64_t weight_bytes(int64_t width, int64_t outputs) { return tile_bytes(int(outputs) + 1, int(round_up(width, 32))); }

}  // namespace

// Two blocks must fit on an SM, each with its HeadBuffers and the kilobyte that CUDA keeps.
bool head_fits(const LayerShape& s) {
  return stack_fits(s) && s.outputs <= widest_head &&
         2 * (weight_bytes(s.inputs, s.outputs) + int(sizeof(HeadBuffers)) + 1024) <= card().shared_bytes;
}

// A team is as large as it takes to fill the card, or to leave each warp 8 strips.
bool launch_head(const HeadJob& job) {
  const int64_t blocks = 2 * card().multiprocessors, tiles = divide_up(job.x.rows, 16),
                strips = divide_up(job.x.cols, 32);
  const int team = team_for(max(min(strips, blocks * head_warps / (2 * tiles) + 1), strips / 8), head_warps);
  const dim3 grid(min(divide_up(tiles * team, head_warps), blocks));
  return with_tensor_type(job.x.type, [&]<typename T>(T) {
    launch(head<T>, grid, Block(head_threads, weight_bytes(job.x.cols, job.weight.rows)).overlapping(), job, team,
           GridSum<LossSums>(grid));
  });
}

#else

bool head_fits(const LayerShape&) { return false; }
bool launch_head(const HeadJob&) { return false; }

#endif

}  // namespace dl::gpu

// Exercise. The loop over the rows has two barriers, and none at its end. Why may a fast warp write the next rows'
// of_warp while a slow one is still in backward()? And why not the next rows' dy?
