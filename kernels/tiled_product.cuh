// Part of day 15: one block's tile of a product, left in shared memory for an epilogue to finish.
#pragma once

#include "block_parts.cuh"
#include "tiling.cuh"

namespace dl::gpu {

// The steps of one block, in the order in which a kernel calls them.
template <typename T, typename Size, K weight_direction>
class TiledProduct {
 public:
  static constexpr int rows = Size::rows, cols = Size::cols;
  static constexpr int row_lanes = block_size / rows;  // for work that gives each row its own threads

  using Run = Pack<float, Size::run>;

  const int top, left;  // where the tile lies in the output

  __device__ TiledProduct(const Tiling& tiling, const Matrix& input, const Matrix& weight)
      : top(blockIdx.x / tiling.col_tiles * rows),
        left(blockIdx.x % tiling.col_tiles * cols),
        tiling_(tiling),
        input_(input),
        weight_(weight) {}

  __device__ __forceinline__ void load_weights() const {
#pragma unroll 1
    for (int c = 0; c < min(tiling_.chunks, 2); ++c) load_weight(c);
  }

  __device__ __forceinline__ void load_inputs() const {
    start_chunks(tiling_.chunks, [&](int c) { load_input(c); });
  }

  // prepare(tile, k) may change each chunk of the input, which starts at k, before it is multiplied.
  template <typename Prepare>
  __device__ __forceinline__ void multiply(Prepare prepare) const {
    const int warp = threadIdx.x / 32, split = warp / (Size::warps_across * Size::warps_down);
    const int warp_top = warp % Size::warps_down * Size::warp_rows;
    const int warp_left = warp / Size::warps_down % Size::warps_across * 32;
    const bool needed = weight_direction == K::down || left + warp_left < weight_.rows;
    Sums<Size::warp_rows, 32> sums;
    const auto load = [&](int c) {
      load_weight(c);
      load_input(c);
    };
    use_chunks(tiling_.chunks, load, [&](int c) {
      prepare(input_tile(c), c * tiling_.chunk);
      if (!needed) return;
      const unsigned steps = chunk_size(c) / 16U, first = steps * split / Size::splits;
      sums.template add_product<K::across, weight_direction>(input_tile(c).row_range(warp_top, Size::warp_rows),
                                                             part_of<weight_direction>(weight_tile(c), warp_left, 32),
                                                             steps * (split + 1) / Size::splits - first, first);
    });
    if (needed) {
      sums.each_pair([&](int row, int col, Pack<float, 2> pair) {
        store_aligned(sums_at(split * rows + warp_top + row, warp_left + col), pair);
      });
    }
    __syncthreads();
  }

  // Calls body(row, col) for each run (Size::run neighbouring results) among the tile's first `width` columns. A row's
  // runs go to neighbouring lanes.
  template <int width = cols, typename Body>
  __device__ __forceinline__ void each_result(Body body) const {
    constexpr int lanes = width / Size::run, step = block_size / lanes;
    const int row = threadIdx.x / lanes, col = threadIdx.x % lanes * Size::run;
    if (step > rows && row >= rows) return;
#pragma unroll 1
    for (int down = 0; down < rows; down += step) body(down + row, col);
  }

  __device__ __forceinline__ Run result(int row, int col) const {
    Run total = run_at(sums_at(row, col));
#pragma unroll
    for (int split = 1; split < Size::splits; ++split) total += run_at(sums_at(split * rows + row, col));
    return total;
  }

  template <typename Element>
  __device__ __forceinline__ static Run run_at(const Element* first) {
    return load_aligned<Size::run>(first);
  }

  __device__ float* sums_at(int row, int col) const { return shared_memory<float>() + row * tile_stride(cols) + col; }

  // Room for what the epilogue reads, so that it can load along with the operands. The *side* is a tile of the output's
  // shape, and the row notes are two floats for each row.
  __device__ Tile<T> side() const { return Tile<T>::place(tiling_.side_offset, rows, cols); }
  __device__ Tile<T> gain(int length) const { return Tile<T>::place(tiling_.gain_offset, 1, length); }
  __device__ Tile<T> bias() const { return Tile<T>::place(tiling_.bias_offset, 1, cols); }
  __device__ Pack<float, 2>* row_notes() const {
    return reinterpret_cast<Pack<float, 2>*>(shared_memory<char>() + tiling_.row_offset);
  }

 private:
  static constexpr int input_lanes = row_lanes > 8 ? row_lanes : 8;

  __device__ int chunk_size(int c) const { return min(tiling_.chunk, tiling_.k - c * tiling_.chunk); }
  __device__ int set(int c) const { return (c & 1) * tiling_.set_bytes; }

  __device__ Tile<T> input_tile(int c) const { return Tile<T>::place(set(c), rows, chunk_size(c)); }
  __device__ Tile<T> weight_tile(int c) const {
    const bool across = weight_direction == K::across;
    return Tile<T>::place(set(c) + tiling_.weight_offset, across ? cols : chunk_size(c), across ? chunk_size(c) : cols);
  }

  __device__ __forceinline__ void load_input(int c) const {
    if (weight_direction == K::down && input_.type == DType::f32) {
      return load_rounded(input_tile(c), Region<float>(input_, top, c * tiling_.chunk));
    }
    load_tile<WholeBlock, input_lanes, (rows < 128)>(input_tile(c), input_, top, c * tiling_.chunk);
  }

  __device__ __forceinline__ void load_weight(int c) const {
    if (weight_direction == K::down)
      return load_tile<WholeBlock, cols / 8>(weight_tile(c), weight_, c * tiling_.chunk, left);
    load_tile<WholeBlock, 16, true>(weight_tile(c), weight_, left, c * tiling_.chunk);
  }

  const Tiling& tiling_;
  const Matrix &input_, &weight_;
};

// kernel_for(T, Size) gives the kernel for a number type and a size of tile.
template <typename Job, typename KernelFor>
bool launch_tiled(const Job& job, DType type, const ProductShape& product, Overlap overlap, KernelFor kernel_for) {
  const Tiling tiling = choose_tiling(product).value();
  return with_tensor_type(type, [&](auto zero) {
    for_each_tile_size([&](auto size) {
      if (size.rows != tiling.rows || size.cols != tiling.cols) return;
      launch(kernel_for(zero, size), tiling.grid, Block(block_size, tiling.shared_bytes).overlapping(overlap), job,
             tiling);
    });
  });
}

}  // namespace dl::gpu
