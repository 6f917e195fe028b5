// The small floats of math/number.hpp against CUDA's own conversions. These are host functions, so no card is needed.
#include <doctest/doctest.h>

#include "math/number.hpp"

namespace {

bool same(float a, float b) { return (a != a && b != b) || dl::same_bits<uint32_t>(a) == dl::same_bits<uint32_t>(b); }

template <typename Ours, typename Theirs>
int disagreements() {
  int count = 0;
  for (int pattern = 0; pattern < 1 << Ours::width; ++pattern) {
    const auto bits = static_cast<typename Ours::Bits>(pattern);
    count += !same(float(dl::same_bits<Ours>(bits)), float(dl::same_bits<Theirs>(bits)));
  }
  // Every choice of a float's top 20 bits, which holds each small float and each tie, and the floats on either side.
  for (uint32_t top = 0; top < 1U << 20; ++top) {
    for (const uint32_t low : {0x000U, 0x001U, 0xfffU}) {
      const auto value = dl::same_bits<float>(top << 12 | low);
      count += !same(float(Ours(value)), float(Theirs(value)));
    }
  }
  return count;
}

}  // namespace

TEST_CASE("f16 converts as CUDA's does") { CHECK(disagreements<dl::Half, __half>() == 0); }
TEST_CASE("bf16 converts as CUDA's does") { CHECK(disagreements<dl::BFloat16, __nv_bfloat16>() == 0); }
TEST_CASE("e4m3 converts as CUDA's does") { CHECK(disagreements<dl::Fp8E4M3, __nv_fp8_e4m3>() == 0); }
TEST_CASE("e5m2 converts as CUDA's does") { CHECK(disagreements<dl::Fp8E5M2, __nv_fp8_e5m2>() == 0); }
