// The devices, what they can do, and the few services that each must offer besides running jobs.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "math/dtype.hpp"
#include "math/error.hpp"

namespace dl {

// `simulated` runs the source of the CUDA kernels on the CPU: slowly, but with no card.
enum class Device { cpu, cuda, simulated };
constexpr int device_count = 3;

// What a model trains in. tf32 stores f32 and rounds the inputs of matrix products to 10 bits of fraction.
// fp8 is bf16, but for the inputs of the products in residual blocks.
enum class Precision { f64, f32, tf32, bf16, f16, fp8 };

const char* name_of(Device device);
const char* name_of(Precision precision);
DType dtype_of(Precision precision);

// Kernels and dispatch rules read this, never the hardware, so a test can edit it to take an older card's paths.
struct Card {
  std::string name;
  int capability = 0;  // 90 for sm_90; 0 for a CPU
  int multiprocessors = 0;
  int shared_bytes = 0;           // the most shared memory that one block may have
  bool native_bf16 = false;       // whether the hardware multiplies it
  bool overlap_launches = false;  // whether a kernel may start before the one ahead of it ends
  int compiled_for = 0;           // the capability that its kernels were built for, which may be an older card's
  int cublas_version = 0;         // 120103 for 12.1.3

  // The warpgroup instructions (wgmma) exist on sm_90 alone, and only in a build for it.
  bool runs_sm_90a() const { return capability == 90 && compiled_for == 90; }

  // A block that asks for this much shared memory leaves no room for a second one.
  int bytes_to_be_alone() const { return shared_bytes / 2 + 512; }
};

// At which ends a kernel may run beside its neighbours, by CUDA's *programmatic dependent launch*.
enum class Overlap { none, start, both_ends };

// Kernels for an older card lack the instruction that makes overlapping safe, and a graph has had the kind of edge that
// records an overlap only since the driver of CUDA 12.3.
constexpr bool can_overlap_launches(int compiled_for, int driver_version) {
  return compiled_for >= 90 && driver_version >= 12030;
}

struct Faults;
struct KeySource;

class Driver {
 public:
  virtual ~Driver() = default;

  virtual void* allocate(size_t bytes) = 0;  // nullptr when there is no room
  virtual void release(void* data) = 0;
  virtual void fill(void* data, int byte, size_t bytes) = 0;
  virtual void transfer(void* to, const void* from, size_t bytes) = 0;  // to or from the host; waits until it is done
  virtual void copy(void* to, const void* from, size_t bytes) { transfer(to, from, bytes); }  // within the device
  virtual void synchronize() {}
  virtual void end_overlap() {}  // the next kernel starts only when all before it have ended

  // For data that is larger than the device. A card can read pinned memory on the host while it computes.
  virtual size_t free_bytes() { return SIZE_MAX; }
  virtual std::shared_ptr<char> pinned(size_t /*bytes*/) { return {}; }
  // Begins after the work that is queued so far, and runs beside later work. The result waits for it.
  virtual std::function<void()> upload(void* /*to*/, const void* /*from*/, size_t /*bytes*/) { return {}; }

  // Between these two, work is written down instead of done. The result does it, as often as it is called.
  virtual void begin_capture() {}
  virtual std::function<void()> end_capture() { return {}; }

  // Starts `work`. The result waits for it, and returns the seconds that it took on the device.
  virtual std::function<double()> time(const std::function<void()>& work);

  // Memory for a launcher's own use. The next call may return the same bytes.
  void* workspace(size_t bytes);
  void* hold(size_t bytes);  // the same, but new, and for good
  size_t workspace_bytes() const { return workspace_held_; }

  Card card;
  Faults* faults = nullptr;        // on the device
  KeySource* keys = nullptr;       // on the device: a copy of random_stream(), for replayed steps
  unsigned* tickets = nullptr;     // on the device: counters for finished blocks and day 18's Pacer; 0 between kernels
  void* cublas_scratch = nullptr;  // on the device: cuBLASLt's, once it has been called

 protected:
  void set_up_records();  // for the constructor of a driver

 private:
  void* workspace_ = nullptr;
  size_t workspace_size_ = 0, workspace_held_ = 0;
};

// Starts the device on first use, or throws an InputError that says why it cannot.
Driver& driver(Device device);

// Each driver's source file announces itself with one of these.
struct DriverEntry {
  DriverEntry(Device device, Driver& (*start)());
};

std::string why_unavailable(Device device);  // empty when it is available
Device best_device();                        // cuda if it is available, else cpu
Precision best_precision(Device device);
bool has_precision(Device device, Precision precision);
inline bool has_fp8(Device device) { return has_precision(device, Precision::fp8); }
void require_precision(Device device, Precision precision);  // throws if the card lacks it
void synchronize(Device device);

// Waits for the device. Throws, once, if its Faults (math/loss_record.hpp) have a label, an id, a target or an integer
// result that was out of range.
void check_faults(Device device);

// Work that fused/ has put off, if any. Before a GPU's job or a wait, finish_deferred() does this thread's. A write
// does any thread's.
inline std::atomic<void (*)(bool of_any_thread)> deferred_work = nullptr;
inline thread_local bool keep_deferring = false;  // set during a backward pass, whose own work is left to pile up
void finish_deferred();

// The CPU path.
void set_threads(int count);
int threads();
std::string cpu_library();  // what does its matrix products

}  // namespace dl
