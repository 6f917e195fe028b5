// Day 18a.1: a product of any size. This is day 18.3's producer and consumers, grown for training.
//
// Cost. cuBLASLt multiplies as fast as we can. But it only multiplies, so day 4's and day 8's kernels must then read
// what it has just written, while the tensor cores stand idle. A product of our own can do their work in its epilogue,
// can start before the kernel ahead of it has ended (day 13), and can take a whole list of products in one launch.
//
// A large tile loads the fewest bytes for each multiplication, and a small one spreads a small product over more SMs.
// So the tile's size is a choice, the TileConfig, and so are two uses of a cluster:
//
//   a pair     Two blocks, one tile above the other, need the same b. Each fetches half of it for both, by a
//              *multicast*. That takes a third off the reads from the L2 cache.
//   split-K    Up to 8 blocks make the same tile, each from its own range of k, as on day 15.
//
// A TileConfig has the tile's `rows` and `cols`, the `stages` of the ring, `pair` (1 or 2 blocks) and `splits`.
//
// This file has the main loop. The next two have the kernels around it.
#pragma once

#include "day18/tile_config.cuh"
#include "hopper_ptx.cuh"
#include "lane_values.cuh"
#include "launch_list.cuh"

namespace dl::gpu {

constexpr int consumers = 256;  // two warpgroups, with 64 rows of the tile each

// ---- The tiles

// One product, c = a b, and the job that its epilogue is for.
template <typename Job>
struct Product {
  Job job;
  int rows, cols, k;
  int up_row = 0;            // if b is a gated layer's weight, where up's rows start
  bool transposed = false;   // for day 18d: whether the job's matrix is c's transpose
  int down = 0, across = 0;  // how many tiles there are each way, where a pair's two count as one
  CUtensorMap a = {}, b = {};

  // A gated tile has some columns of the gate and then the same of up, so it covers half as many units.
  HOST_DEVICE int cols_of_tile(const TileConfig& config) const { return up_row > 0 ? config.cols / 2 : config.cols; }
  // b comes in two copies if it is gated (the gate's rows, and then up's) or if a pair shares it, one for each block.
  HOST_DEVICE int b_parts(const TileConfig& config) const { return up_row > 0 ? 2 : config.pair; }
};

// What one block multiplies: a tile's corner, and a range of k.
template <typename Job>
struct TilePlace {
  const Product<Job>& product;
  int top, left, first_k, end_k;
};

__device__ inline int place_in_pair(const TileConfig& config) { return config.pair == 2 ? blockIdx.x % 2 : 0; }

// A *tile scheduler* says which tile a cluster makes. They go through a band of rows column by column. So those that
// run at one time cover a square of c, and find most of their operands in the L2 cache. With a short k the cache holds
// a taller band of a, and b is read fewer times. A narrow c needs no bands, and goes row by row.
__device__ inline int band_height(int across, int k, int pair) {
  return across <= 8 ? 1 : (k <= 1024 ? 32 : 16) >> (pair - 1);
}

// The columns go from right to left: the next product begins with those on the left, and finds the last to be written
// in the cache. In the list, a product's run counts clusters' tiles where day 11's counted blocks. k is cut into chunks
// of `depth`, one for each stage.
template <int depth, typename Job, int most>
__device__ TilePlace<Job> place_of(const LaunchList<Product<Job>, most>& list, const TileConfig& config, int number) {
  const int item = most == 1 ? 0 : list.owner_of(number), i = number - list.first_block[item];
  const Product<Job>& p = list.items[item];
  const int band = band_height(p.across, p.k, config.pair), band_top = i / (band * p.across) * band;
  const int within = i - band_top * p.across, height = min(band, p.down - band_top), from_right = within / height;
  const int across = p.across - 1 - from_right;
  const int down = (band_top + within - from_right * height) * config.pair + place_in_pair(config);
  const int chunks = (p.k + depth - 1) / depth, split = blockIdx.x % config.splits;
  return {p, down * config.rows, across * p.cols_of_tile(config), chunks * split / config.splits * depth,
          chunks * (split + 1) / config.splits * depth};
}

// ---- The ring

// A stage is a's part of the tile, and then b's. Here a box's height is known only at run time, so shared memory is
// counted in the shortest boxes, of 8 rows.
using StageBox = Box<8, 64>;
constexpr int most_stages = 12;

struct RingBarriers {
  Barrier full[most_stages], empty[most_stages];

  __device__ void set_up(const TileConfig& config) {
    if (int(threadIdx.x) >= config.stages) return;
    full[threadIdx.x].set_up(1);
    empty[threadIdx.x].set_up(config.pair * config.rows / 16);  // each warp of consumers, in both blocks of a pair
  }
};

// How a stage gets one operand. A *position* is a row of a or a column of b. Copy i has those from first + i * step on,
// and lands offset + i * size StageBoxes into the stage.
struct Copies {
  int count, first, step, offset, size;

  // One block's half of them, in a pair.
  __device__ Copies every_other(int from) const {
    return {(count + 1 - from) / 2, first + from * step, 2 * step, offset + from * size, 2 * size};
  }
};

// One thread's place in the ring. An Epilogue, of the next sittings, says which way k runs in each operand, and gives a
// stage's `depth`: 64, or 32 if k runs down both.
template <typename Epilogue>
class Pipeline {
 public:
  static constexpr K a_direction = Epilogue::a_direction, b_direction = Epilogue::b_direction;
  static constexpr int depth = Epilogue::depth;
  using Place = TilePlace<typename Epilogue::Job>;

  HOST_DEVICE static int boxes_for(int positions) { return positions * depth / (8 * 64); }

  __device__ Pipeline(RingBarriers& barriers, StageBox* boxes, const TileConfig& config)
      : barriers_(barriers), boxes_(boxes), config_(config), stage_size_(boxes_for(config.rows + config.cols)) {}

  // ---- The producer. A lone thread is slow, so its copies are as few as can be, and are worked out ahead of the loop.
  //
  // Weights do not depend on the previous kernel. So for the first `early` stages it starts b's copies, and only then
  // calls wait() and starts a's.
  template <typename Wait>
  __device__ __forceinline__ void produce(const Place& place, int early, Wait wait) {
    const auto& p = place.product;
    const Copies of_a = copies_of<a_direction>(place.top, config_.rows, 1, 0);
    Copies of_b = copies_of<b_direction>(place.left, config_.cols, p.b_parts(config_), boxes_for(config_.rows));
    if (p.up_row > 0) of_b.step = p.up_row;
    if (config_.pair == 2) of_b = of_b.every_other(blockIdx.x % 2);
    const auto load_b = [&](int stage, int k) {
      barriers_.full[stage].arrive_and_announce(stage_size_ * sizeof(StageBox));
      config_.pair == 1 ? load<b_direction, 1>(of_b, p.b, stage, k) : load<b_direction, 2>(of_b, p.b, stage, k);
    };
    const int early_end = min(place.end_k, place.first_k + early * depth);
#pragma unroll 1
    for (int k = place.first_k, stage = 0; k < early_end; k += depth) load_b(stage++, k);
    wait();
#pragma unroll 1
    for (int k = place.first_k; k < place.end_k; k += depth, advance()) {
      if (k >= early_end) barriers_.empty[stage_].wait_for_phase(round_ - 1), load_b(stage_, k);
      load<a_direction, 1>(of_a, p.a, stage_, k);
    }
  }

  // A block must not end while the other of its pair has yet to arrive at its barriers.
  __device__ void drain() {
    for (int i = 0; config_.pair > 1 && i < config_.stages; ++i, advance()) {
      barriers_.empty[stage_].wait_for_phase(round_ - 1);
    }
  }

  // ---- The consumers. So that the tensor cores never run dry, each stage's products start before the last one's are
  // waited for. But a small tile's short ring cannot spare that stage. It is freed at once, and other warpgroups must
  // fill the gap.
  template <typename T, int cols>
  __device__ __forceinline__ void multiply(const Place& place, Accumulator<16, cols>& acc) {
    const int warpgroup = own_warpgroup();
    int unfinished = -1;
    collect(acc);
#pragma unroll 1
    for (int k = place.first_k; k < place.end_k; k += depth, advance()) {
      if constexpr (std::is_same_v<T, Fp8Pairs>) {
        add_stage_in_fp8(acc, warpgroup);
      } else if (start_stage<T>(acc, warpgroup, true);
                 (config_.persistent || config_.stages > 4) && k + depth < place.end_k) {
        wait_for_products<1>();
        free_stage(unfinished);
        unfinished = stage_;
        continue;
      }
      wait_for_products();
      free_stage(unfinished);
      free_stage(stage_);
    }
    wait_for_products();
    collect(acc);
  }

 private:
  // If k runs down, a copy is `depth` of k by 64 positions. Else it is all the positions, or with two `parts` half of
  // them, by 64 of k. The tensor map sets a copy's height, so the StageBox that tma_load() is given only marks where it
  // starts.
  template <K direction>
  __device__ static Copies copies_of(int first, int positions, int parts, int offset) {
    if (direction == K::down) return {positions / 64, first, 64, offset, boxes_for(64)};
    return {parts, first, positions >> (parts - 1), offset, boxes_for(positions) >> (parts - 1)};
  }

  template <K direction, int blocks>
  __device__ __forceinline__ void load(const Copies& copies, const CUtensorMap& map, int stage, int k) const {
#pragma unroll
    for (int i = 0; i < (direction == K::down ? 4 : 2) / blocks; ++i) {
      if (i >= copies.count) break;
      const int position = copies.first + i * copies.step;
      tma_load<blocks>(boxes_[stage * stage_size_ + copies.offset + i * copies.size], map,
                       direction == K::down ? k : position, direction == K::down ? position : k, barriers_.full[stage]);
    }
  }

  // In units of 16 bytes, 16 of k move a descriptor 2 along a row, or 128 down 16 whole rows.
  template <typename T, int cols>
  __device__ __forceinline__ void start_stage(Accumulator<16, cols>& acc, int warpgroup, bool adds) const {
    const StageBox* stage = boxes_ + stage_ * stage_size_;
    const Operand a = operand_of(stage + warpgroup * boxes_for(64), boxes_for(64));
    const Operand b = operand_of(stage + boxes_for(config_.rows), boxes_for(64));
    barriers_.full[stage_].wait_for_phase(round_);
    begin_products();
#pragma unroll
    for (int i = 0; i < depth / 16; ++i) {
      start_step<T, a_direction, b_direction>(acc, a.moved_on(i * (a_direction == K::across ? 2 : 128)),
                                              b.moved_on(i * (b_direction == K::across ? 2 : 128)), adds || i > 0);
    }
    end_products();
  }

  // For day 18d. Tensor cores add fp8 products with too few bits for a long sum (day 17b), so each stage starts afresh.
  template <int cols>
  __device__ __forceinline__ void add_stage_in_fp8(Accumulator<16, cols>& acc, int warpgroup) const {
    Accumulator<16, cols> of_stage;
    start_stage<Fp8Pairs>(of_stage, warpgroup, false);
    wait_for_products();
    collect(of_stage);
#pragma unroll
    for (int i = 0; i < cols / 2; ++i) acc.of[0][i / 4][i % 4] += of_stage.of[0][i / 4][i % 4];
  }

  // Both producers of a pair write to a stage, so both must hear that it is free: lane b tells block b.
  __device__ void free_stage(int stage) const {
    const int lane = threadIdx.x % 32;
    if (stage < 0 || lane >= config_.pair) return;
    config_.pair == 1 ? barriers_.empty[stage].arrive() : barriers_.empty[stage].arrive_in(lane);
  }

  __device__ void advance() {
    if (++stage_ == config_.stages) stage_ = 0, ++round_;
  }

  RingBarriers& barriers_;
  StageBox* boxes_;
  const TileConfig config_;
  int stage_size_, stage_ = 0, round_ = 0;
};

}  // namespace dl::gpu

// Exercise. A tile of 128 x 256 multiplies 85 times for each number that it loads. What is the figure for 64 x 64? An
// SM can load 32 numbers and multiply 2048 times in a clock tick: which of the two tiles can keep its tensor cores
// busy?
