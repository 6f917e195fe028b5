// All that a training step reads and changes.
#pragma once

#include "app/model.hpp"
#include "data/batches.hpp"
#include "data/dataset.hpp"
#include "nn/loss.hpp"
#include "nn/optimizer.hpp"
#include "ranks/buckets.hpp"

namespace dl::app {

// Roughly how many numbers of each kind a step works on.
struct StepSize {
  double weights, activations;
};

struct Trainer {
  // For one member. The recipe must be settled(). `subset` is as in BatchOptions.
  Trainer(const Recipe& recipe, Machine machine, const Architecture& architecture, const Examples& examples,
          const Tensor& subset = {}, Schedule (*cosine)(int64_t steps) = Schedule::cosine);

  // All that training changes, besides the weights and the position in the data.
  NamedTensors state() const;

  // Under mpirun, the gradients and rank 0's meter become those of the whole batch. Otherwise it does nothing.
  void combine_ranks();
  // For when state() is that of rank 0, as it is at the start and after a resume.
  void take_own_state();

  Machine machine;
  bool classifies;
  StepSize size;
  Sequential model;
  Batches batches;
  Optimizer optimizer;
  LossMeter meter;
  AllReduce* sums = nullptr;  // these two only under mpirun
  std::optional<Buckets> buckets;
};

// examples/train_mlp.cpp defines the step. Training, compare and bench are all handed that one.
using Step = std::function<void()>;
using MakeStep = Step (*)(Trainer&);

}  // namespace dl::app
