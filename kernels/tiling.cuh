// Part of day 15: how a Linear's product is cut into tiles.
#pragma once

#include <optional>

#include "tile_products.cuh"

namespace dl::gpu {

// A block's tile. A warp always makes 32 columns, and 16 or 32 rows. If the tile is too small to give each of the 8
// warps a part, they split k instead, and the epilogue adds up their sums.
template <int tile_rows, int tile_cols>
struct TileSize {
  static constexpr int rows = tile_rows, cols = tile_cols;
  static constexpr int run = rows >= 64 ? 8 : 4;  // how many neighbouring results a thread of the epilogue takes
  static constexpr int warp_rows = rows >= 64 ? 32 : 16;
  static constexpr int warps_across = cols / 32, warps_down = rows / warp_rows,
                       splits = 8 / (warps_across * warps_down);
};

// From 16 x 32 on, each is twice the one before. They are constants so that the compiler can work out most addresses.
template <typename Body>
void for_each_tile_size(Body body) {
  body(TileSize<16, 32>{});
  body(TileSize<16, 64>{});
  body(TileSize<32, 64>{});
  body(TileSize<64, 64>{});
  body(TileSize<128, 64>{});
}

// What a kernel asks of a tiling.
struct ProductShape {
  int rows, cols, k;
  K weight_direction;
  bool normed;  // going forward, a norm reads a gain as long as k; going back, a tile of x
};

// A size of tile and of chunk, and all that follows from them.
struct Tiling {
  int rows, cols;
  int k, chunk, chunks;
  int col_tiles;
  dim3 grid;
  // Places in shared memory. The sums reuse that of the operands.
  int weight_offset, set_bytes, side_offset, gain_offset, bias_offset, row_offset, shared_bytes;
  double cost;

  template <typename Size>
  Tiling(const ProductShape& product, Size, int most_k)
      : rows(Size::rows),
        cols(Size::cols),
        k(static_cast<int>(round_up(product.k, 16))),
        chunk(min(most_k, k)),
        chunks(static_cast<int>(divide_up(k, chunk))),
        col_tiles(static_cast<int>(divide_up(product.cols, cols))),
        grid(divide_up(product.rows, rows) * col_tiles) {
    weight_offset = tile_bytes(rows, chunk);
    set_bytes =
        weight_offset + (product.weight_direction == K::across ? tile_bytes(cols, chunk) : tile_bytes(chunk, cols));
    side_offset = max(min(chunks, 2) * set_bytes, Size::splits * rows * tile_stride(cols) * 4);
    const bool forward = product.weight_direction == K::across;
    gain_offset = side_offset + (product.normed && !forward ? tile_bytes(rows, cols) : 0);
    bias_offset = gain_offset + tile_bytes(1, product.normed && forward ? k : cols);
    row_offset = bias_offset + tile_bytes(1, cols);
    shared_bytes = row_offset + rows * 8;
    cost = clock_ticks(Size::warp_rows);
  }

  // Whether two blocks fit a multiprocessor, each with the kilobyte that CUDA keeps for itself.
  bool two_fit() const { return 2 * (shared_bytes + 1024) <= card().shared_bytes; }

  // A rough count. Small tiles spread over more multiprocessors, large ones load less in all, and each chunk and each
  // turn of blocks waits for memory once more.
  double clock_ticks(int warp_rows) const {
    const double loading = (rows + 0.6 * cols) * k / 20.0,
                 fragments = (1.0 / 32 + 1.0 / warp_rows) * rows * cols * k / 64;
    const double per_block = 300 + loading + fragments + rows * cols / 8.0 + 500 * (chunks - 1);
    const auto turns = static_cast<double>(divide_up(grid.x, card().multiprocessors));
    return turns * per_block + (two_fit() ? std::ceil(turns / 2) : turns + 0.25) * 1500;
  }
};

// The cheapest tiling that fits the card, if any does.
inline std::optional<Tiling> choose_tiling(const ProductShape& product) {
  std::optional<Tiling> best;
  for_each_tile_size([&](auto size) {
    for (int most_k = 4096; most_k >= 32; most_k /= 2) {
      const Tiling tiling(product, size, most_k);
      if (tiling.shared_bytes <= card().shared_bytes && (!best || tiling.cost < best->cost)) best = tiling;
    }
  });
  return best;
}

}  // namespace dl::gpu
