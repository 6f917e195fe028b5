#include "nn/parameter.hpp"

#include "autograd/graph.hpp"
#include "autograd/require.hpp"
#include "backend/backend.hpp"

namespace dl {

Parameter::Parameter(const Tensor& initial) : tensors_(std::make_shared<Tensors>()) {
  require_floating("Parameter", initial);
  tensors_->master = backend::clone(initial, initial.dtype());
  to(initial.device(), initial.dtype() == DType::f64 ? Precision::f64 : Precision::f32);
}

const Tensor& Parameter::value() const {
  if (capture::current() != 0) {  // to() makes new tensors, which an older graph knows nothing of
    capture::replay_only_if([tensors = tensors_, node = tensors_->value.node] { return tensors->value.node == node; });
  }
  return tensors_->value;
}

void Parameter::assign(const Tensor& source) const {
  const Tensor &master = tensors_->master, &value = tensors_->value;
  require(source.defined() && source.shape() == master.shape(), "assign", "the shapes must match", master, source);
  backend::copy(master.shape(), backend::dense(master), backend::dense(source.to(master.device())));
  if (value.dtype() != master.dtype()) backend::copy(master.shape(), backend::dense(value), backend::dense(master));
}

void Parameter::to(Device device, Precision precision, const Tensor& loss_scale) const {
  const DType dtype = dtype_of(precision);
  tensors_->master = backend::cast(tensors_->master.to(device), compute_type(dtype));
  tensors_->value = backend::cast(tensors_->master, dtype);
  Node& leaf = *tensors_->value.requires_grad().node;
  leaf.dtype = compute_type(dtype);
  leaf.loss_scale = loss_scale;
}

}  // namespace dl
