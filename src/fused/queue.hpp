// The gradients that deferred.cpp has put off, and the choice of kernels for them.
#pragma once

#include <algorithm>
#include <thread>

#include "fused/padding.hpp"
#include "fused/weight_product.hpp"

namespace dl::fused {

struct Queue {
  struct Product {
    WeightProduct operands;
    Tensor gradient, dbias;
    bool settled = false;
  };
  struct Sum {
    Tensor partials, total;
  };
  struct Folded {
    Tensor sums, gain, weight, dgain, dweight, ddown;
  };

  DType type;  // of the layers. A queue has one, one device, and one thread that adds to it.
  Device device;
  std::thread::id thread;
  Padding padding;  // of the products' operands
  std::vector<Product> products;
  std::vector<Sum> sums;
  std::vector<Folded> folded;  // these need the sums
  std::vector<Tensor> results, kept;
};

// An optimizer's step. Each parameter whose update rides on its gradient is left with a count of 0.
struct Step {
  UpdateStep step;
  std::vector<UpdateSlot> slots;
  const std::vector<Tensor>& gradients;
  bool has_ended = false;  // a kernel has moved every parameter and counted the step

  UpdateSlot* slot_of(const Tensor& gradient) {
    const auto found = std::ranges::find(gradients, gradient.storage(), &Tensor::storage);
    return found == gradients.end() ? nullptr : &slots[found - gradients.begin()];
  }
};

// Starts the kernels that fill the queue's results. With a `step`, they may move its parameters too.
void run_work(Queue& work, Step* step);

}  // namespace dl::fused
