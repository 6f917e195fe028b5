// Batches, and random numbers.
#include <numeric>

#include "check/compare.hpp"
#include "support.hpp"
#include "tensor/raw.hpp"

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

TEST_ON_ALL_DEVICES("a subset serves its own rows alone, whether the data is streamed or not") {
  const Values chosen = {3, 3, 8, 20, 21, 30, 36};
  const auto subset = [](const Values& rows) { return Tensor::from(rows, {std::ssize(rows)}, DType::i32); };
  Batches on_cpu = numbered(37, {.size = 3, .subset = subset(chosen)});
  Values order = one_epoch(on_cpu);
  for (const size_t room : {0, 1}) {
    Batches batches = numbered(37, {.size = 3, .device = device, .device_bytes = room, .subset = subset(chosen)});
    CHECK(batches.streams() == (room == 1 && device != Device::cpu));
    CHECK(one_epoch(batches) == order);
  }
  CHECK(order != chosen);
  std::sort(order.begin(), order.end());
  CHECK(order == chosen);
  for (const Tensor& bad : {subset({37}), subset({-1}), subset({}), ones({2})}) {
    CHECK_ERROR(numbered(37, {.device = device, .subset = bad}), "subset", "0 to 36");
  }
}

TEST_ON_ALL_DEVICES("seek goes where that many batches would have led") {
  Batches walked = numbered(10, {.size = 4, .device = device}), sought = numbered(10, {.size = 4, .device = device});
  for (int i = 0; i < 5; ++i) walked.next();
  sought.seek(5);
  for (int i = 0; i < 3; ++i) CHECK(sought.next().y.values() == walked.next().y.values());
}

TEST_CASE("batches are whole up to an epoch's short last one") {
  const Tensor rows = Tensor::zeros({10, 1});
  CHECK(Batches(rows, {}, {.size = 5}).are_whole(100));
  Batches ragged(rows, {}, {.size = 3});
  CHECK(ragged.are_whole(3));
  CHECK(!ragged.are_whole(4));
  ragged.seek(6);
  CHECK(ragged.are_whole(1));
  CHECK(!ragged.are_whole(2));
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

TEST_ON_ALL_DEVICES("a column of large numbers keeps its last digits") {
  Values times = counting(10), expected = times;
  for (double& time : times) time += 1.7e9;
  for (double& value : expected) value = (value - 4.5) / 2;
  for (const DType stored : {DType::f64, DType::i32}) {
    for (const Precision precision : {Precision::f32, Precision::bf16}) {
      Batches batches(Tensor::from(times, {10, 1}, stored), {},
                      {.device = device,
                       .precision = precision,
                       .shuffle = false,
                       .mean = Tensor::from({1.7e9 + 4.5}, {1}, DType::f64),
                       .std = Tensor::from({2}, {1}, DType::f64)});
      CHECK(batches.next().x.values() == expected);
    }
  }
}

TEST_ON_ALL_DEVICES("ids come out as they went in") {
  const auto served = [&](const Values& ids, Precision precision) {
    const BatchOptions options{.device = device, .precision = precision, .shuffle = false};
    const Tensor x = Batches(Tensor::from(ids, {1, 3}, DType::i32), {}, options).next().x;
    CHECK(x.values() == ids);
    return x.dtype();
  };
  CHECK(served({257, 1001, 50'257}, Precision::bf16) == DType::i32);
  CHECK(served({0, 1, 70'000}, Precision::f16) == DType::i32);
  CHECK(served({0, 1, 16'777'217}, Precision::f32) == DType::i32);
  CHECK(served({257, 1001, 50'257}, Precision::f32) == DType::f32);
}

TEST_ON_ALL_DEVICES("the parts of a batch make up the whole, and a part without rows has no share") {
  for (const size_t cap : {0, 1}) {
    Batches whole = numbered(9, {.size = 7});
    std::vector<Batches> parts;
    for (int part = 0; part < 3; ++part) {
      parts.push_back(numbered(9, {.size = 7, .device = device, .device_bytes = cap, .part = part, .parts = 3}));
    }
    for (int i = 0; i < 6; ++i) {
      const Values expected = whole.next().y.values();
      Values joined;
      for (Batches& part : parts) {
        const Values rows = part.next().y.values();
        if (part.share() == 0) continue;
        CHECK(part.share() == static_cast<double>(rows.size()) / static_cast<double>(expected.size()));
        joined.insert(joined.end(), rows.begin(), rows.end());
      }
      CHECK(joined == expected);
    }
  }
}

TEST_ON_GPUS("data over the cap is streamed, in the very batches that it would give on the card") {
  const Tensor pixels = cast(uniform({203, 21}, 0, 256), DType::u8), targets = normal({203, 2});
  for (const size_t cap : {1, 3000}) {  // one batch to a chunk, and three
    BatchOptions options{8, device, Precision::bf16, true, 5, uniform({21}, 0, 99), uniform({21}, 50, 99)};
    Batches resident(pixels, targets, options);
    options.device_bytes = cap;
    const size_t before = memory_use(device).live;
    Batches streamed(pixels, targets, options);
    CHECK(memory_use(device).live - before < pixels.bytes() + targets.bytes());
    CHECK(streamed.streams());
    CHECK(!resident.streams());

    // Earlier batches fade in the sums, so that their order counts. Nothing waits for the device.
    const auto sums_of = [&](Batches& batches) {
      const Tensor sums = Tensor::zeros({2}, DType::f32, device);
      const auto add = [&] {
        const auto [x, y] = batches.next();
        const Tensor both = concatenate({reshape(cast(sum(x), DType::f32), {1}), reshape(sum(y), {1})}, 0);
        raw::copy({2}, raw::dense(sums), raw::dense(sums * 0.99 + both));
      };
      const auto one = replayed(add), four = replayed([&] { add(), add(), add(), add(); });
      for (int i = 0; i < 30; ++i) one();
      for (int i = 0; i < 3; ++i) add();
      for (const int64_t batch : {77, 4, 25}) {
        batches.seek(batch);
        for (int i = 0; i < 5; ++i) four();
      }
      return sums.values();
    };
    CHECK(sums_of(streamed) == sums_of(resident));
    for (int i = 0; i < 30; ++i) CHECK(streamed.next().x.values() == resident.next().x.values());
  }
}

TEST_ON_GPUS("a replayed step cannot take more batches than a stream holds") {
  Batches batches = numbered(50, {.size = 2, .device = device, .device_bytes = 1});
  const auto five = [&] {
    for (int i = 0; i < 5; ++i) batches.next();
  };
  CHECK_ERROR(replayed(five)(), "streamed", "at most 4");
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

TEST_ON_ALL_DEVICES("a replayed step draws the noise that plain calls would, whatever else draws in between") {
  const auto draws = [](Device where, bool replay) {
    Tensor noise;
    const std::function<void()> plain = [&] {
      noise = concatenate({normal({3}, DType::f32, where), uniform({3}, -1, 1, DType::f32, where)}, 0);
    };
    const std::function<void()> step = replay ? replayed(plain) : plain;
    std::vector<Values> all;
    manual_seed(5);
    for (int i = 0; i < 8; ++i) {
      if (i == 3) all.push_back(normal({2}).values());
      if (i == 6) manual_seed(6);
      step();
      all.push_back(noise.values());
    }
    return all;
  };
  const std::vector<Values> replays = draws(device, true);
  CHECK(replays[1] != replays[2]);
  CHECK(replays == draws(device, false));
  CHECK(replays == draws(Device::cpu, false));
}

TEST_ON_ALL_DEVICES("a replayed step that begins with a seed repeats its noise") {
  Tensor noise;
  const auto step = replayed([&] { manual_seed(5), noise = uniform({3}, 0, 1, DType::f32, device); });
  for (int i = 0; i < 3; ++i) step();
  manual_seed(5);
  CHECK(noise.values() == uniform({3}, 0, 1).values());
}
