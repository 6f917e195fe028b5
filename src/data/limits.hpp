// The largest inputs that the readers take. docs/data.md lists them too.
#pragma once

#include <cstdint>

namespace dl::limits {

constexpr int64_t rows = 2'000'000'000;
constexpr int64_t columns = 200'000;
constexpr int64_t cell_bytes = 1 << 20;
constexpr int64_t categories = 20'000;  // in one column
constexpr int64_t classes = 100'000;
constexpr int64_t picture_pixels = 1 << 28;    // of a file
constexpr int64_t image_size = 1024;           // the side of a picture as the model sees it
constexpr int64_t header_bytes = 100'000'000;  // of a safetensors file

}  // namespace dl::limits
