#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "check/trainer.hpp"
#include "check/trial.hpp"
#include "daylight.hpp"
#include "lesson/examine.hpp"
#include "lesson/plan.hpp"
#include "lesson/scrutiny.hpp"
#include "tensor/storage.hpp"

namespace dl::lesson {
namespace {

using namespace check;

void count(Score& score, const std::string& wrong, bool took_part) {
  ++(!wrong.empty() ? score.failed : took_part ? score.passed : score.skipped);
  if (score.first_failure.empty()) score.first_failure = wrong;
}

using Jobs = std::span<const Profile::Entry>;

// Whether the version left a job to others that goes with one of its own, as "glu backward" does with "glu forward".
// Not every op has one: an addition's gradient is no work at all.
bool has_counterpart(const Subject& subject, Jobs own, Jobs others) {
  const auto family = [](const Profile::Entry& entry) { return entry.job.substr(0, entry.job.find(' ')); };
  return std::ranges::any_of(own, [&](const auto& job) {
    const auto is_kin = [&](const auto& other) { return other.day != 0 && family(other) == family(job); };
    return subject.ran(job) && std::ranges::any_of(others, is_kin);
  });
}

void count(Direction& direction, const std::string& wrong, const std::string& op, DType type) {
  ++(wrong.empty() ? direction.passed : direction.failed);
  if (direction.first_failure.empty()) direction.first_failure = wrong;
  direction.ops.insert(op);
  direction.types.insert(name_of(type));
}

// A large trial's time goes on the host, which draws the inputs and works out the reference. So it is first run on
// constants, and passed over if the version has no part in it.
bool is_worth_checking(const Subject& subject, const Op& op, const Trial& trial) {
  if (trial.size.rows * trial.size.width < 50'000) return true;
  const Profile profile;
  try {
    Tensors inputs;
    for (const Input& input : op.inputs(trial.size))
      inputs.push_back(make_leaf(input, full(input.shape, input.low, type_of(input, trial.type), trial.device)));
    const Tensor y = op.function(inputs);
    if (y.tracks_grad()) (op.is_root ? y : with_upstream(y, full(y.shape(), 1, y.dtype(), y.device()))).backward();
    finish_deferred();
  } catch (const Error&) {
    return true;  // the check will say what went wrong
  }
  return std::ranges::any_of(profile.entries, [&](const Profile::Entry& entry) { return subject.ran(entry); });
}

void check_trial(Score& score, const Subject& subject, const Op& op, const Trial& trial) {
  if (!is_worth_checking(subject, op, trial)) return count(score, "", false);
  const Profile profile;
  const Scrutiny scrutiny(false);
  size_t turn = SIZE_MAX;
  const auto [wrong, is_backwards] = judge(op, trial, [&] { turn = profile.entries.size(); });
  const Jobs all = profile.entries, there = all.first(std::min(turn, all.size())), back = all.subspan(there.size());
  const auto is_own = [&](const Profile::Entry& entry) { return subject.ran(entry); };
  const bool did_forward = std::ranges::any_of(there, is_own);
  const bool did_backward = std::ranges::any_of(back, is_own) || (did_forward && op.gradient_in_forward);
  count(score, wrong, did_forward || did_backward);

  if (!wrong.empty() && !is_backwards) return count(score.forward, wrong, op.name, trial.type);
  if (did_forward) count(score.forward, "", op.name, trial.type);
  if (did_backward || !wrong.empty()) count(score.backward, wrong, op.name, trial.type);
  if (op.topic == Topic::reduction) return;  // its backward is day 1's work, even where that needs a sum
  if (!did_forward && has_counterpart(subject, back, there)) score.forward.left_out.insert(op.name);
  if (!did_backward && has_counterpart(subject, there, back)) score.backward.left_out.insert(op.name);
}

std::string listed(const std::set<std::string>& names) {
  return names.size() > 3 ? fmt::format("{} ops", names.size()) : fmt::format("{}", fmt::join(names, ", "));
}

// Seven steps pass through two epochs, each with a short last batch.
Score check_training(const Subject& subject) {
  constexpr int steps = 7;
  const TrainerOptions options{.device = subject.device, .replay = true, .adam = false};
  const Trainer trainer(options), reference({.precision = Precision::f64, .adam = false});
  Score score;
  for (int step = 1; step <= steps; ++step) {
    trainer.step();
    reference.step();
    const std::string wrong = compare(trainer.weights(), reference.weights(), {DType::f32, step * options.hidden});
    const std::string words = wrong.empty() ? "" : "the weights after step " + std::to_string(step) + ": " + wrong;
    count(score, words, true);
    count(score.forward, words, "a whole training step", DType::f32);
  }
  score.backward = score.forward;
  return score;
}

}  // namespace

Score check_version(const Subject& subject) {
  poison_new_tensors(true);
  subject.choose();
  if (subject.day == replay_day) return check_training(subject);

  Score score;
  for (const Op& op : ops()) {
    for (const Trial& trial : trials_for(subject, op)) check_trial(score, subject, op, trial);
  }
  return score;
}

std::string Direction::in_words() const {
  if (failed > 0)
    return fmt::format("WRONG in {} of {} cases. The first is {}", failed, passed + failed, first_failure);
  std::set<std::string> missing = left_out;
  std::erase_if(missing, [&](const std::string& op) { return ops.contains(op); });
  const std::string gap = fmt::format("missing for {}, where other kernels stood in", listed(missing));
  if (passed == 0) return missing.empty() ? "nothing to check" : gap;
  return fmt::format("right in {} case{} ({}; {}){}", passed, passed == 1 ? "" : "s", listed(ops),
                     fmt::join(types, ", "), missing.empty() ? "" : ", but " + gap);
}

}  // namespace dl::lesson
