// Device memory. Asking a driver for it is slow and stalls a GPU, so freed blocks are kept and handed out again.
#pragma once

#include <map>
#include <memory>

#include "device/device.hpp"

namespace dl {

// Free blocks, by size. A captured graph has a pool of its own, because it will use its blocks again at every replay.
struct Pool {
  explicit Pool(Device device) : device(device) {}
  ~Pool();  // gives the blocks back to the device's main pool
  Device device;
  std::multimap<size_t, void*> blocks;
};

// One block, for as long as a tensor needs it.
class Storage {
 public:
  Storage(Device device, size_t bytes);
  ~Storage();
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  void* data() const { return data_; }
  const Pool* pool() const { return pool_.get(); }

 private:
  Device device_;
  size_t bytes_;
  std::shared_ptr<Pool> pool_;  // none: the main pool
  void* data_ = nullptr;
};

// In bytes, with the kernels' workspace counted in.
struct MemoryUse {
  size_t live, peak, cached;
};
MemoryUse memory_use(Device device);
void reset_peak_memory(Device device);

// Fills every new tensor with NaN, so that a check notices an element that nothing wrote.
void poison_new_tensors(bool on);

}  // namespace dl
