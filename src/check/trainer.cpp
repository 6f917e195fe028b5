#include "check/trainer.hpp"

#include "daylight.hpp"

namespace dl::check {

Trainer::Trainer(const TrainerOptions& o) {
  constexpr int64_t classes = 10;
  manual_seed(1);
  model.add(Linear(o.features, o.width));
  for (int64_t i = 0; i < o.depth; ++i) model.add(GatedBlock(o.width, o.hidden, Activation::gelu_tanh, o.dropout));
  model.add(RMSNorm(o.width));
  model.add(Linear(o.width, classes));
  model.to(o.device, o.precision);

  const Tensor features = normal({o.rows, o.features});
  Batches batches(features, argmax(slice(features, 1, 0, classes), 1),
                  {.size = o.batch, .device = o.device, .precision = o.precision});
  Optimizer optimizer = o.adam ? Optimizer(AdamW(model.parameters(), {.schedule = Schedule::cosine(100)}))
                               : Optimizer(SGD(model.parameters(), {.lr = 0.1}));
  step = [model = model, batches, optimizer]() mutable {
    const auto [x, y] = batches.next();
    optimizer.zero_grad();
    cross_entropy(model(x), y).backward();
    optimizer.step();
  };
  if (o.replay) step = replayed(step);
}

Tensor Trainer::weights() const {
  std::vector<Tensor> rows;
  for (const Parameter& parameter : model.parameters())
    rows.push_back(reshape(parameter.master().to(Device::cpu), {-1}));
  return concatenate(rows, 0);
}

}  // namespace dl::check
