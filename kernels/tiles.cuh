// Part of day 14: tiles of 16-bit numbers in shared memory, and their products. Days 15 and 16 are built from these.
#pragma once

#include "ptx.cuh"
#include "wide.cuh"

namespace dl::gpu {

// Calls `body` with a zero of the type if this card's tensor cores take it, and returns whether it did.
template <typename Body>
bool with_tensor_type(DType type, Body body) {
  if (!is_16_bit(type) || (type == DType::bf16 && !card().native_bf16)) return false;
  type == DType::f16 ? body(Half{}) : body(BFloat16{});
  return true;
}

// Rows are a multiple of 16 long, with 8 spare elements: then the same column of 8 rows lies in 8 different groups of
// banks, and a fragment loads in one go.
HOST_DEVICE constexpr int tile_stride(int cols) { return cols + 8; }
HOST_DEVICE constexpr int tile_bytes(int rows, int cols) { return rows * tile_stride(cols) * 2; }

template <typename T>
struct Tile {
  T* data;
  int rows, cols, stride;

  // The tile that starts `offset` bytes into shared memory.
  __device__ static Tile place(int offset, int rows, int cols) {
    return {reinterpret_cast<T*>(shared_memory<char>() + offset), rows, cols, tile_stride(cols)};
  }
  __device__ T* at(int row, int col) const { return data + row * stride + col; }
  __device__ Tile row_range(int first, int count) const { return {at(first, 0), count, cols, stride}; }
  __device__ Tile col_range(int first, int count) const { return {at(0, first), rows, count, stride}; }
};

// The threads that share a piece of work.
struct Team {
  int member, size;
  __device__ static Team block() { return {static_cast<int>(threadIdx.x), static_cast<int>(blockDim.x)}; }
  __device__ static Team warp() { return {static_cast<int>(threadIdx.x % 32), 32}; }
};

// Deals out the packs of 8 of a tile to a team, in row order, with no division for each.
struct PackWalk {
  int row, col, row_step, col_step, cols;
  __device__ PackWalk(int cols, Team team) : cols(cols) {
    const unsigned packs = cols / 8;
    row = team.member / packs;
    col = team.member * 8 - row * cols;
    row_step = team.size / packs;
    col_step = team.size * 8 - row_step * cols;
  }
  __device__ void next() {
    row += row_step;
    col += col_step;
    if (col >= cols) {
      col -= cols;
      ++row;
    }
  }
};

// The part of a matrix that a tile covers.
struct Source {
  const void* data;
  int64_t stride;
  int rows, cols;
  __device__ int count_at(int row, int col) const { return row < rows ? max(0, min(8, cols - col)) : 0; }
};

// Rows that do not start on 16 bytes go through registers: as aligned words, shifted if they start on an odd element.
template <typename T>
__device__ __forceinline__ Pack<uint32_t, 4> fetch_pack(const T* from, int count) {
  const int odd = reinterpret_cast<uintptr_t>(from) / 2 % 2;
  const auto* aligned = reinterpret_cast<const uint32_t*>(from - odd);
  uint32_t words[5];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = count > 0 && 2 * i < count + odd ? aligned[i] : 0;
  Pack<uint32_t, 4> pack;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint32_t kept = count > 2 * i + 1 ? 0xffffffff : count > 2 * i ? 0xffff : 0;
    pack[i] = __funnelshift_r(words[i], words[i + 1], 16 * odd) & kept;
  }
  return pack;
}

// So does f32, to be rounded.
template <typename T>
__device__ __forceinline__ Pack<uint32_t, 4> fetch_pack(const float* from, int count) {
  Pack<uint32_t, 4> pack;
#pragma unroll
  for (int i = 0; i < 8; i += 2) pack[i / 2] = pack_pair<T>(i < count ? from[i] : 0, i + 1 < count ? from[i + 1] : 0);
  return pack;
}

template <typename From, typename T>
NOT_INLINED __device__ void load_through_registers(Tile<T> to, Source from, Team team) {
  constexpr int batch = 4;  // all the loads of a batch are on their way before the first is used
  for (PackWalk walk(to.cols, team); walk.row < to.rows;) {
    Pack<uint32_t, 4> packs[batch];
    PackWalk ahead = walk;
#pragma unroll
    for (int i = 0; i < batch; ++i, ahead.next()) {
      const From* address = static_cast<const From*>(from.data) + ahead.row * from.stride + ahead.col;
      packs[i] = fetch_pack<T>(address, from.count_at(ahead.row, ahead.col));
    }
#pragma unroll
    for (int i = 0; i < batch; ++i, walk.next()) {
      if (walk.row < to.rows) *reinterpret_cast<Pack<uint32_t, 4>*>(to.at(walk.row, walk.col)) = packs[i];
    }
  }
}

// Starts filling a tile from the matrix's element (row, col) on, with zeros where the matrix ends: so no product needs
// to know about edges. The tile is there after wait_for_copies() and a barrier.
template <typename T>
__device__ __forceinline__ void load_tile(Tile<T> to, const Matrix& matrix, int64_t row, int64_t col,
                                          Team team = Team::block()) {
  const int rows = static_cast<int>(min(matrix.rows - row, int64_t{to.rows}));
  const int cols = static_cast<int>(min(matrix.cols - col, int64_t{to.cols}));
  if (matrix.buffer.type == DType::f32) {
    return load_through_registers<float>(to, {matrix.row<float>(row) + col, matrix.stride, rows, cols}, team);
  }
  const T* start = matrix.row<T>(row) + col;
  const Source from{start, matrix.stride, rows, cols};
  if (!is_aligned(start, 16) || matrix.stride % 8 != 0) return load_through_registers<T>(to, from, team);
  for (PackWalk walk(to.cols, team); walk.row < to.rows; walk.next()) {
    const int count = from.count_at(walk.row, walk.col);
    copy_async(to.at(walk.row, walk.col), count > 0 ? start + walk.row * matrix.stride + walk.col : start, 2 * count);
  }
}

// Stores a pack at the matrix's element (row, col), as far as the matrix goes.
template <typename T, int N>
__device__ __forceinline__ void store_in(const Matrix& matrix, int64_t row, int64_t col, const Pack<float, N>& values) {
  if (row < matrix.rows) store_pack(matrix.row<T>(row) + col, values, matrix.cols - col);
}

// Which way k, the axis that a product sums over, runs in an operand's tile.
enum class K { across, down };

// Part of an operand's tile, along the axis that is not k.
template <K direction, typename T>
__device__ Tile<T> part_of(Tile<T> tile, int first, int count) {
  return direction == K::across ? tile.row_range(first, count) : tile.col_range(first, count);
}

// The square at `position` along that axis, and at k. An `a` wants its quarters in one order and a `b` in the other.
template <K direction, bool is_b, typename T>
__device__ __forceinline__ Fragment load_square(Tile<T> tile, int position, int k) {
  const int lane = threadIdx.x % 32, low_bit = lane / 8 % 2 * 8, high_bit = lane / 16 * 8;
  position += is_b ? high_bit : low_bit;
  k += is_b ? low_bit : high_bit;
  if constexpr (direction == K::across) return load_fragment<false>(tile.at(position + lane % 8, k));
  return load_fragment<true>(tile.at(k + lane % 8, position));
}

// A warp's share of a product, in its registers.
template <int rows, int cols>
struct Sums {
  float of[rows / 16][cols / 8][4] = {};

  // One step of 16 along k, with a already in registers. Each fragment that is loaded is used several times.
  template <K b_direction, typename T>
  __device__ __forceinline__ void add_step(const Fragment (&a)[rows / 16], Tile<T> b, int k) {
#pragma unroll
    for (int j = 0; j < cols / 16; ++j) {
      const Fragment square = load_square<b_direction, true>(b, 16 * j, k);
#pragma unroll
      for (int i = 0; i < rows / 16; ++i) {
        multiply_add<T>(of[i][2 * j], a[i], square.words[0], square.words[1]);
        multiply_add<T>(of[i][2 * j + 1], a[i], square.words[2], square.words[3]);
      }
    }
  }

  // += a b, for k from `begin` to `end`.
  template <K a_direction, K b_direction, typename T>
  __device__ __forceinline__ void add_product(Tile<T> a, Tile<T> b, int begin, int end) {
#pragma unroll 4
    for (int k = begin; k < end; k += 16) {
      Fragment squares[rows / 16];
#pragma unroll
      for (int i = 0; i < rows / 16; ++i) squares[i] = load_square<a_direction, false>(a, 16 * i, k);
      add_step<b_direction>(squares, b, k);
    }
  }

  // Calls body(row, col, pair) for each pair of neighbouring sums that this lane holds.
  template <typename Body>
  __device__ __forceinline__ void each_pair(Body body) const {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < rows / 8; ++i) {
#pragma unroll
      for (int j = 0; j < cols / 8; ++j) {
        const float* pair = &of[i / 2][j][i % 2 * 2];
        body(8 * i + lane / 4, 8 * j + lane % 4 * 2, Pack<float, 2>{pair[0], pair[1]});
      }
    }
  }
};

// These two go through k in chunks, with two sets of tiles: while chunk c is used, chunk c + 1 is loading into the
// other set. load(c) starts the copies of a chunk.
template <typename Load>
__device__ __forceinline__ void start_chunks(int chunks, Load load) {
#pragma unroll 1
  for (int c = 0; c < 2; ++c) {
    if (c < chunks) load(c);
    end_copy_group();
  }
}

template <typename Load, typename Use>
__device__ __forceinline__ void use_chunks(int chunks, Load load, Use use) {
  for (int c = 0; c < chunks; ++c) {
    wait_for_copies<1>();
    __syncthreads();  // every thread's copies have landed
    use(c);
    __syncthreads();  // every warp is done with this set
    if (c + 2 < chunks) load(c + 2);
    end_copy_group();
  }
}

}  // namespace dl::gpu
