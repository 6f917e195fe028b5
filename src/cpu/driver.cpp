#include <cstdlib>
#include <cstring>

#include "cpu/product.hpp"

namespace dl::cpu {
namespace {

class CpuDriver : public Driver {
 public:
  CpuDriver() {
    card = {.name = "CPU", .native_bf16 = library_has_bf16()};
    set_up_records();
  }

  void* allocate(size_t bytes) override { return std::aligned_alloc(64, bytes); }
  void release(void* data) override { std::free(data); }
  void fill(void* data, int byte, size_t bytes) override { std::memset(data, byte, bytes); }
  void transfer(void* to, const void* from, size_t bytes) override { std::memmove(to, from, bytes); }
};

Driver& start() {
  static auto* const instance = new CpuDriver;
  return *instance;
}

const DriverEntry entry(Device::cpu, start);

}  // namespace
}  // namespace dl::cpu
