// For tests that train in their own process: a step and a recipe.
#pragma once

#include "app/trainer.hpp"
#include "app_support.hpp"

namespace dl::test {

inline app::Step plain_step(app::Trainer& t) {
  return replayed([&t] {
    const auto [x, y] = t.batches.next();
    t.optimizer.zero_grad();
    cross_entropy(t.model(x), y, {.meter = &t.meter}).backward();
    t.optimizer.step();
  });
}

inline app::Recipe tiny_recipe() { return {.width = 8, .hidden = 8, .depth = 1, .members = 2, .batch = 8, .lr = 0.05}; }

}  // namespace dl::test
