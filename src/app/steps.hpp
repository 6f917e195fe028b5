// Takes any number of a trainer's steps, in as few launches as pays.
#pragma once

#include "app/trainer.hpp"

namespace dl::app {

// A card idles for a microsecond between two graphs, which is felt beside a tiny model's step. So in a long
// run those steps go several to a graph, a *bundle*. The results are the same.
class Steps {
 public:
  static constexpr int64_t in_bundle = 10;

  Steps(Trainer& trainer, MakeStep make_step, int64_t planned);  // the trainer must outlive it
  void take(int64_t count) const;

 private:
  const Batches& batches_;
  Step one_, bundle_;  // the latter only if it pays
};

}  // namespace dl::app
