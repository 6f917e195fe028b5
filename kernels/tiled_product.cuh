// Part of day 15: one block's tile of a product, left in shared memory for an epilogue to finish.
#pragma once

#include <optional>

#include "block_parts.cuh"

namespace dl::gpu {

// What a kernel asks of a tiling.
struct ProductShape {
  int64_t rows, cols, k;
  K weight_direction;
  bool paired;   // a tile has the same columns of the gate and of up, side by side; `cols` counts the gate's
  bool whole_k;  // a norm needs all of a row at once
  int sides;     // how many more tiles of the output's shape the epilogue reads
};

// How a product is cut up. A warp always makes 32 columns, and 16 or 32 rows. If the tile is too small to give each of
// the 8 warps a part, they split k instead, and the epilogue adds up their sums.
struct Tiling {
  int rows, cols;  // of a block's tile
  int out_cols;    // half of cols, if paired
  int warp_rows, splits;
  int k, chunk, chunks;
  int col_tiles;
  dim3 grid;
  // Places in shared memory. The sums reuse that of the operands.
  int weight_offset, set_bytes, side_offset, gain_offset, bias_offset, row_offset, shared_bytes;

  Tiling(const ProductShape& shape, int rows, int cols, int chunk)
      : rows(rows),
        cols(cols),
        out_cols(shape.paired ? cols / 2 : cols),
        warp_rows(rows * cols >= 8 * 32 * 32 || (rows >= 32 && shape.k >= 256) ? 32 : 16),
        splits(8 * warp_rows * 32 / (rows * cols)),
        k(static_cast<int>(round_up(shape.k, 16))),
        chunk(min(chunk, k)),
        chunks(static_cast<int>(divide_up(k, this->chunk))),
        col_tiles(static_cast<int>(divide_up(shape.cols, out_cols))),
        grid(divide_up(shape.rows, rows) * col_tiles) {
    weight_offset = tile_bytes(rows, this->chunk);
    set_bytes = weight_offset +
                (shape.weight_direction == K::across ? tile_bytes(cols, this->chunk) : tile_bytes(this->chunk, cols));
    side_offset = max(min(chunks, 2) * set_bytes, splits * rows * tile_stride(cols) * 4);
    gain_offset = side_offset + shape.sides * tile_bytes(rows, cols);
    bias_offset = gain_offset + tile_bytes(1, shape.whole_k ? max(k, cols) : cols);
    row_offset = bias_offset + tile_bytes(1, cols);
    shared_bytes = row_offset + rows * 8;
  }

  // A rough count of clock ticks. Small tiles spread over more multiprocessors; large ones load less in all.
  double cost() const {
    const double loading = (rows + 0.6 * cols) * k / 20.0,
                 fragments = (1.0 / 32 + 1.0 / warp_rows) * rows * cols * k / 64;
    const double per_block = loading + fragments + rows * cols / 8.0 + 300 * chunks;
    const auto turns = static_cast<double>(divide_up(grid.x, card().multiprocessors));
    const bool two_fit = 2 * (shared_bytes + 1024) <= card().shared_bytes;
    return turns * per_block + (two_fit ? std::ceil(turns / 2) : turns + 0.5) * 2000;
  }
};

// The cheapest tiling that fits the card, if any does.
inline std::optional<Tiling> choose_tiling(const ProductShape& shape) {
  std::optional<Tiling> best;
  if (shape.k > 1 << 20) return best;
  for (int rows = tile_grain_rows; rows <= 256; rows *= 2) {
    for (int cols = tile_grain_cols; cols <= 256 && rows * cols <= 8 * 32 * 32; cols *= 2) {
      for (int chunk = 4096; chunk >= 32; chunk /= 2) {
        const Tiling tiling(shape, rows, cols, chunk);
        if (tiling.splits == 0 || tiling.shared_bytes > card().shared_bytes) continue;
        if (shape.whole_k && tiling.chunks > 1) break;
        if (!best || tiling.cost() < best->cost()) best = tiling;
        if (tiling.chunks > 1 && 2 * (tiling.shared_bytes + 1024) <= card().shared_bytes) break;
      }
    }
  }
  return best;
}

// The steps of one block, in the order in which a kernel calls them.
template <typename T, int warp_rows, K weight_direction>
class TiledProduct {
 public:
  const int64_t top, left;  // where the tile lies in the output

  // With `up_from`, the tile's second half comes from that row of the weight on.
  __device__ TiledProduct(const Tiling& tiling, const Matrix& input, const Matrix& weight, int64_t up_from = 0)
      : top(int64_t{blockIdx.x / tiling.col_tiles} * tiling.rows),
        left(int64_t{blockIdx.x % tiling.col_tiles} * tiling.out_cols),
        tiling_(tiling),
        input_(input),
        weight_(weight),
        up_from_(up_from) {}

  __device__ __forceinline__ void load_weights() const {
#pragma unroll 1
    for (int c = 0; c < min(tiling_.chunks, 2); ++c) load_weight(c);
  }

  __device__ __forceinline__ void load_inputs() const {
    start_chunks(tiling_.chunks, [&](int c) { load_input(c); });
  }

  // prepare(tile) may change the input's tile before it is multiplied.
  template <typename Prepare>
  __device__ __forceinline__ void multiply(Prepare prepare) const {
    const int warp = threadIdx.x / 32, across = tiling_.cols / 32, down = tiling_.rows / warp_rows;
    const int warp_left = warp % across * 32, warp_top = warp / across % down * warp_rows, split = warp / across / down;
    Sums<warp_rows, 32> sums;
    const auto load = [&](int c) {
      load_weight(c);
      load_input(c);
    };
    use_chunks(tiling_.chunks, load, [&](int c) {
      prepare(input_tile(c));
      const int steps = chunk_size(c) / 16;
      sums.template add_product<K::across, weight_direction>(
          input_tile(c).row_range(warp_top, warp_rows), part_of<weight_direction>(weight_tile(c), warp_left, 32),
          steps * split / tiling_.splits * 16, steps * (split + 1) / tiling_.splits * 16);
    });
    sums.each_pair([&](int row, int col, Pack<float, 2> pair) {
      store_aligned(sums_at(split * tiling_.rows + warp_top + row, warp_left + col), pair);
    });
    __syncthreads();
  }

  // Calls body(row, col) for each run of four columns of the tile. A row's runs go to neighbouring lanes.
  template <typename Body>
  __device__ __forceinline__ void each_run(Body body) const {
    const int runs = tiling_.out_cols / 4, col = threadIdx.x % runs * 4;
    for (int row = threadIdx.x / runs; row < tiling_.rows; row += block_size / runs) body(row, col);
  }

  __device__ __forceinline__ Pack<float, 4> result(int row, int col) const {
    Pack<float, 4> total = load_aligned<4>(sums_at(row, col));
    for (int split = 1; split < tiling_.splits; ++split) {
      const Pack<float, 4> part = load_aligned<4>(sums_at(split * tiling_.rows + row, col));
      for (int i = 0; i < 4; ++i) total[i] += part[i];
    }
    return total;
  }

  __device__ float* sums_at(int row, int col) const {
    return shared_memory<float>() + row * tile_stride(tiling_.cols) + col;
  }

  // Room for what the epilogue reads, so that it can load along with the operands.
  __device__ Tile<T> side(int which) const {
    return Tile<T>::place(tiling_.side_offset + which * tile_bytes(tiling_.rows, tiling_.cols), tiling_.rows,
                          tiling_.cols);
  }
  __device__ Tile<T> gain(int cols) const { return Tile<T>::place(tiling_.gain_offset, 1, cols); }
  __device__ Tile<T> bias() const { return Tile<T>::place(tiling_.bias_offset, 1, tiling_.cols); }
  __device__ Pack<float, 2>* row_notes() const {
    return reinterpret_cast<Pack<float, 2>*>(shared_memory<char>() + tiling_.row_offset);
  }

 private:
  __device__ int chunk_size(int c) const { return min(tiling_.chunk, tiling_.k - c * tiling_.chunk); }

  __device__ Tile<T> input_tile(int c) const {
    return Tile<T>::place(c % 2 * tiling_.set_bytes, tiling_.rows, chunk_size(c));
  }
  __device__ Tile<T> weight_tile(int c) const {
    const int offset = c % 2 * tiling_.set_bytes + tiling_.weight_offset;
    if (weight_direction == K::across) return Tile<T>::place(offset, tiling_.cols, chunk_size(c));
    return Tile<T>::place(offset, chunk_size(c), tiling_.cols);
  }

  __device__ __forceinline__ void load_input(int c) const { load_tile(input_tile(c), input_, top, c * tiling_.chunk); }

  __device__ __forceinline__ void load_weight(int c) const {
    if constexpr (weight_direction == K::down) {
      load_tile(weight_tile(c), weight_, c * tiling_.chunk, left);
    } else {
#pragma unroll 1
      for (int half = 0; half < (up_from_ > 0 ? 2 : 1); ++half) {
        load_tile(weight_tile(c).row_range(half * tiling_.out_cols, tiling_.out_cols), weight_, half * up_from_ + left,
                  c * tiling_.chunk);
      }
    }
  }

  const Tiling& tiling_;
  const Matrix &input_, &weight_;
  int64_t up_from_;
};

// day15_weight_gradients.cu
bool start_weight_gradients(const WeightGradientsJob& job, Overlap overlap);

}  // namespace dl::gpu
