#include "autograd/graph.hpp"

#include <algorithm>
#include <atomic>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "backend/fused.hpp"

namespace dl {
namespace {

using NodeList = std::vector<std::shared_ptr<Node>>;

thread_local bool recording = true;
thread_local bool detecting = false;

std::shared_ptr<Node> make_node(const char* name, const Tensor& tensor) {
  static std::atomic<int64_t> made = 0;
  auto node = std::make_shared<Node>();
  node->name = name;
  node->order = ++made;
  node->shape = tensor.shape();
  node->dtype = tensor.dtype();
  return node;
}

bool has_nan(const Tensor& tensor) {
  if (!tensor.defined()) return false;
  const std::vector<double> values = tensor.values();
  return std::any_of(values.begin(), values.end(), [](double value) { return std::isnan(value); });
}

void check_nan(const char* op, const char* pass, const std::vector<Tensor>& in, const std::vector<Tensor>& out) {
  backend::finish_weight_gradients();
  if (std::any_of(out.begin(), out.end(), has_nan) && std::none_of(in.begin(), in.end(), has_nan)) {
    fail(op, " made a NaN in its ", pass, " pass");
  }
}

// Every node that leads to the root, latest first: by a node's turn, all that use its output have had theirs.
NodeList nodes_behind(const std::shared_ptr<Node>& root) {
  NodeList nodes{root};
  std::unordered_set<const Node*> seen{root.get()};
  for (size_t i = 0; i < nodes.size(); ++i) {
    const Node& node = *nodes[i];
    if (node.name != nullptr && !node.backward) fail("backward: an earlier backward() has freed the op ", node.name);
    for (const auto& input : node.inputs) {
      if (input && seen.insert(input.get()).second) nodes.push_back(input);
    }
  }
  std::sort(nodes.begin(), nodes.end(), [](const auto& a, const auto& b) { return a->order > b->order; });
  return nodes;
}

// The scale of the first leaf that has one: a model in f16 gives all its parameters the same.
Tensor loss_scale_of(const NodeList& nodes) {
  for (const auto& node : nodes) {
    if (node->loss_scale.defined()) return node->loss_scale.view({});
  }
  return {};
}

// One backward pass.
class Sweep {
 public:
  void send(const std::shared_ptr<Node>& to, Tensor gradient) {
    if (to->take_gradient) return to->take_gradient(gradient);
    if (to->name == nullptr) return static_cast<void>(for_leaves_.emplace_back(to, std::move(gradient)));
    gradient = backend::cast(gradient, to->dtype);
    Tensor& sum = waiting_[to.get()];
    sum = sum.defined() ? backend::combine(math::Add{}, sum, gradient) : gradient;
  }

  void pass_on(const Node& node, const Gradients& gradients) {
    if (gradients.size() != node.inputs.size()) fail(node.name, ": backward must give a gradient for each input");
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (!node.inputs[i] || !gradients[i].defined()) continue;
      if (gradients[i].shape() != node.inputs[i]->shape) {
        fail(node.name, ": input ", i, " is ", describe(node.inputs[i]->shape), ", but its gradient is ",
             describe(gradients[i]));
      }
      send(node.inputs[i], gradients[i].detach());
    }
  }

  // Also frees what the op kept, so that memory comes back as the sweep goes.
  void visit(Node& node) {
    const auto entry = waiting_.extract(&node);
    if (entry) {
      const Gradients gradients = node.backward(entry.mapped());
      if (detecting) check_nan(node.name, "backward", {entry.mapped()}, gradients);
      pass_on(node, gradients);
    }
    node.backward = nullptr;
    node.when_root.clear();
    node.inputs.clear();
  }

  void deliver(const Tensor& loss_scale) {
    backend::finish_weight_gradients();
    if (loss_scale.defined() && !for_leaves_.empty()) unscale(loss_scale);
    for (auto& [leaf, gradient] : for_leaves_) add_gradient(leaf, std::move(gradient));
  }

 private:
  // All in one job, and in place where nothing else reads the gradient.
  void unscale(const Tensor& loss_scale) {
    DType type = DType::f32;
    for (const auto& [leaf, gradient] : for_leaves_) type = gradient.dtype() == DType::f64 ? DType::f64 : type;
    std::vector<Tensor> gradients;
    for (auto& [leaf, gradient] : for_leaves_) {
      if (gradient.shares_memory() || gradient.dtype() != type) gradient = backend::clone(gradient, type);
      gradients.push_back(gradient);
    }
    backend::pack_gradients(gradients, gradients, 1, loss_scale);
  }

  std::unordered_map<const Node*, Tensor> waiting_;
  std::vector<std::pair<std::shared_ptr<Node>, Tensor>> for_leaves_;  // not readable before deliver()
};

}  // namespace

// Left to itself, a long chain would free each node inside the destructor of the next, and overflow the stack.
Node::~Node() {
  backward = nullptr;
  NodeList doomed = std::move(inputs);
  while (!doomed.empty()) {
    const std::shared_ptr<Node> node = std::move(doomed.back());
    doomed.pop_back();
    if (node.use_count() != 1) continue;
    node->backward = nullptr;
    for (auto& input : node->inputs) doomed.push_back(std::move(input));
  }
}

bool is_recorded(const std::vector<Tensor>& inputs) {
  return recording && std::any_of(inputs.begin(), inputs.end(), [](const Tensor& x) { return x.tracks_grad(); });
}

Tensor record(const char* name, Tensor output, const std::vector<Tensor>& inputs, Backward backward) {
  if (detecting) check_nan(name, "forward", inputs, {output});
  output.node = nullptr;
  if (!is_recorded(inputs) || !is_floating(output.dtype())) return output;
  output.node = make_node(name, output);
  output.node->backward = std::move(backward);
  for (const Tensor& input : inputs) output.node->inputs.push_back(input.node);
  return output;
}

Tensor& Tensor::requires_grad() {
  if (!defined() || !is_floating(dtype_)) fail("requires_grad: needs a floating-point tensor, not ", describe(*this));
  driver(device_).end_overlap();  // fused kernels read a leaf early, so whatever wrote it must be over
  if (!is_leaf(*this)) node = make_node(nullptr, *this);
  return *this;
}

void Tensor::backward() const {
  if (!node) fail("backward: nothing that made ", describe(*this), " requires a gradient");
  if (count_ != 1) fail("backward: needs a single number, not ", describe(*this), "; take its sum() or mean()");
  const NoGrad no_grad;
  const NodeList nodes = nodes_behind(node);
  const Tensor loss_scale = loss_scale_of(nodes);
  Sweep sweep;
  if (!node->when_root.empty() && !loss_scale.defined() && !detecting) {
    sweep.pass_on(*node, node->when_root);
  } else {
    sweep.send(node, backend::collect(shape_, backend::broadcast(loss_scale, 1, shape_), dtype_, device_));
  }
  try {
    for (const auto& each : nodes) sweep.visit(*each);
  } catch (...) {
    backend::finish_weight_gradients();  // or a later pass would inherit them
    throw;
  }
  sweep.deliver(loss_scale);
}

NoGrad::NoGrad() : was_recording_(std::exchange(recording, false)) {}
NoGrad::~NoGrad() { recording = was_recording_; }

DetectNan::DetectNan() : was_detecting_(std::exchange(detecting, true)) {}
DetectNan::~DetectNan() { detecting = was_detecting_; }

}  // namespace dl
