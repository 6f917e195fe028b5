// Serves a data set in batches, epoch after epoch. The data stays on the device as it was stored, and one kernel
// shuffles, gathers, standardises and converts each batch. Data that is too large for that is streamed from the host.
#pragma once

#include <memory>

#include "tensor/tensor.hpp"

namespace dl {

struct RowOrder;
class RowStream;

struct BatchOptions {
  int64_t size = 256;
  Device device = Device::cpu;
  Precision precision = Precision::f32;
  bool shuffle = true;
  uint64_t seed = 0;
  // One number for each feature, or undefined: a batch holds (feature - mean) / std. An infinite std gives 0.
  Tensor mean = {}, std = {};
  // Data of more bytes than this is streamed to a card, and gives the same batches. 0: a quarter of what is free.
  size_t device_bytes = 0;
  // For several processes: each batch is cut into `parts`, and this one gets number `part`.
  int part = 0, parts = 1;
  // The numbers of the rows to serve, as i32; undefined for all. So several Batches can share one copy of the data.
  Tensor subset = {};
};

// Whether Batches would keep that much data on the device. See BatchOptions::device_bytes.
bool has_room_for(size_t bytes, Device device, size_t device_bytes);

struct Batch {
  Tensor x, y;
};

class Batches {
 public:
  // Features are [rows, columns] of any type, and come out in the precision's; but integers with no mean or std keep
  // their own type if that would change any. Targets are [rows] integer labels, which come out as i32; or
  // [rows, ...] floats, which come out in the compute type; or undefined.
  Batches(const Tensor& features, const Tensor& targets, const BatchOptions& options = {});

  Batch next();  // an epoch's last batch holds the rows that are left

  int64_t per_epoch() const;
  void seek(int64_t batch);             // as if next() had been called that many times
  bool are_whole(int64_t count) const;  // whether none of the next `count` batches is an epoch's short last one
  bool streams() const { return stream_ != nullptr; }

  // How much of the latest batch was in this part. If that is 0, next() gave a row that must count for nothing.
  double share() const;

 private:
  struct Progress {
    int64_t served = 0;
    int64_t capture = 0, served_before_capture = 0;
  };
  RowOrder order() const;
  void place_data(const Tensor& features, const Tensor& targets);
  int64_t follow_replays(int64_t size);

  BatchOptions options_;
  int64_t rows_;
  DType dtype_;                // of a batch's features
  Tensor features_, targets_;  // on the device: all of the rows, or a stream's ring
  std::shared_ptr<RowStream> stream_;
  Tensor mean_, scale_;
  Tensor subset_;                                                      // on the device, unless the data is streamed
  Tensor position_;                                                    // a DataPosition
  std::shared_ptr<Progress> progress_ = std::make_shared<Progress>();  // the host's copy, which decides batch shapes
};

}  // namespace dl
