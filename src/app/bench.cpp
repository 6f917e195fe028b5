// The bench command: the time of one whole training step, on random bytes.
#include <fmt/format.h>

#include <algorithm>

#include "app/commands.hpp"
#include "app/console.hpp"
#include "app/steps.hpp"
#include "app/summary.hpp"
#include "math/random.hpp"
#include "tensor/storage.hpp"

namespace dl::app {
namespace {

constexpr int64_t endless = int64_t{1} << 40;  // steps

struct Workload {
  Architecture architecture;
  int64_t batch;

  // Of the matrix products. Backward has two for each one of forward, but the input needs no gradient.
  double operations() const {
    const Architecture& a = architecture;
    const int64_t per_row = 6 * (a.depth * a.block_weights() + a.width * a.outputs) + 4 * a.inputs * a.width;
    return static_cast<double>(batch) * static_cast<double>(per_row);
  }
};

Workload parse_workload(const std::string& text) {
  const Metadata named = {{"small", "784,256,512,2,10,256,geglu"},
                          {"narrow", "64,64,128,3,10,262144,swiglu"},
                          {"medium", "784,1024,2816,4,10,4096,swiglu"},
                          {"large", "784,4096,14336,2,10,8192,swiglu"}};
  std::istringstream list(named.contains(text) ? named.at(text) : text);
  std::vector<std::string> parts;
  for (std::string part; std::getline(list, part, ',');) parts.push_back(part);
  if (parts.size() != 7) {
    fail<InputError>("the workload '", text,
                     "' must be small, narrow, medium, large or inputs,width,hidden,depth,classes,batch,block");
  }
  const auto size = [&](int place, const std::string& name, int64_t low = 1, int64_t high = largest_size) {
    return parse_whole("the workload's " + name, parts[place], low, high);
  };
  return {{size(0, "inputs"), size(1, "width"), size(2, "hidden"), size(3, "depth", 0, largest_depth),
           size(4, "classes"), block_kind(parts[6], "the workload")},
          size(5, "batch", 1, 1 << 29)};
}

// Whole batches only, so that every step is the same. One class means regression.
Examples random_examples(const Workload& workload) {
  const Architecture& a = workload.architecture;
  const int64_t rows = std::max<int64_t>((60000 + workload.batch - 1) / workload.batch, 2) * workload.batch;
  require_host_memory(static_cast<double>(rows * a.inputs));
  Examples examples{.features = Tensor::empty({rows, a.inputs}, DType::u8)};
  examples.mean = examples.std = Tensor::from(std::vector(a.inputs, 127.5), {a.inputs}, DType::f64);
  auto* bytes = examples.features.data<uint8_t>();
  for (int64_t i = 0; i < rows * a.inputs; ++i) bytes[i] = static_cast<uint8_t>(quick_bits(1, i));

  std::vector<double> targets(rows);
  for (int64_t i = 0; i < rows; ++i) {
    targets[i] = a.outputs == 1 ? random_normal(2, i) : static_cast<double>(random_bits(2, i) % a.outputs);
  }
  examples.targets = a.outputs == 1 ? Tensor::from(targets, {rows, 1}) : Tensor::from(targets, {rows}, DType::i32);
  return examples;
}

// The median of seven runs that take about a second in all. The host waits for the device only between runs.
double seconds_per_step(const Steps& steps, Device device) {
  const auto mean_of = [&](int64_t count) {
    const double start = now();
    steps.take(count);
    synchronize(device);
    return ranks().largest(now() - start) / static_cast<double>(count);
  };
  mean_of(1);  // allocates, and captures the graph
  int64_t count = 1;
  double estimate = mean_of(count);
  while (estimate * static_cast<double>(count) < 0.05) estimate = mean_of(count *= 2);

  std::vector<double> times(estimate > 1 ? 3 : 7);
  for (double& time : times) time = mean_of(std::max<int64_t>(std::llround(0.14 / estimate), 1));
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

}  // namespace

void bench(const Options& options, MakeStep make_step) {
  const Workload workload = parse_workload(options.workload);
  Examples examples;
  const Machine machine = start_machine(options, [&] { examples = random_examples(workload); });

  Recipe recipe = options;
  recipe.batch = workload.batch;
  recipe.lr = recipe.lr.value_or(1e-4);  // there is no warm-up to protect a large model
  // All but 5% of a run's steps are on the cosine, so those are the ones to time.
  const auto endless_cosine = [](int64_t) { return Schedule{.steps = endless, .warm_up = 0}; };
  Trainer trainer(settled(recipe, examples.rows()), machine, workload.architecture, examples, {}, endless_cosine);

  reset_peak_memory(machine.device);
  const double seconds = seconds_per_step(Steps(trainer, make_step, endless), machine.device);
  say_if_choice_falls_short(machine);
  trainer.optimizer.check();  // a step that skips its update is not the one to time
  const double peak_mb = static_cast<double>(memory_use(machine.device).peak) / 1e6;
  const double tflops = workload.operations() / seconds / 1e12;
  if (options.profile) profile_step(trainer, make_step);

  if (options.json) {
    print_json(machine,
               {{"workload", options.workload}, {"step_us", seconds * 1e6}, {"tflops", tflops}, {"peak_mb", peak_mb}});
  } else {
    print(fmt::format("{}: {:.1f} us a step, {:.3g} TFLOP/s, {:.0f} MB at the peak\n", options.workload, seconds * 1e6,
                      tflops, peak_mb));
  }
}

}  // namespace dl::app
