// Day 18a.2: a kernel around that main loop. It leaves the sums in shared memory, where an *Epilogue* can read them in
// whatever order suits global memory. An Epilogue is a struct with two functions:
//
//   prepare()   runs before the sums are there. It asks L2 for what will be read, and may leave `Notes`.
//   finish()    turns the sums into results.
//
// It also names the operands' type, `Number`; the type in which sums are handed over, `Sum`; and how many products a
// launch takes, `most_products`.
//
// tile_product() makes one tile, and its consumers then do the epilogue themselves. With small tiles an SM holds two
// blocks, so one can multiply while the other finishes, or be a block of the next kernel that is loading its weights.
#pragma once

#include "day18/pipeline.cuh"

namespace dl::gpu {

// Of the next sitting's persistent block: the consumers, the epilogue warps, and last the producer's warp.
HOST_DEVICE constexpr int block_threads_for(int cols) { return cols == wide_cols ? 12 * 32 : 16 * 32; }

// The threads that run an epilogue, and this one's number among them.
struct Workers {
  int own, count;
};

// A tile of sums in shared memory. It belongs at (top, left) of the job's matrix, and `rows` and `cols` end where that
// does.
template <typename Sum>
struct Sums {
  Tile<Sum> tile;
  int top, left;
};

// The start of shared memory. The stages follow it.
template <typename Epilogue>
struct alignas(StageBox) Header {
  RingBarriers ring;
  Barrier sums_full, sums_empty;
  typename Epilogue::Notes notes[2];  // tiles use them in turn, since a slow thread may still be reading the last

  __device__ StageBox* boxes() { return reinterpret_cast<StageBox*>(this + 1); }
};

template <typename Epilogue>
using ProductList = LaunchList<Product<typename Epilogue::Job>, Epilogue::most_products>;

// The largest tile of sums has room for only half the usual padding.
template <typename Sum>
HOST_DEVICE int stride_of_sums(const TileConfig& config) {
  return sizeof(Sum) == 4 && config.cols == wide_cols ? wide_cols + 4 : tile_stride(config.cols);
}

// A weight's gradient may be computed as its transpose, if that fills the tiles better (day 18d), and hand_over() turns
// it back. A transposed tile is padded by 4, not 8, to keep hand_over()'s stores clear of bank conflicts.
template <typename Sum, typename Job>
__device__ Sums<Sum> sums_at(void* memory, const TilePlace<Job>& place, const TileConfig& config) {
  const Product<Job>& p = place.product;
  const int rows = min(config.rows, p.rows - place.top), cols = min(p.cols_of_tile(config), p.cols - place.left);
  if (p.transposed) return {{static_cast<Sum*>(memory), cols, rows, config.rows + 4}, place.left, place.top};
  return {{static_cast<Sum*>(memory), rows, cols, stride_of_sums<Sum>(config)}, place.top, place.left};
}

// From a warp's accumulator to its 16 rows of the tile: rounded for a layer, and in f32 for a weight's gradient.
template <typename T, int cols>
__device__ __forceinline__ void hand_over(const Accumulator<16, cols>& acc, Tile<T> tile, bool) {
  const Tile<T> own = tile.row_range(threadIdx.x / 32 * 16, 16);
#pragma unroll
  for (int square = 0; square < cols / 16; ++square) {
    store_fragment(own.col_range(16 * square, 16), fragment_of<T>(values_of(acc), square));
  }
}

template <int cols>
__device__ __forceinline__ void hand_over(const Accumulator<16, cols>& acc, Tile<float> tile, bool transposed) {
  const int top = threadIdx.x / 32 * 16;
  if (!transposed)
    return acc.each_pair([&](int row, int col, auto two) { store_aligned(tile.at(top + row, col), two); });
  acc.each_pair([&](int row, int col, auto two) {
    for (int i = 0; i < 2; ++i) *tile.at(col + i, top + row) = two[i];
  });
}

// ---- A tile for each block

// Under split-K each block finishes some of the tile's rows, a multiple of 16.
template <typename Sum>
__device__ Sums<Sum> own_rows_of(const Sums<Sum>& sums, int splits) {
  const int each = (max(sums.tile.rows, 1) + 16 * splits - 1) / (16 * splits) * 16, first = blockIdx.x % splits * each;
  return {sums.tile.row_range(first, min(each, sums.tile.rows - first)), sums.top + first, sums.left};
}

// Adds up those rows of all the cluster's tiles, into this block's. in_block() gives a place's twin in another block,
// which plain loads can read. A gated tile's `cols` leave out up, so this goes by the stride, less its padding.
template <typename Sum, int N = vec_size<Sum>>
__device__ void add_splits(Tile<Sum> own, int splits) {
  const int across = own.stride / 64 * 64 / N;
  for (int i = threadIdx.x; i < own.rows * across; i += consumers) {
    Sum* place = own.at(i / across, i % across * N);
    Vec<float, N> total{};
#pragma unroll 4
    for (int block = 0; block < splits; ++block) total += load_aligned<N>(in_block(place, block));
    store_aligned(place, total);
  }
}

// The sums take the place of the stages, once every warpgroup is done with those.
template <int cols, typename Epilogue>
__device__ __forceinline__ void make_sums(Pipeline<Epilogue> pipeline, const TilePlace<typename Epilogue::Job>& place,
                                          Tile<typename Epilogue::Sum> tile) {
  Accumulator<16, cols> acc;
  pipeline.template multiply<typename Epilogue::Number>(place, acc);
  sync_team(1, consumers);
  hand_over(acc, tile, place.product.transposed);
}

// Registers are handed out for a whole kernel, so it takes only two widths of tile: `least_cols`, and 64
// more. A layer's are 64 and 128, of which an SM holds two blocks.
template <typename Epilogue, int least_cols>
__global__ void __launch_bounds__(consumers + 32, least_cols == 64 ? 2 : 1)
    tile_product(const __grid_constant__ ProductList<Epilogue> list, const __grid_constant__ Epilogue epilogue,
                 const __grid_constant__ TileConfig given, unsigned* /*for the next sitting*/) {
  const TileConfig config{given.rows, given.cols, given.stages, 1, given.splits};
  auto& header = aligned_shared_memory<Header<Epilogue>>();
  header.ring.set_up(config);
  const auto place = place_of<Epilogue::depth>(list, config, blockIdx.x / config.splits);
  Pipeline<Epilogue> pipeline(header.ring, header.boxes(), config);
  __syncthreads();

  if (own_warpgroup() == 2) {
    constexpr bool b_is_weight = sizeof(typename Epilogue::Sum) == 2;  // it is in a layer, and not in a gradient
    if (is_elected()) pipeline.produce(place, b_is_weight ? config.stages : 0, [] { wait_for_previous_kernel(); });
    return;
  }

  const auto all = sums_at<typename Epilogue::Sum>(header.boxes(), place, config),
             own = own_rows_of(all, config.splits);
  const Workers workers{int(threadIdx.x), consumers};
  wait_for_previous_kernel();
  epilogue.prepare(place.product.job, own, header.notes[0], workers);
  if (64 * own_warpgroup() >= config.rows) {
    sync_team(1, consumers);  // a tile of 64 rows leaves this warpgroup only the barrier in make_sums()
  } else if (config.cols == least_cols) {
    make_sums<least_cols>(pipeline, place, all.tile);
  } else {
    make_sums<least_cols + 64>(pipeline, place, all.tile);
  }
  if (config.splits > 1) {
    sync_cluster();
    add_splits(own.tile, config.splits);
  }
  sync_team(1, consumers);
  epilogue.finish(place.product.job, own, header.notes[0], workers);
  if (config.splits > 1) sync_cluster();  // the others may still be reading this block's tile
}

// ---- Launching

// A wide tile is never transposed, since a pair of them is square.
template <typename Sum>
size_t bytes_of_sums(const TileConfig& config) {
  const int transposed = config.cols == wide_cols ? 0 : config.cols * (config.rows + 4);
  return std::max(config.rows * stride_of_sums<Sum>(config), transposed) * sizeof(Sum);
}

// A product that has yet to get its tensor maps, since their boxes go by the TileConfig.
template <typename Job>
struct Factors {
  Matrix a, b;
  Product<Job> product;
};

// `kernel` is the one above or the next sitting's persistent one, which gets a block for each of `most_blocks` SMs.
template <typename Epilogue, typename Kernel>
void launch_products(Kernel kernel, const std::vector<Factors<typename Epilogue::Job>>& given, const Epilogue& epilogue,
                     const TileConfig& config, int most_blocks = card().multiprocessors) {
  std::vector<Product<typename Epilogue::Job>> products;
  for (auto [a, b, product] : given) {
    product.a = map_of<StageBox>(a, Epilogue::a_direction == K::down ? Epilogue::depth : config.rows);
    product.b =
        map_of<StageBox>(b, Epilogue::b_direction == K::down ? Epilogue::depth : config.cols / product.b_parts(config));
    product.down = int(divide_up(product.rows, config.pair * config.rows));
    product.across = int(divide_up(product.cols, product.cols_of_tile(config)));
    products.push_back(product);
  }
  const size_t stages = config.stages * Pipeline<Epilogue>::boxes_for(config.rows + config.cols) * sizeof(StageBox);
  const size_t sums = bytes_of_sums<typename Epilogue::Sum>(config);
  const size_t bytes = sizeof(Header<Epilogue>) + (config.persistent ? stages + sums : std::max(stages, sums));
  // The widest tile in f32 leaves no room for aligning, and needs none: shared memory starts on a kilobyte as it is.
  const Block block(config.persistent ? block_threads_for(config.cols) : consumers + 32,
                    std::min<size_t>(alignof(StageBox) + bytes, 227 << 10));
  // For the next sitting's Pacer. The first of the tickets is for the next kernel, which may start early.
  unsigned* counter = driver(this_device).tickets + 1;
  const int cluster = config.pair * config.splits;
  const auto tiles_of = [](const auto& p) { return p.down * p.across; };
  for (const auto& list : ProductList<Epilogue>::of(products.data(), int(products.size()), tiles_of)) {
    const int clusters = std::min<int>(list.grid().x, config.persistent ? std::max(1, most_blocks / cluster) : INT_MAX);
    launch(kernel, dim3(clusters * cluster), block.overlapping().in_clusters_of(cluster), list, epilogue, config,
           counter);
  }
}

}  // namespace dl::gpu

// Exercise. tile_product() has two calls of sync_cluster() for split-K. For each, name the write and the read, or the
// read and the exit, that it keeps apart.
