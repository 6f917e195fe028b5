// All that a training step reads and changes.
#pragma once

#include "app/model.hpp"
#include "data/batches.hpp"
#include "nn/loss.hpp"
#include "nn/optimizer.hpp"
#include "ranks/buckets.hpp"

namespace dl::app {

struct Trainer {
  // Without --batch, --epochs or --steps, the number of rows decides them.
  Trainer(const Options& options, Machine machine, const Architecture& architecture, const Examples& examples,
          Schedule (*cosine)(int64_t steps) = Schedule::cosine);

  // All that training changes, besides the weights and the position in the data.
  NamedTensors state() const;

  // Under mpirun, the gradients and rank 0's meter become those of the whole batch. Otherwise it does nothing.
  void combine_ranks();
  // For when state() is that of rank 0, as it is at the start and after a resume.
  void take_own_state();

  Machine machine;
  Architecture architecture;
  bool classifies;
  int64_t batch;
  Sequential model;
  Batches batches;
  int64_t steps;  // of the whole run
  Optimizer optimizer;
  LossMeter meter;
  AllReduce* sums = nullptr;  // these two only under mpirun
  std::optional<Buckets> buckets;
};

// examples/train_mlp.cpp defines the step. Training, compare and bench are all handed that one.
using Step = std::function<void()>;
using MakeStep = Step (*)(Trainer&);

// The host can queue steps far faster than a GPU runs them. Waiting after each one would leave the GPU idle, and
// never waiting would make Ctrl-C slow. So the host waits about ten times a second, and all
// ranks do so after the same steps.
class Pace {
 public:
  explicit Pace(Device device);

  bool count_step();  // true when it has waited for the device
  double seconds_per_step() const { return seconds_per_step_; }

 private:
  Device device_;
  int64_t stride_ = 1, queued_ = 0;
  double last_wait_, seconds_per_step_ = 0;
};

// Says where the time of one step goes. This trains the model a little further.
void profile_step(Trainer& trainer, MakeStep make_step);

}  // namespace dl::app
