// Part of day 15: how a residual block is cut up among the blocks of threads.
#pragma once

#include <optional>

#include "tile_products.cuh"

namespace dl::gpu {

// A block of threads gets a slice of `units` units, a multiple of 16, and goes through its rows in *turns* of `rows`.
// An Offer (device/fused_jobs.hpp) holds the sizes of the residual block.
struct Slicing {
  int rows, units;
  int width;  // rounded up to 32
  int slices, row_groups;
  // Places in shared memory, after `expand`. The notes are the gain going forward, and sums of rows going back.
  int down_offset, input_offset, hidden_offset, notes_offset, shared_bytes;
  double picoseconds;

  Slicing(const Offer<15>& offer, int rows, int units)
      : rows(rows),
        units(units),
        width(static_cast<int>(round_up(offer.inputs, 32))),
        slices(static_cast<int>(divide_up(offer.hidden, units))) {
    const int halves = offer.gated ? 2 : 1;
    down_offset = tile_bytes(halves * units, width);
    input_offset = down_offset + tile_bytes(width, units);
    hidden_offset = input_offset + tile_bytes(rows, width);
    notes_offset = hidden_offset + tile_bytes(rows, halves * units);
    shared_bytes = notes_offset + max(tile_bytes(1, width), rows * units / 16 * 4);

    // No more blocks than multiprocessors, if that can be helped, so that each loads its weights just once.
    const int64_t row_tiles = divide_up(offer.rows, rows);
    const int64_t turns = divide_up(row_tiles, max(1, card().multiprocessors / slices));
    row_groups = static_cast<int>(divide_up(row_tiles, turns));
    picoseconds = time_of(offer, static_cast<double>(turns));
  }

  // What a slicing adds to the time of both passes, as fitted to an H100 and an H200. Wide slices have more to do at
  // each turn, and narrow ones leave more shares.
  double time_of(const Offer<15>& offer, double turns) const {
    const double weights = (offer.gated ? 3.0 : 2.0) * units * width;
    // The squares of h that one warp makes in a turn, and the waves of blocks that run one after another.
    const double squares = rows == 16 ? std::ceil(units / 128.0) : std::ceil(units / 64.0) * rows / 32;
    const double waves = std::ceil(double(slices) / card().multiprocessors);
    return waves * turns * (1.9e6 * squares + 25 * weights) + 1.25 * slices * double(offer.rows) * width;
  }

  dim3 grid() const { return dim3(slices, row_groups); }
};

// The quickest slicing that fits the card, if any does.
inline std::optional<Slicing> choose_slicing(const Offer<15>& offer) {
  std::optional<Slicing> best;
  for (int rows = 16; rows <= 64; rows *= 2) {
    for (int units = 16; units <= std::min<int64_t>(256, offer.hidden + 15); units += 16) {
      const Slicing slicing(offer, rows, units);
      if (slicing.shared_bytes > card().shared_bytes) break;
      if (!best || slicing.picoseconds < best->picoseconds) best = slicing;
    }
  }
  return best;
}

}  // namespace dl::gpu
