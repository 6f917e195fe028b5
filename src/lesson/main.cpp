// ./lesson: lists the days of the course, or checks and then times one day's kernels.
#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "lesson/examine.hpp"

namespace dl::lesson {
namespace {

constexpr const char* usage = R"(Usage: ./lesson [DAY] [--version NAME] [--device cuda|simulated] [--json]

Without DAY, lists the days. With it, checks each version of that day's kernels against the CPU, forward and backward,
and times those that are right. The days are in kernels/, and your own versions go in kernels/mine/.

  --version NAME   only this version
  --device NAME    simulated runs the same kernels on the CPU, with no timings; it is the default without a card
  --json           one JSON object on stdout

Exit status: 0 if no check failed, 1 if one did, 2 for a bad option.
)";

struct Options {
  std::string day, version, device;
  bool json = false, help = false;
};

Options parse(const std::vector<std::string>& words) {
  Options options;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    if (word == "--version" || word == "--device") {
      if (++i == words.size() || words[i].empty()) fail<InputError>(word, " needs a name after it");
      (word == "--version" ? options.version : options.device) = words[i];
    } else if (word == "--json") {
      options.json = true;
    } else if (word == "--help" || word == "-h") {
      options.help = true;
    } else if (word.starts_with('-') || !options.day.empty()) {
      fail<InputError>("'", word, "' is not expected here; see ./lesson --help");
    } else {
      options.day = word;
    }
  }
  if (options.day.empty() && !options.version.empty())
    fail<InputError>("--version needs a day, as in ./lesson 3 --version NAME");
  return options;
}

Device device_named(const std::string& name) {
  if (name.empty()) return best_device() == Device::cuda ? Device::cuda : Device::simulated;
  if (name != "cuda" && name != "simulated") fail<InputError>("--device is cuda or simulated, not '", name, "'");
  return name == "cuda" ? Device::cuda : Device::simulated;
}

std::string needs(const Lesson& lesson) {
  constexpr int oldest_card = 75;
  return lesson.capability == 0             ? "a CPU"
         : lesson.capability <= oldest_card ? "any card"
                                            : fmt::format("sm_{}", lesson.capability);
}

std::string version_names(const Lesson& lesson) {
  std::string names;
  for (const Version& version : lesson.versions) names += (names.empty() ? "" : ", ") + version.name;
  return names;
}

const Lesson& find_lesson(Device device, const std::string& day) {
  for (const Lesson& lesson : lessons(device)) {
    if (day == std::to_string(lesson.day) || day == fmt::format("{:02}", lesson.day)) return lesson;
  }
  fail<InputError>("there is no day '", day, "'; ./lesson lists them");
}

// All output is gathered as JSON, and is also printed as text as it comes, unless --json was given.
class Report {
 public:
  explicit Report(bool json) : as_json_(json) {}
  void line(const std::string& text) const {
    if (!as_json_) fmt::print("{}\n", text);
    std::fflush(stdout);
  }
  void finish() const {
    if (as_json_) fmt::print("{}\n", data.dump(2));
  }
  nlohmann::json data;

 private:
  bool as_json_;
};

void list_days(Report& report, Device device) {
  report.line(fmt::format("day  {:<44}{:<10}versions", "", "needs"));
  for (const Lesson& lesson : lessons(device)) {
    report.line(fmt::format("{:>3}  {:<44}{:<10}{}", lesson.day, lesson.title, needs(lesson), version_names(lesson)));
    report.data["days"].push_back({{"day", lesson.day}, {"title", lesson.title}, {"needs", needs(lesson)}});
    for (const Version& version : lesson.versions) report.data["days"].back()["versions"].push_back(version.name);
  }
  report.line("\n./lesson DAY checks and times a day's kernels. The syllabus is kernels/README.md.");
}

Score examine(Report& report, const Subject& subject, const Version& version, bool may_decline_all) {
  report.line(fmt::format("\n{}: {}", version.name, version.idea));
  Score score = check_version(subject);
  if (score.passed + score.failed == 0 && !may_decline_all) {
    score.failed = 1;
    score.first_failure = "it took none of this day's cases; a launcher returns true once it has started its kernels";
  }
  report.line(fmt::format("  checks: {} passed, {} failed, {} skipped", score.passed, score.failed, score.skipped));
  if (score.failed > 0) report.line("  WRONG: " + score.first_failure);

  auto timings = nlohmann::json::array();
  const bool timed = subject.device == Device::cuda && score.failed == 0 && score.passed > 0;
  for (const Timing& t : timed ? time_version(subject) : std::vector<Timing>{}) {
    std::string text = fmt::format("  {:<54}{:>10.1f} us", t.what, t.seconds * 1e6);
    timings.push_back({{"what", t.what}, {"microseconds", t.seconds * 1e6}});
    if (t.unit != nullptr) {
      const double percent = 100 * t.rate / t.ceiling;
      text += fmt::format("{:>9.1f} {}{:>7.1f}% of {:.0f}", t.rate, t.unit, percent, t.ceiling);
      timings.back().update({{"rate", t.rate}, {"unit", t.unit}, {"ceiling", t.ceiling}, {"percent", percent}});
    }
    report.line(text);
  }
  report.data["versions"].push_back({{"name", version.name},
                                     {"passed", score.passed},
                                     {"failed", score.failed},
                                     {"skipped", score.skipped},
                                     {"first_failure", score.first_failure},
                                     {"timings", timings}});
  return score;
}

// Returns whether all is right.
bool examine_day(Report& report, Device device, const Lesson& lesson, const std::string& only) {
  std::vector<Version> versions = lesson.versions;
  std::erase_if(versions, [&](const Version& version) { return !only.empty() && version.name != only; });
  if (versions.empty() && !only.empty()) {
    fail<InputError>("day ", lesson.day, " has no version '", only, "'; it has ", version_names(lesson));
  }

  const Card& card = driver(device).card;
  const bool lacking = lesson.capability > (device == Device::cuda ? card.capability : 0);
  report.line(fmt::format("Day {}: {}", lesson.day, lesson.title));
  report.line(device == Device::cuda ? "On " + card.name + "."
                                     : "The kernels run on the CPU, on a simulated card, so there are no timings.");
  if (lacking) report.line("This day needs " + needs(lesson) + ", so only a part of it can be checked here.");

  Score total;
  for (const Version& version : versions) {
    const Score score = examine(report, {device, lesson.day, version.name}, version, lacking);
    total = {total.passed + score.passed, total.failed + score.failed, total.skipped + score.skipped};
  }
  report.line(fmt::format("\n{} passed, {} failed, {} skipped", total.passed, total.failed, total.skipped));
  report.data.update({{"day", lesson.day},
                      {"device", name_of(device)},
                      {"passed", total.passed},
                      {"failed", total.failed},
                      {"skipped", total.skipped}});
  return total.failed == 0;
}

int run(const Options& options) {
  if (options.help) {
    fmt::print("{}", usage);
    return 0;
  }
  const Device device = device_named(options.device);
  if (device == Device::cuda) driver(device);  // says why, if there is no card
  Report report(options.json);
  if (options.day.empty()) list_days(report, device);
  const bool right =
      options.day.empty() || examine_day(report, device, find_lesson(device, options.day), options.version);
  report.finish();
  return right ? 0 : 1;
}

}  // namespace
}  // namespace dl::lesson

int main(int argc, char** argv) {
  try {
    return dl::lesson::run(dl::lesson::parse({argv + 1, argv + argc}));
  } catch (const std::exception& error) {
    fmt::print(stderr, "lesson: {}\n", error.what());
    return dynamic_cast<const dl::InputError*>(&error) != nullptr ? 2 : 1;
  }
}
