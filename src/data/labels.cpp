#include "data/labels.hpp"

#include <algorithm>
#include <numeric>

#include "data/input_file.hpp"
#include "data/limits.hpp"
#include "math/random.hpp"

namespace dl {

Strings classes_of(const Labels& labels, const Rows& rows, const std::string& path) {
  std::vector<bool> used(labels.names.size());
  for (const int64_t row : rows) used[labels.of_row[row]] = true;
  Strings classes;
  bool all_numbers = true;
  for (size_t i = 0; i < used.size(); ++i) {
    if (!used[i]) continue;
    classes.push_back(labels.names[i]);
    all_numbers = all_numbers && plain_number(labels.names[i]);
  }
  if (classes.size() < 2) refuse(path, "there is only one class, " + listed(classes) + ", and training needs two");
  if (std::ssize(classes) > limits::classes) {
    refuse(path, fmt::format("there are {} classes, and the limit is {}", classes.size(), limits::classes));
  }
  std::sort(classes.begin(), classes.end(), [&](const std::string& a, const std::string& b) {
    return all_numbers && plain_number(a) != plain_number(b) ? plain_number(a) < plain_number(b) : a < b;
  });
  return classes;
}

void set_labels(Examples& examples, const Labels& labels, const Rows& rows, const Strings& classes) {
  std::map<std::string, int32_t> by_text;
  std::map<double, int32_t> by_value;
  for (int32_t i = 0; i < std::ssize(classes); ++i) {
    by_text[classes[i]] = i;
    by_text.try_emplace(usual_spelling(classes[i]), i);
    if (const auto value = plain_number(classes[i])) by_value[*value] = i;
  }
  const auto number_for = [&](const std::string& name) {
    if (by_text.contains(name)) return by_text[name];
    if (by_text.contains(usual_spelling(name))) return by_text[usual_spelling(name)];
    if (const auto value = plain_number(name); value && by_value.contains(*value)) return by_value[*value];
    examples.unseen_labels.push_back(name);
    return static_cast<int32_t>(classes.size() + examples.unseen_labels.size() - 1);
  };

  examples.targets = Tensor::empty({std::ssize(rows)}, DType::i32);
  auto* target = examples.targets.data<int32_t>();
  std::vector<int32_t> numbers(labels.names.size(), -1);
  int64_t unseen = 0;
  for (const int64_t row : rows) {
    int32_t& number = numbers[labels.of_row[row]];
    if (number < 0) number = number_for(labels.names[labels.of_row[row]]);
    unseen += number >= std::ssize(classes);
    *target++ = number;
  }
  if (unseen > 0) {
    examples.notes.push_back(fmt::format("counted as wrong: {} with a label that training never saw ({})",
                                         counted(unseen, "test row"), listed(examples.unseen_labels)));
  }
}

Rows all_rows(int64_t count) {
  Rows rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

// How many rows each group gives. What one group gives over or under its fifth, the next ones make up for.
static std::vector<int64_t> quotas(const std::vector<int64_t>& sizes) {
  std::vector<int64_t> quota;
  int64_t seen = 0, held = 0;
  for (const int64_t size : sizes) {
    seen += size;
    const int64_t due = std::max<int64_t>((seen + 2) / 5, 1) - held;
    quota.push_back(size < 2 ? 0 : std::clamp(due, size / 5, (size + 4) / 5));
    held += quota.back();
  }
  return quota;
}

Split hold_out(const Rows& rows, const std::vector<int32_t>& group_of_row, uint64_t seed, const std::string& path) {
  std::vector<int64_t> left(*std::max_element(group_of_row.begin(), group_of_row.end()) + 1);
  for (const int64_t row : rows) ++left[group_of_row[row]];
  std::vector<int64_t> wanted = quotas(left);

  // Taking each row with the chance wanted / left makes every choice of rows equally likely (selection sampling).
  Split split;
  const uint64_t key = random_bits(~seed, 0);  // not the key that draws the weights or shuffles the batches
  for (size_t i = 0; i < rows.size(); ++i) {
    const int32_t group = group_of_row[rows[i]];
    const bool held = static_cast<int64_t>(random_bits(key, i) % left[group]--) < wanted[group];
    wanted[group] -= held;
    (held ? split.test : split.train).push_back(rows[i]);
  }
  if (split.test.empty()) {
    refuse(path, "no row can be held out for testing, as no class has two; add rows, check the target, or give --test");
  }
  return split;
}

std::string held_out_note(const Split& split) {
  return fmt::format("held out {} of {} rows for testing", split.test.size(), split.train.size() + split.test.size());
}

}  // namespace dl
