#include <fmt/format.h>

#include <algorithm>

#include "check/trainer.hpp"
#include "check/trial.hpp"
#include "daylight.hpp"
#include "lesson/examine.hpp"
#include "lesson/plan.hpp"

namespace dl::lesson {
namespace {

using namespace check;

// The least of a few tries, since whatever else the machine does only ever adds time. The first try also loads the
// kernels. Slow work gets fewer tries.
double least_of(const std::function<double()>& seconds) {
  double least = seconds();
  for (int tries = 0; tries < 5 && tries * least < 0.02; ++tries) least = std::min(least, seconds());
  return least;
}

// For work so short that it must be timed many times over.
double seconds_each(Device device, const std::function<void()>& work) {
  work();
  const int repeats = driver(device).time(work)() < 0.005 ? 20 : 1;
  const auto repeated = [&] {
    for (int i = 0; i < repeats; ++i) work();
  };
  return least_of([&] { return driver(device).time(repeated)(); }) / repeats;
}

// An op with its inputs, which are made on the device, ready for the subject to run.
struct Workload {
  Workload(const Benchmark& benchmark, DType type, const Subject& subject) : op(find_op(benchmark.op)) {
    const Device device = subject.device;
    choose_kernels("best");
    for (const Input& input : op.inputs(benchmark.size)) {
      inputs.push_back(make_leaf(input, uniform(input.shape, input.low, input.high, type_of(input, type), device)));
    }
    const Tensor y = op.function(inputs);
    if (y.tracks_grad()) dy = uniform(y.shape(), -1, 1, y.dtype(), device);
    subject.choose();
  }

  Tensor forward() const {
    for (const Tensor& input : inputs) {
      if (input.tracks_grad()) input.zero_grad();
    }
    return op.function(inputs);
  }
  void backward(const Tensor& y) const { (op.is_root ? y : with_upstream(y, dy)).backward(); }

  const Op& op;
  Tensors inputs;
  Tensor dy;
};

// The device's time for the jobs that `work` starts, or 0 if the version has no part in them.
double job_seconds(const Subject& subject, const Op& op, const std::function<void()>& work) {
  const Profile profile;
  work();
  finish_deferred();
  const bool has_set_up = op.topic >= Topic::update;  // such as making an optimizer, which is not the day's work
  double seconds = 0;
  bool took_part = false;
  for (const Profile::Entry& entry : profile.entries) {
    took_part = took_part || subject.ran(entry);
    const bool counts = subject.day == hopper_day ? subject.ran(entry) : !has_set_up || entry.day == subject.day;
    if (counts) seconds += entry.seconds();
  }
  return took_part ? seconds : 0;
}

double forward_seconds(const Subject& subject, const Workload& w) {
  return least_of([&] { return job_seconds(subject, w.op, [&] { w.forward(); }); });
}

double flops(Size size) { return 2.0 * static_cast<double>(size.rows * size.width * size.outputs); }

// Bytes a second, read and written, of the driver's own copy.
double peak_bandwidth(Device device) {
  const Tensor from = uniform({int64_t{1} << 28}, -1, 1, DType::f32, device), to = empty_like(from);
  const auto copy = [&] { to.copy_from(from); };
  return 2 * static_cast<double>(from.bytes()) / least_of([&] { return driver(device).time(copy)(); });
}

// Operations a second of cuBLASLt on a large product.
double peak_product_rate(Device device, DType type) {
  const Benchmark product{"matmul", {4096, 4096, 4096}};
  const Workload workload(product, type, {device, 10, "library"});
  return flops(product.size) / seconds_each(device, [&] { workload.forward(); });
}

double peak_rate(Device device, Bound bound, DType type) {
  static std::map<std::pair<Bound, DType>, double> known;
  double& rate = known[{bound, bound == Bound::memory ? DType::f32 : type}];
  if (rate == 0) rate = bound == Bound::memory ? peak_bandwidth(device) : peak_product_rate(device, type);
  return rate;
}

// A first version may take seconds at the full size. Then it is timed on fewer rows.
Benchmark fitted(const Subject& subject, const Benchmark& full, DType type) {
  constexpr int fraction = 32;
  Benchmark part = full;
  part.size.rows /= fraction;
  const Workload w(part, type, subject);
  return fraction * forward_seconds(subject, w) > 0.1 ? part : full;
}

void time_benchmark(std::vector<Timing>& timings, const Subject& subject, Bound bound, const Benchmark& full,
                    DType type) {
  const Benchmark b = fitted(subject, full, type);
  const double top = peak_rate(subject.device, bound, type);
  const bool memory = bound == Bound::memory;
  const double unit = memory ? static_cast<double>(b.size.rows * b.size.width * size_of(type)) : flops(b.size);
  const auto note = [&](const char* direction, double work, double seconds) {
    if (seconds == 0) return;
    const std::string size =
        fmt::format("{}x{}{}", b.size.rows, b.size.width, memory ? "" : fmt::format("x{}", b.size.outputs));
    const double scale = memory ? 1e9 : 1e12;
    timings.push_back({fmt::format("{} {} {} {}", b.op, name_of(type), size, direction), seconds,
                       memory ? "GB/s" : "TFLOP/s", work * unit / seconds / scale, top / scale});
  };

  const Workload w(b, type, subject);
  if (b.together) {
    const auto both = [&] { w.backward(w.forward()); };
    if (job_seconds(subject, w.op, both) > 0)
      note("both ways", b.forward + b.backward, seconds_each(subject.device, replayed(both)));
    return;
  }
  note("forward", b.forward, forward_seconds(subject, w));
  if (b.backward == 0) return;
  note("backward", b.backward, least_of([&] {
         const Tensor y = w.forward();
         return job_seconds(subject, w.op, [&] { w.backward(y); });
       }));
}

Timing time_training(const Subject& subject) {
  subject.choose();
  const Precision precision = best_precision(subject.device);
  const Trainer trainer({subject.device, precision, true, true, 0, 4096, 256, 784, 256, 512, 2});
  return {fmt::format("a step of the default model in {}", name_of(precision)),
          seconds_each(subject.device, trainer.step)};
}

}  // namespace

std::vector<Timing> time_version(const Subject& subject) {
  poison_new_tensors(false);
  if (subject.day == replay_day) return {time_training(subject)};
  const Plan plan = plan_for(subject);
  std::vector<Timing> timings;
  for (const Benchmark& benchmark : plan.benchmarks) {
    for (const DType type : plan.timed_types) time_benchmark(timings, subject, plan.bound, benchmark, type);
  }
  return timings;
}

}  // namespace dl::lesson
