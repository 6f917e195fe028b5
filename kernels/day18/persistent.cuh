// Day 18a.3: a kernel whose blocks stay, and go through many tiles.
//
// A large tile leaves no room for a second block, and the tensor cores would wait through each epilogue. So this kernel
// has a third kind of warp. The sums are handed over as a stage is, with a `full` and an `empty` of their own:
//
//   memory --> 1 producer --> the stages --> 8 consumers --> a tile of sums --> 7 epilogue warps --> memory
//              starts copies                 start products                     finish the tile before
//
// Each turn of a block's loop makes one tile. The last has no product to hide behind, so there the consumers help.
//
// Cost. In a long run of products the card reaches its power limit, and slows its clock to stay there. From then on
// what saves time is saving energy, and much of that goes on moving operands. The widest tile that wgmma can make,
// 128 x 256, loads a tenth fewer bytes for each multiplication than one of 128 x 192. But that one instruction takes
// nearly 160 registers, and must fit in those that a thread starts with, however many it asks for later. That leaves
// room for just 3 epilogue warps, and they keep up only if k is long.
#pragma once

#include "day18/product_kernels.cuh"

namespace dl::gpu {

// Blocks that share an operand find it in the L2 cache only if they reach it at about the same time, and over many
// turns they drift apart. So now and then their producers meet. No result depends on it, and a block that has not even
// started must not be waited for, so the wait has a limit.
struct Pacer {
  unsigned* arrivals;  // 0 between kernels
  unsigned expected = 0;

  __device__ void meet() {
    expected += gridDim.x;
    atomicAdd(arrivals, 1U);
#pragma unroll 1
    for (int tries = 0; tries < 100 && *static_cast<volatile unsigned*>(arrivals) < expected;) ++tries;
  }

  __device__ void leave() const {
    if (expected > 0) atomicInc(arrivals, expected + gridDim.x - 1);  // the last takes it back to 0
  }
};

// What each kind of warp does with a tile. A turn is one phase of the sums' two barriers.
template <typename Epilogue, int cols>
struct PersistentBlock {
  using Place = TilePlace<typename Epilogue::Job>;
  using TileSums = Sums<typename Epilogue::Sum>;
  static constexpr int workers = block_threads_for(cols) - 32, epilogue_threads = workers - consumers;

  const ProductList<Epilogue>& list;
  const TileConfig config;  // with constants where it can: less code
  Header<Epilogue>& header = aligned_shared_memory<Header<Epilogue>>();
  Pipeline<Epilogue> pipeline{header.ring, header.boxes(), config};

  __device__ PersistentBlock(const ProductList<Epilogue>& list, const TileConfig& given)
      : list(list), config{128, cols, given.stages, given.pair, 1, true} {
    header.ring.set_up(config);
    if (threadIdx.x == 0) header.sums_full.set_up(workers), header.sums_empty.set_up(epilogue_threads);
    config.pair == 1 ? __syncthreads() : sync_cluster();
  }

  __device__ int tiles() const { return list.first_block[list.count]; }
  __device__ int clusters() const { return gridDim.x / config.pair; }

  // Calls body(place, sums, turn, is_last) for each of this block's tiles.
  template <typename Body>
  __device__ __forceinline__ void each_tile(Body body) {
    StageBox* after_stages = header.boxes() + config.stages * pipeline.boxes_for(config.rows + config.cols);
    for (int number = blockIdx.x / config.pair, turn = 0; number < tiles(); number += clusters(), ++turn) {
      const Place place = place_of<Epilogue::depth>(list, config, number);
      body(place, sums_at<typename Epilogue::Sum>(after_stages, place, config), turn, number + clusters() >= tiles());
    }
  }

  __device__ __forceinline__ void produce(Pacer pacer) {
    const int turns_of_all = tiles() / clusters();
    each_tile([&](const Place& place, const TileSums&, int turn, bool) {
      if (turn >= 8 && turn % 4 == 0 && turn < turns_of_all) pacer.meet();
      pipeline.produce(place, 0, [] {});
    });
    pacer.leave();
    pipeline.drain();
  }

  __device__ __forceinline__ void multiply(const Place& place, const TileSums& sums, int turn) {
    Accumulator<16, cols> acc;
    pipeline.template multiply<typename Epilogue::Number>(place, acc);
    header.sums_empty.wait_for_phase(turn - 1);
    hand_over(acc, sums.tile, cols != wide_cols && place.product.transposed);
    header.sums_full.arrive();
  }

  __device__ __forceinline__ void prepare(const Epilogue& epilogue, const Place& place, const TileSums& sums,
                                          int turn) {
    epilogue.prepare(place.product.job, sums, header.notes[turn % 2], {int(threadIdx.x) - consumers, epilogue_threads});
    header.sums_full.arrive();  // so the wait in finish() is also for the other workers' notes
  }

  __device__ __forceinline__ void finish(const Epilogue& epilogue, const Place& place, const TileSums& sums, int turn,
                                         bool consumers_help) {
    const int first = consumers_help ? 0 : consumers;
    header.sums_full.wait_for_phase(turn);
    epilogue.finish(place.product.job, sums, header.notes[turn % 2], {int(threadIdx.x) - first, workers - first});
    if (threadIdx.x >= consumers) header.sums_empty.arrive();
  }
};

template <typename Epilogue, int cols>
__global__ void __launch_bounds__(block_threads_for(cols), 1)
    persistent_product(const __grid_constant__ ProductList<Epilogue> list, const __grid_constant__ Epilogue epilogue,
                       const __grid_constant__ TileConfig given, unsigned* counter) {
  PersistentBlock<Epilogue, cols> block(list, given);
  wait_for_previous_kernel();
  // In fp8 a consumer has a second accumulator, for which the other two warpgroups give up 32 of their 128 registers.
  // Then the two kinds can share no code, and the consumers do not help.
  constexpr bool is_fp8 = std::is_same_v<typename Epilogue::Number, Fp8Pairs>;
  if constexpr (is_fp8) {
    if (own_warpgroup() < 2) {
      grow_to<160>();
      return block.each_tile(
          [&](const auto& place, const auto& sums, int turn, bool) { block.multiply(place, sums, turn); });
    }
    shrink_to<96>();
  }
  if (own_warp() < block.workers / 32) {
    const bool is_consumer = !is_fp8 && own_warpgroup() < 2;
    block.each_tile([&](const auto& place, const auto& sums, int turn, bool is_last) {
      is_consumer ? block.multiply(place, sums, turn) : block.prepare(epilogue, place, sums, turn);
      if (!is_consumer || is_last) block.finish(epilogue, place, sums, turn, is_last && !is_fp8);
    });
  } else if (is_elected()) {
    block.produce({counter});
  }
}

}  // namespace dl::gpu

// Exercise. A pair's wide tiles are 256 x 256 together. If 66 pairs cover a square of the result, how many times is
// each byte of the operands loaded during one turn? How many of those loads must come from memory?
