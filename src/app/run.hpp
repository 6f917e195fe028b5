// All of a training run but its step: the data, progress, checkpoints and the files that it leaves. Under mpirun,
// rank 0 alone tests and writes.
#pragma once

#include "app/evaluate.hpp"
#include "app/progress.hpp"
#include "app/run_folder.hpp"
#include "app/trainer.hpp"

namespace dl::app {

class Run {
 public:
  explicit Run(const Options& options);  // a new run, or under --resume a saved one

  Trainer& trainer() { return trainer_; }
  bool done() const { return step_ == trainer_.steps; }

  // Does whatever is due, which is mostly nothing. After Ctrl-C it saves a checkpoint and throws Interrupted.
  void after_step();

  void finish();  // tests the model, writes the files and prints the results

 private:
  Options read_options(const Options& typed);
  void load_data();
  void begin();
  void restore();
  void require_same_run() const;

  void end_epoch(const Scores& scores);
  void stop_if_interrupted();

  TensorFile contents() const;
  Metadata record() const;
  void save_checkpoint();

  // Each of these is made from those above it.
  RunFolder folder_;
  std::optional<ModelFile> saved_;  // what --resume found
  std::optional<ModelFile> init_;   // the weights to start from
  Options options_;
  Dataset data_;
  std::string fingerprint_;
  Machine machine_;
  Trainer trainer_;
  Evaluator tester_;
  Progress progress_;

  int64_t step_ = 0, first_step_ = 0;
  Pace pace_;
  double started_ = 0, checkpoint_due_ = 0;
};

}  // namespace dl::app
