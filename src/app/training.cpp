#include "app/training.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>

#include "app/first_weights.hpp"
#include "data/gather_job.hpp"
#include "extras/functions.hpp"
#include "extras/lanes.hpp"
#include "tensor/replay.hpp"

namespace dl::app {
namespace {

constexpr int64_t steps_between_averages = 10;
static_assert(steps_between_averages % Steps::in_bundle == 0);

// Validations grow further apart, since a model changes fastest at first.
int64_t validation_after(int64_t step, int64_t last_step) {
  int64_t due = 0;
  while (due <= step) due += round_up(due / 7 + 1, steps_between_averages);
  return std::min(due, last_step);
}

// A few rows are taken twice, so that every batch is whole. Then one graph on a GPU serves every step of a member.
Tensor in_whole_batches(RowList rows, int64_t batch, uint64_t seed) {
  const int64_t count = std::ssize(rows);
  for (int64_t i = 0; std::ssize(rows) % batch != 0; ++i) rows.push_back(rows[shuffled(seed, i % count, count)]);
  return tensor_of(rows);
}

// To weight each class by the inverse of its share is, by Bayes' rule, to take the share's logarithm off its logit
// (*logit adjustment*). A weighted loss aims at the same model, but its gradients hang on a few rare rows.
void shift_logits(NamedTensors& weights, const Tensor& shift) {
  for (auto& [name, weight] : weights) {
    if (name.ends_with("head.bias")) weight = weight + cast(shift, weight.dtype()).to(weight.device());
  }
}

// A model that is to be balanced anew must first lose the balance that it has.
ModelFile without_balance(ModelFile file, int64_t classes) {
  if (file.text("balance").empty()) return file;
  std::istringstream text(file.text("balance"));
  const std::vector<double> logs{std::istream_iterator<double>(text), {}};
  if (std::ssize(logs) != classes) fail<InputError>(file.path, " is damaged: its balance does not match its classes");
  shift_logits(file.tensors, Tensor::from(logs, {classes}, DType::f64));
  return file;
}

}  // namespace

Plan::Plan(const Recipe& given, const Dataset& data, const ModelFile* init) {
  if (given.balance && !data.encoding.classifies()) {
    fail<InputError>(
        "--balance is for classes, and the target is taken as a number. Leave it out, or add --task classify");
  }
  const int64_t rows = data.train.rows();
  const bool is_table = data.encoding.is_table(), is_idx = !is_table && data.train.files.empty();
  if (!given.epochs && !given.steps && !is_idx) {
    recipe = is_table && init == nullptr ? with_table_sizes(given, rows) : given;
    architecture = choose_architecture(recipe, data.encoding, init);
    recipe = is_table ? settled_for_table(recipe, rows, architecture.width) : settled_for_pictures(recipe, rows);
    folds = make_folds(data, architecture.members, recipe.seed);
    if (validates()) return;
    is_too_small = true;
  }
  recipe = settled(given, rows);
  architecture = choose_architecture(recipe, data.encoding, init);
}

Training::Training(const Dataset& data, const Recipe& recipe, Machine machine, MakeStep make_step,
                   const ModelFile* init)
    : plan(recipe, data, init), machine(machine), data_(data), constant_(constant_outputs(data)) {
  Examples shared{data.train.features, data.train.mean, data.train.std, data.train.targets};
  if (has_room_for(shared.features.bytes() + shared.targets.bytes(), machine.device, machine.data_bytes)) {
    shared.features = shared.features.to(machine.device);
  }
  std::optional<ModelFile> unbalanced;
  if (init != nullptr && recipe.balance) init = &unbalanced.emplace(without_balance(*init, data.encoding.outputs()));
  while (std::ssize(members_) < plan.architecture.members) {
    add_member(shared, init);
    members_.back()->steps.emplace(members_.back()->trainer, make_step, *plan.recipe.steps);
  }
  if (!plan.validates()) return;
  for_each_member([&](Member& member) {
    if (init == nullptr) start_as_constant(member.trainer.model, constant_);
    if (init == nullptr && data.encoding.is_table())
      start_by_relevance(member.trainer.model, data, member.rows, recipe.seed);
    member.validator->start();
  });
  validate();
}

void Training::add_member(const Examples& examples, const ModelFile* init) {
  const int64_t number = std::ssize(members_);
  Recipe recipe = plan.recipe;
  if (number > 0) recipe.seed = static_cast<int64_t>(random_bits(recipe.seed, number + 1));
  const Tensor rows =
      plan.validates() ? in_whole_batches(plan.folds[number].training, *recipe.batch, recipe.seed) : Tensor();
  Member& member = *members_.emplace_back(std::make_unique<Member>(recipe, plan, machine, examples, rows));
  Sequential& model = member.trainer.model;
  member.trainer.take_own_state();
  if (init != nullptr) load_weights(model, *init, member_prefix(number, init->members()));
  if (!plan.validates()) return;
  member.validator.emplace(model, plan.architecture, machine, examples, plan.folds[number].validation, constant_);
  member.follow = replayed([&member] { member.validator->follow(); });
}

// A small model's step is too short to share among cores, so on a CPU each core takes whole members.
void Training::for_each_member(const std::function<void(Member&)>& work) {
  const int64_t count = std::ssize(members_);
  const bool pays = 2 * count > threads() || has_small_members();
  if (machine.device != Device::cpu || ranks().count > 1 || count == 1 || !pays) {
    for (const auto& member : members_) work(*member);
    return;
  }
  std::vector<std::exception_ptr> errors(count);  // an exception cannot leave an OpenMP thread
#pragma omp parallel for schedule(dynamic) num_threads(std::min <int>(threads(), count))
  for (int64_t i = 0; i < count; ++i) {
    try {
      set_threads(1);  // within this loop alone
      work(*members_[i]);
    } catch (...) {
      errors[i] = std::current_exception();
    }
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

// Nor can it fill a GPU, so there each member has a lane. Ranks must make their sums in one order.
bool Training::uses_lanes() const {
  return machine.device != Device::cpu && ranks().count == 1 && members_.size() > 1 && has_small_members();
}

void Training::take_steps(int64_t count) {
  const auto run = [&](Member& member) {
    if (!plan.validates()) return member.steps->take(count);
    for (int64_t at = step_, end = step_ + count; at < end;) {
      const int64_t next = std::min(end, round_up(at + 1, steps_between_averages));
      member.steps->take(next - at);
      at = next;
      if (at % steps_between_averages == 0) member.follow();
    }
  };
  if (uses_lanes()) {
    in_lanes(machine.device, std::ssize(members_), [&](int64_t number) { run(*members_[number]); });
  } else {
    for_each_member(run);
  }
  step_ += count;
}

std::optional<Figures> Training::advance(int64_t most) {
  const int64_t due = plan.validates() ? validation_after(step_, *plan.recipe.steps) : *plan.recipe.steps;
  // The lanes take short turns, so that none runs dry while the host fills another.
  if (uses_lanes()) most = std::min(most, steps_between_averages);
  take_steps(std::min(most, due - step_));
  if (!plan.validates() || step_ < due) return {};
  check();
  Figures figures = validate();
  const LossMeter::Reading training = training_loss();
  reset_training_loss();
  figures.train_loss = training.loss, figures.train_accuracy = training.accuracy;
  return figures;
}

Figures Training::validate() {
  for_each_member([](Member& member) { member.validator->measure(); });
  std::vector<Validator*> validators;
  for (const auto& member : members_) validators.push_back(&*member->validator);
  int64_t groups = 0;
  for (const Fold& fold : plan.folds) groups += fold.groups;
  return choice_.update(step_, validators, groups, data_.encoding);
}

void Training::check() const {
  for (const auto& member : members_) member->trainer.optimizer.check();
}

Sequential Training::latest_model() const {
  std::vector<Sequential> models;
  for (const auto& member : members_) models.push_back(member->trainer.model);
  return average_of(models);
}

LossMeter::Reading Training::training_loss() const {
  LossMeter::Reading mean{};
  for (const auto& member : members_) {
    const LossMeter::Reading own = member->trainer.meter.read();
    const auto count = static_cast<double>(members_.size());
    mean = {mean.loss + own.loss / count, mean.accuracy + own.accuracy / count, mean.count + own.count};
  }
  return mean;
}

void Training::reset_training_loss() {
  for (const auto& member : members_) member->trainer.meter.reset();
}

TensorFile Training::result() const {
  check();
  NamedTensors weights;
  for (int64_t i = 0; i < std::ssize(members_); ++i) {
    const Member& member = *members_[i];
    const NamedTensors own =
        member.validator ? member.validator->kept(choice_.trust) : masters_of(member.trainer.model);
    for (const auto& [name, weight] : own) weights[member_prefix(i, std::ssize(members_)) + name] = weight;
  }
  if (plan.recipe.balance) shift_logits(weights, -constant_);
  TensorFile file = model_contents(weights, plan.architecture, data_.encoding);
  if (plan.recipe.balance) file.metadata["balance"] = fmt::format("{}", fmt::join(constant_.values(), " "));
  return file;
}

NamedTensors Training::state() const {
  NamedTensors all;
  for (int64_t i = 0; i < std::ssize(members_); ++i) {
    const std::string prefix = "state." + member_prefix(i, std::ssize(members_));
    const auto add = [&](const std::string& kind, const NamedTensors& tensors) {
      for (const auto& [name, tensor] : tensors) all[fmt::format("{}{}{}", prefix, kind, name)] = tensor;
    };
    add("", members_[i]->trainer.state());
    if (!result_is_live()) add("latest.", masters_of(members_[i]->trainer.model));
    if (plan.validates()) add("", members_[i]->validator->state());
  }
  const Choice& c = choice_;
  if (plan.validates()) {
    all["state.choice"] =
        Tensor::from({c.first_loss, c.least_loss, c.step, c.loss, c.trust, c.should_stop}, {6}, DType::f64);
  }
  return all;
}

// The checkpoint has been the constructor's `init`, so the weights of result() are in place.
void Training::restore(const ModelFile& checkpoint, int64_t step) {
  const NamedTensors own = state();
  for (const auto& [name, tensor] : own) {
    const Tensor& source = checkpoint.tensor(name);
    if (source.shape() != tensor.shape() || source.dtype() != tensor.dtype()) {
      fail<InputError>(checkpoint.path, " is damaged: ", name, " is ", describe(source));
    }
    tensor.copy_from(source);
  }
  for (int64_t i = 0; i < std::ssize(members_); ++i) {
    Trainer& trainer = members_[i]->trainer;
    const std::string latest = "state." + member_prefix(i, std::ssize(members_)) + "latest.";
    if (!result_is_live()) load_weights(trainer.model, checkpoint, latest);  // the compute copies too
    trainer.batches.seek(step);
    trainer.take_own_state();
  }
  step_ = step;
  if (!plan.validates()) return;
  const std::vector<double> c = own.at("state.choice").values();
  choice_ = {c[0], c[1], c[2], c[3], c[4], c[5]};
}

Predictor fit(const Dataset& data, const Recipe& recipe, Machine machine, MakeStep make_step,
              const FitCallbacks& callbacks, const ModelFile* init) {
  Training training(data, recipe, machine, make_step, init);
  while (!training.done() && !(callbacks.should_stop && callbacks.should_stop())) {
    const std::optional<Figures> validation = training.advance(steps_between_averages);
    if (callbacks.progress) callbacks.progress(training, validation);
  }
  return {{training.result(), "the trained model"}, exact(machine)};
}

}  // namespace dl::app
