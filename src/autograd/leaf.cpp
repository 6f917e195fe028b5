// The gradient that a leaf keeps. Which tensor that is, or whether there is one, is state on the host, so a replayed
// step must say what it assumes about it and what it leaves behind.
#include "autograd/graph.hpp"
#include "backend/backend.hpp"

namespace dl {
namespace {

const Tensor& gradient_of(const std::shared_ptr<Node>& leaf) {
  if (capture::current() != 0 && leaf->set_in_capture != capture::current()) {
    const void* assumed = leaf->gradient.buffer().data;
    capture::replay_only_if([=] { return leaf->gradient.buffer().data == assumed; });
  }
  return leaf->gradient;
}

}  // namespace

void set_gradient(const std::shared_ptr<Node>& leaf, const Tensor& gradient) {
  leaf->gradient = gradient;
  leaf->set_in_capture = capture::current();
  capture::on_replay([=] { leaf->gradient = gradient; });
}

// Later gradients are added in place, so the first must not share its memory with anything else.
void add_gradient(const std::shared_ptr<Node>& leaf, Tensor gradient) {
  const Tensor& sum = gradient_of(leaf);
  if (sum.defined()) {
    backend::binary(math::Add{}, backend::dense(sum), backend::dense(gradient), sum);
    return;
  }
  if (gradient.shares_memory() || gradient.dtype() != leaf->dtype) gradient = backend::clone(gradient, leaf->dtype);
  set_gradient(leaf, gradient);
}

Tensor Tensor::grad() const { return is_leaf(*this) ? gradient_of(node) : Tensor(); }

void Tensor::zero_grad() const {
  if (is_leaf(*this)) set_gradient(node, {});
}

}  // namespace dl
