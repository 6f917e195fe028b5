// Reverse-mode automatic differentiation. Each op runs at once and leaves a node that can turn the gradient of its
// output into the gradients of its inputs. backward() calls the nodes, last one first.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "tensor/tensor.hpp"

namespace dl {

using Gradients = std::vector<Tensor>;  // one for each input; undefined where there is none
using Backward = std::function<Gradients(const Tensor& dy)>;

struct Node {
  ~Node();

  const char* name = nullptr;  // of the op; none for a leaf
  int64_t order = 0;           // when it was made, so every input has a smaller one
  Shape shape;                 // of the gradient that it takes
  DType dtype = DType::f32;
  std::vector<std::shared_ptr<Node>> inputs;
  Backward backward;
  Gradients when_root;  // what backward would return for dy = 1, if forward had it at hand

  // Leaves only.
  Tensor gradient;
  Tensor loss_scale;           // see LossScale in math/update.hpp
  int64_t set_in_capture = 0;  // the capture that last set the gradient
  // If set, it gets each gradient as soon as an op has made it, still scaled, and the leaf keeps none. See day 19.
  std::function<void(const Tensor&)> take_gradient;
};

// Returns `output`, joined to the graph if any input is in it.
Tensor record(const char* name, Tensor output, const std::vector<Tensor>& inputs, Backward backward);
bool is_recorded(const std::vector<Tensor>& inputs);  // whether record() would

inline bool is_leaf(const Tensor& tensor) { return tensor.node && tensor.node->name == nullptr; }
void add_gradient(const std::shared_ptr<Node>& leaf, Tensor gradient);
void set_gradient(const std::shared_ptr<Node>& leaf, const Tensor& gradient);

// While one of these lives, ops on this thread record nothing.
class NoGrad {
 public:
  NoGrad();
  ~NoGrad();

 private:
  bool was_recording_;
};

// While one of these lives, the first op to make a NaN, forward or backward, throws an error that names it.
class DetectNan {
 public:
  DetectNan();
  ~DetectNan();

 private:
  bool was_detecting_;
};

}  // namespace dl
