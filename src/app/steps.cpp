#include "app/steps.hpp"

#include "tensor/replay.hpp"

namespace dl::app {
namespace {

// To capture a bundle takes as long as it saves in some thousands of steps. Its graph holds the gradients and
// activations of all its steps, and those must still fit in the L2 cache. A stream's ring may be too short for one.
bool bundles_pay(const Trainer& trainer, int64_t planned) {
  const bool is_tiny = trainer.size.weights + trainer.size.activations <= 500'000;
  return planned >= 10'000 && is_tiny && !trainer.batches.streams() && ranks().count == 1;
}

}  // namespace

Steps::Steps(Trainer& trainer, MakeStep make_step, int64_t planned)
    : batches_(trainer.batches), one_(make_step(trainer)) {
  if (!bundles_pay(trainer, planned)) return;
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
