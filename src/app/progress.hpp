// How a run is going: a bar on a terminal, plain lines in a pipe, and the figures of each finished epoch.
#pragma once

#include "app/evaluate.hpp"
#include "app/trainer.hpp"

namespace dl::app {

struct Epoch {
  double step;                        // how many were done when it ended
  double train_loss, train_accuracy;  // means over its batches, while the weights were moving
  double test_loss, test_quality;
};

class Progress {
 public:
  Progress(const Trainer& trainer, const Encoding& encoding);

  void introduce() const;
  void show(int64_t step, double seconds_per_step);  // now and then, it reads the trainer's meter
  void add_epoch(const Epoch& epoch);

  std::string csv_header() const;
  std::string csv_line(size_t epoch) const;

  std::vector<Epoch> epochs;

 private:
  int64_t epoch_of(int64_t step) const;  // from 1
  std::string training_figures(int64_t step, double loss, double accuracy) const;

  const Trainer& trainer_;
  const Encoding& encoding_;
  double last_shown_, last_line_;
};

void say_notes(const Examples& examples);  // what the readers chose, and did to each column

}  // namespace dl::app
