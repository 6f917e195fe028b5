// Optimizers. Make one after model.to(), since its state lives beside the parameters.
#pragma once

#include "math/update.hpp"
#include "nn/parameter.hpp"

namespace dl {

// A loss was NaN or infinite. The weights are as they were before that step.
struct NonFiniteLoss : Error {
  using Error::Error;
};

class Optimizer {
 public:
  void zero_grad() const;
  // Moves every parameter that has a gradient. It calls check(): each time on a CPU, and now and then on a GPU.
  void step();
  void check() const;  // waits for the device; throws NonFiniteLoss with the step's number, counted from 1

  void set_lr(double lr);  // a replayed step sees it too
  int64_t steps() const;   // waits for the device

  NamedTensors state() const;  // all that step() changes besides the model; restore it with Tensor::copy_from()

 protected:
  Optimizer(std::vector<Parameter> parameters, double lr, UpdateRule rule);

 private:
  std::vector<Parameter> parameters_;
  std::vector<Tensor> means_, squares_;
  UpdateRule rule_;
  Tensor state_;  // an UpdateState
  std::shared_ptr<int64_t> calls_ = std::make_shared<int64_t>(0);
};

// In both optimizers, weight decay applies to matrices only, and `clip` limits the gradients' global norm (0: never).
struct AdamWOptions {
  double lr = 1e-3;
  double beta1 = 0.9, beta2 = 0.999, eps = 1e-8;
  double weight_decay = 0.01;
  double clip = 0;
  Schedule schedule = {};
};

struct AdamW : Optimizer {
  explicit AdamW(std::vector<Parameter> parameters, const AdamWOptions& o = {})
      : Optimizer(std::move(parameters), o.lr, {true, o.beta1, o.beta2, o.eps, o.weight_decay, o.clip, o.schedule}) {}
};

struct SGDOptions {
  double lr = 1e-2;
  double momentum = 0.9;
  double weight_decay = 0;
  double clip = 0;
  Schedule schedule = {};
};

struct SGD : Optimizer {
  explicit SGD(std::vector<Parameter> parameters, const SGDOptions& o = {})
      : Optimizer(std::move(parameters), o.lr, {false, o.momentum, 0, 0, o.weight_decay, o.clip, o.schedule}) {}
};

}  // namespace dl
