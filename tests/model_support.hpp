// A stack of residual blocks with made-up weights and data, for the tests of the fused paths.
#pragma once

#include <utility>

#include "check/compare.hpp"
#include "fused/stack_jobs.hpp"
#include "support.hpp"

namespace dl::test {

struct Model {
  int64_t rows, inputs, width, hidden, depth, outputs;  // no inputs: no first Linear; no outputs: no last one
  bool gated = true;
  double dropout = 0;
  Activation activation = Activation::silu;
};

struct Run {
  Run(const Model& m, Device device, Precision precision) {
    manual_seed(3);
    if (m.inputs > 0) model.add(Linear(m.inputs, m.width));
    Sequential blocks;
    for (int i = 0; i < m.depth; ++i) blocks.add(ResidualBlock(m.width, m.hidden, m.activation, m.gated, m.dropout));
    model.add(blocks);
    if (m.outputs > 0) model.add(RMSNorm(m.width)), model.add(Linear(m.width, m.outputs));
    // Gains of 1 would hide a mistake, and all types hold these numbers.
    for (const Parameter& p : model.parameters()) {
      p.assign(round((p.master().rank() == 1 ? uniform(p.master().shape(), 0.5, 1.5) : p.master()) * 128) / 128);
    }
    model.to(device, precision);
    const auto made_up = [&](int64_t cols) { return (round(normal({m.rows, cols}) * 16) / 16).to(device); };
    x = cast(made_up(m.inputs > 0 ? m.inputs : m.width), dtype_of(precision));
    if (m.inputs == 0) x.requires_grad();
    target = cast(made_up(m.outputs > 0 ? m.outputs : m.width), compute_type(x.dtype()));
  }

  Tensor pass() const {
    const Tensor y = model(x);
    y.buffer();  // or a stack or a head would take the loss and backward into its kernel
    mse(y, target).backward();
    return y.detach();
  }

  std::vector<Tensor> results() const {
    std::vector<Tensor> all{pass()};
    if (x.tracks_grad()) all.push_back(x.grad());
    for (const Parameter& p : model.parameters()) all.push_back(p.grad());
    return all;
  }

  Sequential model;
  Tensor x, target;
};

inline bool has_stack(Device device) {
  const Profile profile;
  Run({1, 8, 8, 8, 1, 2}, device, Precision::f16).pass();
  if (jobs_named(profile, "stack") == 0) skip();
  return jobs_named(profile, "stack") > 0;
}

// Each layer rounds about ten times on the way there and back, and the errors add as a random walk's steps do.
inline void check_model(const Model& m, Device device, Precision precision, const char* kernels,
                        const std::map<std::string, int>& jobs) {
  const std::vector<Tensor> want = Run(m, Device::cpu, Precision::f64).results();
  choose_kernels(kernels);
  const Profile profile;
  Run run(m, device, precision);
  if (precision == Precision::f16)
    run.model.state().at("loss_scale").copy_from(Tensor::from({256, 0}, {2}, DType::f64));
  const std::vector<Tensor> got = run.results();
  for (const auto& job : jobs) CHECK_MESSAGE(jobs_named(profile, job.first) == job.second, job.first);
  const double allowed = std::sqrt(10.0 * double(m.depth + 2)) * check::unit_roundoff(dtype_of(precision));
  for (size_t i = 0; i < got.size(); ++i)
    CHECK_MESSAGE(distance(got[i], want[i]) < allowed, "tensor ", i, " of width ", m.width);
}

inline int riding_updates = 0;
inline bool count_updates(const Launcher& launcher, Device, const char* name, const void* job) {
  const auto count = [](const auto& gradients) {
    for (const auto& gradient : gradients) riding_updates += gradient.target.slot.master != nullptr ? 1 : 0;
  };
  if (name == std::string(LargeGradientsJob::name)) count(static_cast<const LargeGradientsJob*>(job)->products);
  if (name == std::string(SmallGradientsJob::name)) count(static_cast<const SmallGradientsJob*>(job)->gradients);
  return launcher.start(job);
}

// Three steps. Reading a gradient before the step makes it take the ordinary path.
template <typename Kind>
std::vector<Tensor> trained(const Model& m, Device device, Precision precision, bool reads_first, bool replay,
                            bool rides) {
  const Run run(m, device, precision);
  const std::vector<Parameter> parameters = run.model.parameters();
  for (const Parameter& p : parameters) p.to(device, precision);  // in f16, without a loss scale
  Kind optimizer(parameters, {.lr = 0.01});
  std::function<void()> step = [&] {
    optimizer.zero_grad();
    run.pass();
    if (reads_first) parameters[1].grad().buffer(), parameters.back().grad().buffer();
    optimizer.step();
  };
  if (replay) step = replayed(step);
  riding_updates = 0;
  const auto before = std::exchange(watch_launcher, count_updates);
  step();
  watch_launcher = before;
  CHECK((riding_updates > 0) == (rides && !reads_first));
  step();
  parameters[2].grad().values();  // a read between two steps must not stick
  step();
  CHECK(optimizer.steps() == 3);
  CHECK(optimizer.state().at("updates").values() == std::vector<double>(parameters.size(), 3));
  std::vector<Tensor> all;
  for (const Parameter& p : parameters) {
    CHECK(check::same_bytes(p.value(), cast(p.master(), p.value().dtype())));
    all.insert(all.end(), {p.master(), p.grad()});
  }
  return all;
}

// The two paths differ in the last bits of a master, which may round its copy the other way.
template <typename Kind>
void check_update(const Model& m, Device device, bool rides = true, std::optional<Precision> chosen = {}) {
  const Precision precision = chosen.value_or(best_precision(device));
  const std::vector<Tensor> ordinary = trained<Kind>(m, device, precision, true, false, rides);
  const std::vector<Tensor> eager = trained<Kind>(m, device, precision, false, false, rides);
  const std::vector<Tensor> replay = trained<Kind>(m, device, precision, false, true, rides);
  for (size_t i = 0; i < eager.size(); ++i) {
    CHECK_MESSAGE(distance(eager[i], ordinary[i]) < check::unit_roundoff(DType::bf16), "tensor ", i, " of width ",
                  m.width);
    CHECK_MESSAGE(check::same_bytes(replay[i], eager[i]), "tensor ", i, " of width ", m.width);
  }
}

}  // namespace dl::test
