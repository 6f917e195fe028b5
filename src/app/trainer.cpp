#include "app/trainer.hpp"

#include "math/random.hpp"
#include "ops/random.hpp"

namespace dl::app {
namespace {

StepSize size_of_step(const Architecture& a, int64_t batch) {
  const int64_t per_row = a.inputs + a.depth * (a.width + a.hidden) + a.width + a.outputs;
  const int64_t weights = a.parameters() / a.members;
  return {static_cast<double>(weights), static_cast<double>(batch) * static_cast<double>(per_row)};
}

Sequential new_model(const Recipe& recipe, Machine machine, const Architecture& a, StepSize size) {
  const double weights = size.weights * static_cast<double>(a.members);
  // Each weight has a gradient and two averages. For a card, the host only draws the first weights.
  require_host_memory(machine.device == Device::cuda ? 4 * weights : 16 * weights + 4 * size.activations);
  return build_member(a, machine, *recipe.dropout, recipe.seed);
}

Optimizer new_optimizer(const Recipe& r, const Module& model, Schedule schedule) {
  const double lr = *r.lr, decay = *r.weight_decay;
  if (r.optimizer == "sgd")
    return SGD(model.parameters(), {.lr = lr, .weight_decay = decay, .clip = r.clip, .schedule = schedule});
  return AdamW(model.parameters(),
               {.lr = lr, .beta2 = r.beta2, .weight_decay = decay, .clip = r.clip, .schedule = schedule});
}

}  // namespace

Trainer::Trainer(const Recipe& recipe, Machine machine, const Architecture& architecture, const Examples& examples,
                 const Tensor& subset, Schedule (*cosine)(int64_t))
    : machine(machine),
      classifies(!is_floating(examples.targets.dtype())),
      size(size_of_step(architecture, *recipe.batch)),
      model(new_model(recipe, machine, architecture, size)),
      batches(examples.features, examples.targets,
              {*recipe.batch, machine.device, machine.precision, !recipe.no_shuffle, static_cast<uint64_t>(recipe.seed),
               examples.mean, examples.std, machine.data_bytes, ranks().own, ranks().count, subset}),
      optimizer(new_optimizer(recipe, model, recipe.schedule == "cosine" ? cosine(*recipe.steps) : Schedule{})),
      meter(machine.device) {
  if (ranks().count == 1) return;
  ranks().require_same("model and --precision", describe(architecture) + name_of(machine.precision));
  sums = &all_reduce(machine.device);
  buckets.emplace(model.parameters(), *sums, [this] { return batches.share(); });
}

void Trainer::combine_ranks() {
  if (!buckets) return;
  if (batches.share() == 0) meter.reset();
  sums->start(meter.state().buffer(), meter.state().count());
  // A checkpoint holds rank 0's fp8 ranges alone, so all ranks go by those: the others add zeros.
  for (const auto& [name, ranges] : model.state()) {
    if (!name.ends_with("fp8_ranges")) continue;
    if (!ranks().leads()) driver(machine.device).fill(ranges.buffer().data, 0, ranges.bytes());
    sums->start(ranges.buffer(), ranges.count());
  }
  buckets->finish();
  if (!ranks().leads()) meter.reset();
}

// With the same keys, all ranks would drop the same elements of their rows.
void Trainer::take_own_state() {
  if (ranks().leads()) return;
  meter.reset();
  for (const auto& [name, keys] : model.state()) {
    if (!name.ends_with("keys")) continue;
    const Tensor on_host = keys.to(Device::cpu);
    uint64_t& seed = on_host.data<KeySource>()->seed;
    seed = random_bits(~seed, ranks().own);
    keys.copy_from(on_host);
  }
}

NamedTensors Trainer::state() const {
  NamedTensors all = {{"meter", meter.state()}};
  for (const auto& [name, tensor] : model.state()) all["model." + name] = tensor;
  for (const auto& [name, tensor] : optimizer.state()) all["optimizer." + name] = tensor;
  return all;
}

}  // namespace dl::app
