#include "course/choice.hpp"

#include "tensor/replay.hpp"

namespace dl {
namespace {

constexpr int first_fused_day = 15;
bool fuses = true, chosen_has_kernels = false;

const Version& find_version(int day, const std::string& name) {
  for (const Lesson& lesson : lessons(Device::simulated)) {
    if (lesson.day != day) continue;
    std::string known;
    for (const Version& version : lesson.versions) {
      if (version.name == name) return version;
      known += (known.empty() ? "" : ", ") + version.name;
    }
    fail<InputError>("--kernels: day ", day, " has no version '", name, "'; it has ", known);
  }
  fail<InputError>("--kernels: there is no day ", day, "; ./lesson lists them");
}

}  // namespace

void choose_kernels(const std::string& text) {
  if (text == "best" || text == "unfused" || text == "first") {
    fuses = text == "best";
    chosen_has_kernels = false;
    may_replay = true;
    return prefer({.earliest_first = text == "first"});
  }
  const size_t equals = text.find('=');
  if (equals == 0 || equals > 2 || text.find_first_not_of("0123456789") != equals) {
    fail<InputError>("--kernels takes best, unfused, first or DAY=NAME, not '", text, "'");
  }
  const Preference chosen{.day = std::stoi(text), .version = text.substr(equals + 1)};
  chosen_has_kernels = !find_version(chosen.day, chosen.version).launchers.empty();
  fuses = chosen.day >= first_fused_day;
  may_replay = text != "13=eager";
  prefer(chosen);
}

bool may_fuse() { return fuses; }

std::string shortfall_of_choice() {
  const Preference& chosen = preference();
  if (!chosen_has_kernels || (chosen.has_taken && !chosen.has_declined)) return "";
  return "--kernels " + std::to_string(chosen.day) + "=" + chosen.version + " runs " +
         (chosen.has_taken ? "only a part" : "none") + " of this model at these sizes, in this precision, on this card";
}

}  // namespace dl
