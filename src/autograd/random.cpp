#include "autograd/random.hpp"

#include "autograd/graph.hpp"
#include "autograd/require.hpp"
#include "backend/backend.hpp"

namespace dl {
namespace {

// Seeds are flipped, so that this stream is not the one that a Batches with the same seed shuffles by.
KeySource host_keys{~uint64_t{0}, 0};

Tensor draw(Shape shape, bool normal, double low, double spread, DType dtype, Device device) {
  if (device != Device::cpu) capture::forbid("draw a key for uniform() or normal()");
  Tensor out = Tensor::empty(std::move(shape), dtype, device);
  const RandomJob job{normal, host_keys.next(), low, spread, out.count(), out.buffer()};
  if (out.count() > 0) backend::run(device, job);
  return out;
}

}  // namespace

Tensor full(const Shape& shape, double value, DType dtype, Device device) {
  return backend::collect(shape, {.number = value}, dtype, device);
}

Tensor ones(const Shape& shape, DType dtype, Device device) { return full(shape, 1, dtype, device); }

void manual_seed(uint64_t seed) { host_keys = {~seed, 0}; }

Tensor uniform(Shape shape, double low, double high, DType dtype, Device device) {
  return draw(std::move(shape), false, low, high - low, dtype, device);
}

Tensor normal(Shape shape, DType dtype, Device device) { return draw(std::move(shape), true, 0, 1, dtype, device); }

Tensor key_source(Device device) {
  const Tensor keys = Tensor::empty({4}, DType::u32);
  *keys.data<KeySource>() = {host_keys.next(), 0};
  return keys.to(device);
}

// Backward makes the same mask again from its key.
Tensor dropout(const Tensor& x, double probability, const Tensor& keys) {
  require_floating("dropout", x);
  require_dropout("dropout", probability, keys, x);
  const backend::Dropout drawn = backend::draw_dropout(probability, keys);
  return record("dropout", backend::apply(drawn, x), {x},
                [=](const Tensor& dy) { return Gradients{backend::apply(drawn, dy)}; });
}

}  // namespace dl
