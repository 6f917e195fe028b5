// Batches, and random numbers.
#include <numeric>

#include "check/compare.hpp"
#include "support.hpp"

using namespace dl;
using Values = std::vector<double>;

namespace {

Values counting(int count) {
  Values values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

// Row i holds i, and has the label i.
Batches numbered(int rows, const BatchOptions& options) {
  return {Tensor::from(counting(rows), {rows, 1}, DType::u8), Tensor::from(counting(rows), {rows}, DType::u8), options};
}

Values one_epoch(Batches& batches) {
  Values order;
  for (int64_t i = 0; i < batches.per_epoch(); ++i) {
    const auto [x, y] = batches.next();
    CHECK(x.values() == y.values());
    for (const double row : y.values()) order.push_back(row);
  }
  return order;
}

}  // namespace

TEST_ON_ALL_DEVICES("each epoch serves every row once, in a new order that all devices agree on") {
  Batches batches = numbered(37, {.size = 8, .device = device}), on_cpu = numbered(37, {.size = 5});
  Batches other_seed = numbered(37, {.size = 8, .device = device, .seed = 1});
  CHECK(batches.per_epoch() == 5);
  const Values first = one_epoch(batches), second = one_epoch(batches);
  CHECK(first == one_epoch(on_cpu));
  CHECK(first != second);
  CHECK(first != one_epoch(other_seed));
  for (Values order : {first, second}) {
    CHECK(order != counting(37));
    std::sort(order.begin(), order.end());
    CHECK(order == counting(37));
  }
}

TEST_ON_ALL_DEVICES("without shuffling, rows come in order") {
  Batches batches = numbered(7, {.size = 3, .device = device, .shuffle = false});
  CHECK(one_epoch(batches) == counting(7));
  CHECK(batches.next().y.dtype() == DType::i32);
}

TEST_ON_ALL_DEVICES("seek goes where that many batches would have led") {
  Batches walked = numbered(10, {.size = 4, .device = device}), sought = numbered(10, {.size = 4, .device = device});
  for (int i = 0; i < 5; ++i) walked.next();
  sought.seek(5);
  for (int i = 0; i < 3; ++i) CHECK(sought.next().y.values() == walked.next().y.values());
}

TEST_ON_ALL_DEVICES("a batch is standardised before it is rounded") {
  const Tensor features = Tensor::from({1000 + 1, 5, 1000 + 2, 5}, {2, 2}, DType::f64);
  Batches batches(features, Tensor::from({0.1, 0.2}, {2, 1}, DType::f64),
                  {.device = device,
                   .precision = Precision::bf16,
                   .shuffle = false,
                   .mean = Tensor::from({1000, 4}, {2}, DType::f64),
                   .std = Tensor::from({2, INFINITY}, {2}, DType::f64)});
  const auto [x, y] = batches.next();
  CHECK(x.dtype() == DType::bf16);
  CHECK(x.values() == Values{0.5, 0, 1, 0});
  CHECK(y.values() == Values{0.1F, 0.2F});
}

TEST_ON_ALL_DEVICES("rows of bytes are gathered whole, at any width") {
  for (const int64_t width : {1, 15, 16, 784, 1031}) {
    const Tensor pixels = cast(uniform({6, width}, 0, 256), DType::u8);
    const Tensor mean = uniform({width}, 0, 100, DType::f64), deviation = uniform({width}, 50, 100, DType::f64);
    Batches batches(pixels, {},
                    {.device = device, .precision = Precision::bf16, .shuffle = false, .mean = mean, .std = deviation});
    CHECK(check::compare(batches.next().x, (cast(pixels, DType::f64) - mean) / deviation, {DType::bf16}) == "");
  }
}

// Each bound is five standard errors.
TEST_CASE("random numbers have the right distribution") {
  constexpr int64_t count = 40'000;
  const double error = 5 / std::sqrt(count);
  const Tensor even = uniform({count}, -1, 3), bell = normal({count});
  CHECK(max(even).item() <= 3);
  CHECK(max(-even).item() <= 1);
  CHECK(std::fabs(mean(even).item() - 1) < error * 4 / std::sqrt(12));
  CHECK(std::fabs(mean(bell).item()) < error);
  CHECK(std::fabs(mean(square(bell)).item() - 1) < error * std::sqrt(2));

  const Tensor kept = dropout(ones({count}), 0.2, key_source());
  CHECK(max(kept).item() == 1.25);
  CHECK(std::fabs(mean(equal(kept, 0)).item() - 0.2) < error * 0.4);
}

TEST_CASE("a seed repeats its draws") {
  manual_seed(3);
  const Values first = normal({4}).values(), second = normal({4}).values();
  manual_seed(3);
  CHECK(normal({4}).values() == first);
  CHECK(first != second);
}
