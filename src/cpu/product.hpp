// The library behind the CPU's matrix products. A build has product_dnnl.cpp, or with DNNL=0 product_plain.cpp.
#pragma once

#include "device/device.hpp"
#include "device/jobs.hpp"

namespace dl::cpu {

bool library_has_bf16();

// For f32, and for bf16 where the library has it, with no addend. Returns false if there is no library.
bool library_product(const ProductJob& job);

}  // namespace dl::cpu
