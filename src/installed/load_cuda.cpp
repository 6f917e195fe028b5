// Only the installed library holds this file. It loads the CUDA half, whose driver and lessons then register
// themselves. Where that fails, for lack of cuBLAS say, the CPU still works, and asking for the card tells why.
#include <dlfcn.h>

#include <optional>

#include "device/device.hpp"

namespace dl {
namespace {

const std::string obstacle = dlopen("libdaylight_cuda.so", RTLD_NOW) == nullptr ? dlerror() : "";

Driver& refuse() { fail<InputError>("CUDA's libraries must be installed, or on LD_LIBRARY_PATH (", obstacle, ")"); }

const auto entry = obstacle.empty() ? std::nullopt : std::optional(DriverEntry(Device::cuda, refuse));

}  // namespace
}  // namespace dl
