// Feeds a device with data that is too large for it. The device holds a ring of a few chunks, each of some batches.
// While steps use one chunk, the host picks the rows of a later one into pinned memory, and the card copies them in:
//
//   host     pick 2 | pick 3 | pick 4
//   copies   load 1 | load 2 | load 3
//   steps    use 0  | use 1  | use 2
#pragma once

#include <vector>

#include "data/row_order.hpp"
#include "tensor/tensor.hpp"

namespace dl {

class RowStream {
 public:
  // The tensors are on the CPU, and have a row for each of the order's. The rings take at most `bytes` on the device,
  // or else a batch for each chunk.
  RowStream(const std::vector<Tensor>& tensors, const RowOrder& order, Device device, size_t bytes);
  ~RowStream();
  RowStream(const RowStream&) = delete;
  RowStream& operator=(const RowStream&) = delete;

  // Batch n lies in slot n % slots() of each ring, and a slot has order.most_rows() rows.
  const Tensor& ring(int tensor) const { return lanes_[tensor].ring; }
  int64_t slots() const { return chunks * chunk_batches_; }

  // Returns when the next batch is on the device. The `unread` ones before it stay there too.
  void take(int64_t unread);
  int64_t most_unread() const { return (chunks - 1) * chunk_batches_; }

  void seek(int64_t batch);

 private:
  static constexpr int chunks = 4;

  struct Lane {
    Tensor source, ring;
    size_t row_bytes;
    std::shared_ptr<char> pinned;  // laid out as the ring is
    std::function<void()> wait[chunks];
  };

  void load(int64_t chunk);
  void pick_rows(int64_t chunk) const;
  void wait_for(int64_t chunk);

  RowOrder order_;
  std::vector<Lane> lanes_;
  int64_t chunk_batches_;
  int64_t next_batch_ = 0, next_chunk_ = 0;  // to take, and to load
};

}  // namespace dl
