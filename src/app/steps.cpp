#include "app/steps.hpp"

#include "tensor/replay.hpp"

namespace dl::app {

// A graph holds the gradients and activations of all its steps. For a larger model those would no longer stay in the
// L2 cache, which costs more than a bundle saves. A stream's ring may be too short for one.
Steps::Steps(Trainer& trainer, MakeStep make_step) : batches_(trainer.batches), one_(make_step(trainer)) {
  if (trainer.size.weights + trainer.size.activations > 500'000 || batches_.streams() || ranks().count > 1) return;
  bundle_ = replayed([one = one_] {
    for (int64_t i = 0; i < in_bundle; ++i) one();
  });
}

// Each place in a bundle that an epoch's short last batch could take would need a graph of its own.
void Steps::take(int64_t count) const {
  while (count > 0) {
    const bool bundles = bundle_ && count >= in_bundle && batches_.are_whole(in_bundle);
    bundles ? bundle_() : one_();
    count -= bundles ? in_bundle : 1;
  }
}

}  // namespace dl::app
