// Trains a model in memory. Nothing here touches a file, the console or a signal: see run.hpp for those.
#pragma once

#include "app/predictor.hpp"
#include "app/steps.hpp"
#include "app/validation.hpp"

namespace dl::app {

// What a recipe comes to on some data.
struct Plan {
  Plan(const Recipe& given, const Dataset& data, const ModelFile* init = nullptr);
  bool validates() const { return !folds.empty(); }  // if not, it trains on all rows for exactly recipe.steps

  Recipe recipe;  // settled
  Architecture architecture;
  std::vector<Fold> folds;
  bool is_too_small = false;  // it would validate, but for the lack of rows
};

// The members take their steps side by side, and are validated together.
class Training {
 public:
  // `data` must outlive it. `init` gives the first weights.
  Training(const Dataset& data, const Recipe& recipe, Machine machine, MakeStep make_step,
           const ModelFile* init = nullptr);

  // Takes from one to `most` steps. If the last of them is followed by a validation, returns its figures.
  std::optional<Figures> advance(int64_t most);
  int64_t step() const { return step_; }
  bool done() const { return step_ == *plan.recipe.steps || choice_.should_stop != 0; }
  void check() const;  // waits for the device; throws NonFiniteLoss

  // The model so far: that of the kept weights, or without validation the latest. Throws if a weight is not finite.
  TensorFile result() const;
  const Choice& choice() const { return choice_; }

  // With result(), all that restore() needs.
  NamedTensors state() const;
  void restore(const ModelFile& checkpoint, int64_t step);

  Sequential latest_model() const;
  Trainer& first_trainer() const { return members_[0]->trainer; }
  LossMeter::Reading training_loss() const;  // the means over the members, since the last reset
  void reset_training_loss();

  const Plan plan;
  const Machine machine;

 private:
  struct Member {
    Member(const Recipe& recipe, const Plan& plan, Machine machine, const Examples& examples, const Tensor& rows)
        : trainer(recipe, machine, plan.architecture, examples, rows), rows(rows) {}
    Trainer trainer;
    Tensor rows;  // that it trains on; undefined for all
    std::optional<Steps> steps;
    std::optional<Validator> validator;
    Step follow;  // the validator's
  };

  void add_member(const Examples& examples, const ModelFile* init);
  bool has_small_members() const { return plan.architecture.parameters() / plan.architecture.members < 500'000; }
  bool uses_lanes() const;
  void for_each_member(const std::function<void(Member&)>& work);
  void take_steps(int64_t count);
  Figures validate();
  bool result_is_live() const { return !plan.validates() && !plan.recipe.balance; }

  const Dataset& data_;
  Tensor constant_;
  std::vector<std::unique_ptr<Member>> members_;  // a step refers to its trainer, which therefore cannot move
  int64_t step_ = 0;
  Choice choice_;
};

struct FitCallbacks {
  // Both are called every few steps, on the caller's thread. `validation` is there if one has just been made.
  std::function<void(const Training&, const std::optional<Figures>& validation)> progress;
  std::function<bool()> should_stop;  // if it says so, fit() returns the model so far
};

// The whole of a training, on data.train. It never looks at data.test.
Predictor fit(const Dataset& data, const Recipe& recipe, Machine machine, MakeStep make_step,
              const FitCallbacks& callbacks = {}, const ModelFile* init = nullptr);

}  // namespace dl::app
