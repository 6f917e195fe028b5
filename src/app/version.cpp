// The Makefile defines the BUILT_ names for this file alone.
#include "app/version.hpp"

#include "device/device.hpp"

namespace dl::app {

std::string version_text() {
  return "train_mlp " BUILT_VERSION "\nCUDA: " BUILT_CUDA "\nCPU code: " BUILT_MARCH "\nCPU products: " + cpu_library();
}

}  // namespace dl::app
