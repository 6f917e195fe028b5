// Day 18's jobs: a large product with a hidden layer as its epilogue. Where no version takes the first, the layer is
// done in steps.
#pragma once

#include "device/fused_jobs.hpp"

namespace dl {

// h = the hidden layer of z = x expand^T, where x is [rows, width]. `slopes` has z's shape, and gets h's derivatives by
// z.
struct HiddenProductJob {
  static constexpr const char* name = "hidden product";
  int rows, width;
  HiddenLayer layer;
  Buffer x, expand, slopes, h;
};

// Turns the slopes into dz, by multiplying them by dh = dy down. dy and down start on 16 bytes.
struct HiddenProductBackwardJob {
  static constexpr const char* name = "hidden product backward";
  int rows, width;
  HiddenLayer layer;
  Buffer dy, down, slopes;
};

}  // namespace dl
