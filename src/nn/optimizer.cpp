#include "nn/optimizer.hpp"

#include "autograd/graph.hpp"
#include "backend/backend.hpp"
#include "tensor/faults.hpp"

namespace dl {
namespace {

UpdateState read_state(const Tensor& state) {
  const Tensor host = state.to(Device::cpu);
  return *host.data<UpdateState>();
}

void check_state(const Tensor& state) {
  const UpdateState now = read_state(state);
  check_labels(state.device());
  if (now.halted == 0) return;
  fail<NonFiniteLoss>("the loss stopped being finite at step ", static_cast<int64_t>(now.step) + 1,
                      "; try a lower learning rate, or clipping");
}

}  // namespace

Optimizer::Optimizer(std::vector<Parameter> parameters, double lr, UpdateRule rule)
    : parameters_(std::move(parameters)), rule_(rule) {
  if (parameters_.empty()) fail("an optimizer needs at least one parameter");
  for (const Parameter& parameter : parameters_) {
    const Tensor& master = parameter.master();
    means_.push_back(Tensor::zeros(master.shape(), master.dtype(), master.device()));
    squares_.push_back(rule.adam ? Tensor::zeros(master.shape(), master.dtype(), master.device()) : Tensor());
  }
  const Tensor state = Tensor::empty({sizeof(UpdateState) / sizeof(double)}, DType::f64);
  *state.data<UpdateState>() = {.lr = lr};
  state_ = state.to(means_[0].device());
  forget_non_finite_loss(state_.device());
}

void Optimizer::zero_grad() const {
  for (const Parameter& parameter : parameters_) parameter.value().zero_grad();
}

void Optimizer::step() {
  const Device device = state_.device();
  const DType type = means_[0].dtype();
  std::vector<UpdateSlot> slots;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    const Tensor &master = parameters_[i].master(), &value = parameters_[i].value(), gradient = value.grad();
    if (master.device() != device || master.dtype() != type || means_[i].device() != device ||
        means_[i].dtype() != type) {
      fail("step: a parameter is ", describe(master), ", but the optimizer was made for ", name_of(type), " on ",
           name_of(device), "; make it after model.to()");
    }
    if (!gradient.defined() || gradient.count() == 0) continue;
    slots.push_back({master.buffer().data, gradient.buffer().data, means_[i].buffer().data, squares_[i].buffer().data,
                     value.dtype() == type ? Buffer{} : value.buffer(), master.count(), master.rank() >= 2});
  }
  LossScale* loss_scale = parameters_[0].value().node->loss_scale.data<LossScale>();
  backend::run(device, UpdateJob{type, slots.data(), static_cast<int>(slots.size()), rule_, state_.data<UpdateState>(),
                                 driver(device).faults, loss_scale});

  // Looking makes the host wait for a GPU, so it is rare there. A step that is being captured cannot look at all.
  const auto look_if_due = [state = state_, calls = calls_] {
    if (state.device() == Device::cpu || ++*calls % 512 == 0) check_state(state);
  };
  if (capture::current() == 0) return look_if_due();
  capture::on_replay(look_if_due);
}

void Optimizer::check() const { check_state(state_); }

void Optimizer::set_lr(double lr) { state_.view({}).copy_from(Tensor::from({lr}, {}, DType::f64)); }

int64_t Optimizer::steps() const { return static_cast<int64_t>(read_state(state_).step); }

NamedTensors Optimizer::state() const {
  NamedTensors all{{"state", state_}};
  for (size_t i = 0; i < parameters_.size(); ++i) {
    all["mean." + std::to_string(i)] = means_[i];
    if (rule_.adam) all["square." + std::to_string(i)] = squares_[i];
  }
  return all;
}

}  // namespace dl
