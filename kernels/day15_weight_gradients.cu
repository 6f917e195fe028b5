// Day 15, last part: every weight's gradient in one launch.
//
// Formula. dw = dz^T x, and dbias = the sum of dz's rows. Nothing in backward waits for these, so it puts them off
// (backend/fused.cpp). One such product would fill a corner of the card; together they fill all of it.
//
// As on day 11, the launch takes a list, and each entry gets a run of blocks. The list also has plain sums, for
// gradients that other kernels left in parts. Here k is the batch. If that is long and the weights are few, it is cut
// into *splits*, each of which leaves a part, and a second launch of the same kernel adds those up.
//
// Most operands were written long ago, by the later layers' backward passes. Those products are *settled*, and their
// blocks do not wait for the kernel before: an exception to day 13's rule, which backend/fused.cpp makes safe.
#include <utility>

#include "small_step.cuh"

namespace dl::gpu {
namespace {

constexpr int tile_rows = 128, tile_cols = 64;  // of dw: 4 x 2 warps of 32 x 32

// The warps of a sum each add every eighth row, four columns to a lane. If it has few rows, they stand side by side.
HOST_DEVICE int warps_down(int rows) { return rows <= 16 ? 1 : 8; }
HOST_DEVICE int sum_cols(int rows) { return 4 * block_size / warps_down(rows); }

// A product has an x. A sum has none: it is like a bias's gradient, but of f32 rows and exact.
struct Entry {
  Matrix dz, x, weight;
  float* bias = nullptr;  // each split has its own bias and weight, one after another
  int units = 0;          // the length of the bias
  int split_rows = 0;
  bool settled = false;
  int row_tiles = static_cast<int>(divide_up(units, x ? tile_rows : sum_cols(dz.rows)));
  int tiles = row_tiles * (x ? static_cast<int>(divide_up(weight.cols, tile_cols)) : 1);

  int splits() const { return static_cast<int>(divide_up(dz.rows, split_rows)); }
};

Entry sum_entry(const Matrix& parts, float* total, int split_rows) {
  return {parts, {}, {}, total, parts.cols, split_rows};
}

struct EntryList {
  static constexpr int capacity = 28;
  int count = 0;
  int first_block[capacity + 1] = {};
  Entry entries[capacity] = {};
};

HOST_DEVICE int set_bytes(int chunk) { return tile_bytes(chunk, tile_rows) + tile_bytes(chunk, tile_cols); }

// Where pairs cannot be stored whole, a warp's sums go by way of shared memory, so that each row is one access.
__device__ __forceinline__ void store_by_rows(const Region<float>& to, const Sums<32, 32>& sums) {
  constexpr int stride = tile_stride(32);
  const int lane = threadIdx.x % 32;
  float* own = shared_memory<float>() + (threadIdx.x - lane) * stride;
  sums.each_pair([&](int row, int col, Pack<float, 2> pair) { store_aligned(own + row * stride + col, pair); });
  __syncwarp();
  const int rows = lane < to.cols ? min(to.rows, 32) : 0;
#pragma unroll 8
  for (int row = 0; row < rows; ++row) *to.at(row, lane) = own[row * stride + lane];
}

template <typename T>
__device__ void multiply_tile(const Entry& entry, int tile, int split, int chunk) {
  const int top = tile % entry.row_tiles * tile_rows, left = tile / entry.row_tiles * tile_cols;
  const int warp_top = threadIdx.x / 64 * 32, warp_left = threadIdx.x / 32 % 2 * 32;
  const int rows = min((entry.units - top + 31) / 32 * 32, tile_rows);  // the rest of the tile would be zeros
  const int cols = entry.weight.cols - left <= 32 ? 32 : tile_cols;
  const int first = split * entry.split_rows, length = min(entry.split_rows, entry.dz.rows - first);
  const auto steps = [&](int c) { return (min(chunk, length - c * chunk) + 15) / 16; };
  const auto dz = [&](int c) { return Tile<T>::place((c & 1) * set_bytes(chunk), 16 * steps(c), tile_rows); };
  const auto x = [&](int c) {
    return Tile<T>::place((c & 1) * set_bytes(chunk) + tile_bytes(chunk, tile_rows), 16 * steps(c), tile_cols);
  };
  const auto load = [&](int c) {
    load_tile(x(c).col_range(0, cols), entry.x, first + c * chunk, left);
    load_tile<WholeBlock, 16>(dz(c).col_range(0, rows), entry.dz, first + c * chunk, top);
  };

  // The two columns of warps take 16 of the bias's elements each.
  const bool has_bias = entry.bias != nullptr && left == 0;
  const int bias_top = warp_top + warp_left / 2;
  Sums<32, 32> sums;
  Sums<16, 8> bias;
  const int chunks = (length + chunk - 1) / chunk;
  Region<float> dw(entry.weight, top + warp_top, left + warp_left);
  dw.data += int64_t{split} * entry.weight.rows * entry.weight.cols;
  if (!entry.settled) wait_for_previous_kernel();
  start_chunks(chunks, load);
  use_chunks(chunks, load, [&](int c) {
    if (warp_top >= rows) return;
    if (warp_left < cols) {
      sums.add_product<K::down, K::down>(dz(c).col_range(warp_top, 32), x(c).col_range(warp_left, 32), steps(c));
    }
    if (has_bias) bias.add_row_sums(dz(c).col_range(bias_top, 16), steps(c));
  });

  if (warp_top >= rows) return;
  if (dw.has(31, 31) && dw.grain >= 2) {  // most warps are far from any edge
    sums.each_pair([&](int row, int col, Pack<float, 2> pair) { store_aligned(dw.at(row, 0) + col, pair); });
  } else {
    store_by_rows(dw, sums);
  }
  bias.each_pair([&](int row, int col, Pack<float, 2> pair) {
    const int unit = top + bias_top + row;
    if (has_bias && col == 0 && unit < entry.units) entry.bias[split * entry.units + unit] = pair[0];
  });
}

__device__ void sum_tile(const Entry& entry, int tile, int split) {
  const int step = warps_down(entry.dz.rows), cols = sum_cols(entry.dz.rows), own_row = 4 * threadIdx.x / cols;
  const int col = tile * cols + 4 * threadIdx.x % cols, left = entry.units - col;
  const int end = min((split + 1) * entry.split_rows, entry.dz.rows);
  Pack<float, 4> total{};
  wait_for_previous_kernel();
  for (int first = split * entry.split_rows + own_row; first < end; first += 8 * step) {
    Pack<float, 4> parts[8] = {};  // all on their way before the first is used
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int row = first + i * step;
      if (row < end && left > 0) parts[i] = load_pack<4>(entry.dz.row<float>(row) + col, left);
    }
    for (const auto& part : parts) total += part;
  }
  auto* of_thread = shared_memory<Pack<float, 4>>();
  of_thread[threadIdx.x] = total;
  __syncthreads();
  if (own_row != 0) return;
  for (int other = 1; other < step; ++other) total += of_thread[32 * other + threadIdx.x];
  store_pack(entry.bias + int64_t{split} * entry.units + col, total, left);
}

template <typename T>
__global__ void __launch_bounds__(block_size, 2) weight_gradients(const __grid_constant__ EntryList list, int chunk) {
  int i = 0;
  while (static_cast<int>(blockIdx.x) >= list.first_block[i + 1]) ++i;
  const Entry& entry = list.entries[i];
  const int block = blockIdx.x - list.first_block[i], tile = block % entry.tiles, split = block / entry.tiles;
  entry.x ? multiply_tile<T>(entry, tile, split, chunk) : sum_tile(entry, tile, split);
  if (blockIdx.x == gridDim.x - 1) wait_for_previous_kernel();  // even if all are settled: the next kernel counts on it
}

template <typename T>
void launch_entries(const std::vector<Entry>& entries, int chunk, Overlap overlap) {
  for (size_t first = 0; first < entries.size(); first += EntryList::capacity) {
    EntryList list;
    int shared_bytes = block_size * sizeof(Pack<float, 4>);
    for (; list.count < EntryList::capacity && first + list.count < entries.size(); ++list.count) {
      const Entry& entry = list.entries[list.count] = entries[first + list.count];
      list.first_block[list.count + 1] = list.first_block[list.count] + entry.tiles * entry.splits();
      if (entry.x) shared_bytes = 2 * set_bytes(chunk);
    }
    launch(weight_gradients<T>, dim3(list.first_block[list.count]),
           Block(block_size, shared_bytes).overlapping(overlap), list, chunk);
  }
}

// Splits the products until there are about two blocks a multiprocessor, but into no fewer than 384 rows a split.
std::vector<Entry> plan_entries(const WeightGradientsJob& job, int chunk) {
  std::vector<Entry> entries;
  int tiles = 0;
  for (int i = 0; i < job.product_count; ++i) {
    const auto& [dz, x, weight, bias] = job.products[i];
    tiles += entries.emplace_back(Entry{dz, x, weight, bias, weight.rows}).tiles;
  }
  for (int i = 0; i < job.product_count; ++i) {
    Entry& entry = entries[i];
    const int splits = max(1, min(2 * card().multiprocessors / tiles, entry.dz.rows / 384));
    entry.split_rows = static_cast<int>(round_up(divide_up(entry.dz.rows, splits), chunk));
    entry.settled = i < job.settled_products && splits == 1;  // the kernels before use the workspace too
  }
  constexpr int most_parts = 320;  // for one block: more than two from each multiprocessor, as day 16 leaves
  for (int i = 0; i < job.sum_count; ++i)
    entries.push_back(sum_entry(job.sums[i].parts, job.sums[i].total, most_parts));
  return entries;
}

// Points the entries that are split at the workspace, and returns the sums that will finish them.
std::vector<Entry> redirect_splits(std::vector<Entry>& entries) {
  int64_t floats = 0;
  for (const Entry& entry : entries) {
    if (entry.splits() > 1) floats += int64_t{entry.splits()} * entry.units * (entry.weight.cols + 1) + 16;
  }
  float* next = workspace<float>(floats);
  std::vector<Entry> sums;
  for (Entry& entry : entries) {
    const int splits = entry.splits();
    const auto parts_of = [&](void* total, int64_t count) {
      sums.push_back(sum_entry(Matrix({next}, splits, count, count), static_cast<float*>(total), splits));
      return std::exchange(next, next + round_up(splits * count, 8));
    };
    if (splits > 1 && entry.weight)
      entry.weight.data = parts_of(entry.weight.data, int64_t{entry.units} * entry.weight.cols);
    if (splits > 1 && entry.bias != nullptr) entry.bias = parts_of(entry.bias, entry.units);
  }
  return sums;
}

}  // namespace

bool start(const WeightGradientsJob& job, Overlap overlap) {
  const int chunk = card().shared_bytes >= 4 * set_bytes(128) ? 128 : 64;
  std::vector<Entry> entries = plan_entries(job, chunk);
  const std::vector<Entry> second = redirect_splits(entries);
  return with_tensor_type(job.type, [&]<typename T>(T) {
    launch_entries<T>(entries, chunk, overlap);
    launch_entries<T>(second, chunk, overlap);
  });
}

}  // namespace dl::gpu
