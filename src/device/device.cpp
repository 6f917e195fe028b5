#include "device/device.hpp"

#include <algorithm>
#include <chrono>
#include <iomanip>

#include "math/loss_record.hpp"

namespace dl {
namespace {

Driver& (*starters[device_count])() = {};

// Empty if the device has the precision.
std::string why_lacking(Device device, Precision precision) {
  if (device == Device::cpu) return "";
  const Card& card = driver(device).card;
  if (precision == Precision::bf16 || precision == Precision::tf32)
    return card.capability < 80 ? ", which needs sm_80" : "";
  if (precision != Precision::fp8) return "";
  if (card.capability < 89) return ", which needs sm_89";
  return card.capability == 89 && card.cublas_version < 120103 ? " with a cuBLAS before CUDA 12.1 Update 1" : "";
}

}  // namespace

const char* name_of(Device device) {
  constexpr const char* names[] = {"cpu", "cuda", "simulated"};
  return names[static_cast<int>(device)];
}

const char* name_of(Precision precision) {
  constexpr const char* names[] = {"f64", "f32", "tf32", "bf16", "f16", "fp8"};
  return names[static_cast<int>(precision)];
}

DType dtype_of(Precision precision) {
  constexpr DType types[] = {DType::f64, DType::f32, DType::f32, DType::bf16, DType::f16, DType::bf16};
  return types[static_cast<int>(precision)];
}

std::function<double()> Driver::time(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return [elapsed] { return elapsed.count(); };
}

// An outgrown workspace is kept, since a captured graph may point into it. Growing by half keeps them few.
void* Driver::workspace(size_t bytes) {
  if (bytes <= workspace_size_) return workspace_;
  const size_t size = std::max({bytes, workspace_size_ * 3 / 2, size_t{1} << 20});
  workspace_ = hold(size);
  workspace_size_ = size;
  return workspace_;
}

void* Driver::hold(size_t bytes) {
  void* data = allocate(bytes);
  if (data == nullptr) fail("out of memory on ", card.name, " for a workspace; try a smaller batch or model");
  workspace_held_ += bytes;
  return data;
}

void Driver::set_up_records() {
  constexpr size_t bytes = 256;
  auto* records = static_cast<char*>(allocate(bytes));
  if (records == nullptr) fail(card.name, " has no free memory");
  fill(records, 0, bytes);
  faults = reinterpret_cast<Faults*>(records);
  keys = reinterpret_cast<KeySource*>(records + 3 * bytes / 8);
  tickets = reinterpret_cast<unsigned*>(records + bytes / 2);
}

DriverEntry::DriverEntry(Device device, Driver& (*start)()) { starters[static_cast<int>(device)] = start; }

Driver& driver(Device device) {
  const auto start = starters[static_cast<int>(device)];
  if (start == nullptr)
    fail<InputError>("this build has no CUDA; install nvcc and run make again, for a card from sm_75 on");
  return start();
}

std::string why_unavailable(Device device) {
  try {
    driver(device);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

Device best_device() { return why_unavailable(Device::cuda).empty() ? Device::cuda : Device::cpu; }

Precision best_precision(Device device) {
  const Card& card = driver(device).card;
  return card.native_bf16 ? Precision::bf16 : card.capability >= 70 ? Precision::f16 : Precision::f32;
}

bool has_precision(Device device, Precision precision) { return why_lacking(device, precision).empty(); }

void require_precision(Device device, Precision precision) {
  if (const std::string why = why_lacking(device, precision); !why.empty()) {
    const Card& card = driver(device).card;
    fail<InputError>(card.name, " (sm_", card.capability, ") has no ", name_of(precision), why, "; use ",
                     name_of(best_precision(device)), " or f32");
  }
}

void synchronize(Device device) {
  if (device != Device::cpu) finish_deferred();
  driver(device).synchronize();
}

void check_faults(Device device) {
  Faults faults{};
  driver(device).transfer(&faults, driver(device).faults, sizeof faults);
  if (faults.classes == 0 && faults.bad_target == 0 && faults.inexact_op == nullptr) return;
  driver(device).fill(driver(device).faults, 0, sizeof faults);
  if (faults.inexact_op != nullptr) {
    fail(faults.inexact_op, ": a result has a fraction or is too large or too small for its integer type; ",
         "cast(x, DType::f32) first");
  }
  if (faults.bad_target != 0) fail<InputError>("binary_cross_entropy: a target is outside 0 to 1");
  if (faults.id_op != nullptr) {
    fail<InputError>(faults.id_op, ": position ", faults.row, " has the id ", std::setprecision(10), faults.label,
                     ", but ids are whole numbers from 0 to ", faults.classes - 1);
  }
  fail<InputError>("cross_entropy: row ", faults.row, " has the label ", static_cast<int64_t>(faults.label),
                   ", but the ", faults.classes, " classes run from 0 to ", faults.classes - 1);
}

void finish_deferred() {
  if (const auto work = deferred_work.load(); work != nullptr) work(false);
}

}  // namespace dl
