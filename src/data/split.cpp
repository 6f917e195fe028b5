#include "data/split.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "data/input_file.hpp"
#include "math/random.hpp"

namespace dl {
namespace {

using Numbers = std::vector<int32_t>;  // one for each row, or for each group

// For each row, the first row that has the same key.
Numbers first_equal(const std::vector<uint64_t>& keys) {
  Numbers slots(std::bit_ceil(2 * keys.size()), -1), first(keys.size());
  for (size_t row = 0; row < keys.size(); ++row) {
    size_t slot = keys[row] & (slots.size() - 1);
    while (slots[slot] >= 0 && keys[slots[slot]] != keys[row]) slot = (slot + 1) & (slots.size() - 1);
    if (slots[slot] < 0) slots[slot] = static_cast<int32_t>(row);
    first[row] = slots[slot];
  }
  return first;
}

// Replaces each value by its place in the order in which the values first appear. Returns how many there are.
int32_t renumber(Numbers& values) {
  Numbers places(*std::ranges::max_element(values) + 1, -1);
  int32_t count = 0;
  for (int32_t& value : values) value = places[value] < 0 ? places[value] = count++ : places[value];
  return count;
}

// A Bloom filter is a set that sets a few bits for each member. It never forgets one, seldom takes a stranger for one,
// and does not hold the members themselves. This one is text, with six bits in each character.
constexpr int bits_set = 8;
constexpr size_t characters_per_row = 4, most_characters = 1 << 24;

std::pair<size_t, int> bit_for(const std::string& filter, uint64_t key, int i) {
  const uint64_t bits = hash_on(key, i);
  return {(bits >> 32) * filter.size() >> 32, 1 << static_cast<uint32_t>(bits) % 6};
}

std::string filter_of(const std::vector<uint64_t>& keys) {
  std::string filter(keys.empty() ? 0 : std::min(characters_per_row * keys.size() + 64, most_characters), '\0');
  for (const uint64_t key : keys) {
    for (int i = 0; i < bits_set; ++i) {
      const auto [place, bit] = bit_for(filter, key, i);
      filter[place] = static_cast<char>(filter[place] | bit);
    }
  }
  for (char& character : filter) character += '0';
  return filter;
}

bool filter_holds(const std::string& filter, uint64_t key) {
  for (int i = 0; i < bits_set && !filter.empty(); ++i) {
    const auto [place, bit] = bit_for(filter, key, i);
    if (((filter[place] - '0') & bit) == 0) return false;
  }
  return !filter.empty();
}

// A row is known by its cells and by how many copies of it came before, wherever it stands in the file.
std::vector<uint64_t> row_keys(const RowFacts& facts) {
  std::vector<uint64_t> keys = facts.input_keys;
  for (size_t row = 0; row < keys.size(); ++row) keys[row] = hash_on(keys[row], facts.target_keys[row]);
  const Numbers first = first_equal(keys);
  Numbers copies(keys.size());
  for (size_t row = 0; row < keys.size(); ++row) keys[row] = hash_on(keys[row], copies[first[row]]++);
  return keys;
}

// Joins rows with equal inputs. Where few inputs are possible, though, equal ones are not copies: they come again in
// new data too, and keeping them together would test only combinations that the model has never met.
void join_equal_rows(const RowFacts& facts, Numbers& parents, Strings& notes) {
  const Numbers first = first_equal(facts.input_keys);
  const int64_t rows = std::ssize(first);
  int64_t distinct = 0;
  for (int64_t row = 0; row < rows; ++row) distinct += first[row] == row;
  if (distinct == rows || distinct < 10) return;
  if (5 * distinct <= rows && (distinct <= 50 || facts.has_few_combinations())) return;
  // The same goes for one input that makes up a good part of the table.
  Numbers sizes(rows);
  for (const int32_t row : first) ++sizes[row];
  int64_t copies = 0;
  for (int64_t row = 0; row < rows; ++row) {
    if (first[row] != row && sizes[first[row]] <= std::max<int64_t>(rows / 20, 10)) parents[row] = first[row], ++copies;
  }
  if (copies == 0) return;
  notes.push_back(counted(copies, "row") +
                  " with the inputs of an earlier one; equal rows stay on one side of a split");
}

// Union-find: each row points to another of its group, and following the pointers leads all of them to the same one.
void join_named_groups(const Numbers& named, Numbers& parents) {
  const auto root = [&](int32_t row) {
    while (parents[row] != row) row = parents[row] = parents[parents[row]];
    return row;
  };
  Numbers first_row(named.size(), -1);
  for (int32_t row = 0; row < std::ssize(named); ++row) {
    if (named[row] == Labels::missing) continue;
    if (first_row[named[row]] < 0) first_row[named[row]] = row;
    const int32_t joined = root(first_row[named[row]]);
    parents[root(row)] = joined;
  }
  for (int32_t row = 0; row < std::ssize(named); ++row) parents[row] = root(row);
}

// The class of each group's first row. Named groups of mixed classes, and a regression's groups, all count as one.
Numbers strata_of(const RowFacts& facts, const Numbers& groups, int32_t count, const Encoding& encoding) {
  Numbers classes = facts.classes.of_row, strata(count, -1);
  if (classes.empty()) return Numbers(count);
  if (encoding.from_format_1) {  // 1 and 1.0 were one class
    const Categories known(encoding.classes, encoding.target_column.match);
    for (int32_t& label : classes) label = known.find(facts.classes.names[label]) + 1;
  }
  for (size_t row = 0; row < groups.size(); ++row) {
    if (strata[groups[row]] < 0) strata[groups[row]] = classes[row];
    if (strata[groups[row]] != classes[row] && !facts.named_groups.empty()) return Numbers(count);
  }
  return strata;
}

// A fifth of the groups, and so far as can be a fifth of each stratum, but never its last. Only `free` ones are taken.
std::vector<bool> random_fifth(Numbers strata, const std::vector<bool>& free, uint64_t seed) {
  std::vector<int64_t> sizes(renumber(strata)), left(sizes.size()), wanted;
  for (size_t group = 0; group < strata.size(); ++group) ++sizes[strata[group]], left[strata[group]] += free[group];
  int64_t seen = 0, due = 0;
  for (const int64_t size : sizes) {  // what one gives over or under its fifth, the next ones make up for
    seen += size;
    wanted.push_back(size < 2 ? 0 : std::clamp(std::max<int64_t>((seen + 2) / 5, 1) - due, size / 5, (size + 4) / 5));
    due += wanted.back();
  }
  // Taking each with the chance wanted / left makes every choice equally likely (selection sampling).
  std::vector<bool> held(strata.size());
  const uint64_t key = random_bits(~seed, 0);  // not the key that draws the weights or shuffles the batches
  for (size_t group = 0; group < strata.size(); ++group) {
    const int32_t stratum = strata[group];
    held[group] = free[group] && static_cast<int64_t>(random_bits(key, group) % left[stratum]--) < wanted[stratum];
    wanted[stratum] -= held[group];
  }
  return held;
}

// The free groups that lie wholly in the last fifth of the rows.
std::vector<bool> last_fifth(const Rows& order, const Numbers& groups, std::vector<bool> free) {
  for (size_t i = 0; i + std::max<size_t>((order.size() + 2) / 5, 1) < order.size(); ++i)
    free[groups[order[i]]] = false;
  return free;
}

std::string held_out_note(const Split& split, const RowFacts& facts, const DataOptions& options, bool by_time) {
  const std::string count =
      fmt::format("{} of {} rows for testing", split.test.size(), split.train.size() + split.test.size());
  if (!facts.named_groups.empty())
    return "held out " + count + ", in whole groups of " + in_quotes(options.split.substr(6));
  if (!by_time) return "held out " + count;
  if (facts.time_direction == 0) return "held out the last " + count;
  return fmt::format("the rows are in time order by {}, so held out the {} {} (--split random overrules)",
                     in_quotes(facts.time_column), facts.time_direction > 0 ? "last" : "latest", count);
}

}  // namespace

uint64_t hash_of(std::string_view bytes) {
  uint64_t hash = bytes.size();
  for (size_t at = 0; at < bytes.size(); at += 8) {
    uint64_t word = 0;
    memcpy(&word, &bytes[at], std::min<size_t>(8, bytes.size() - at));
    hash = hash_on(hash, word);
  }
  return hash;
}

Split split_rows(const RowFacts& facts, bool holds_out, const DataOptions& options, const std::string& path,
                 Dataset& data) {
  Strings& filters = data.encoding.trained_rows;
  if (options.resumes && !filters.empty()) filters.pop_back();  // the run's own, which is made again below
  // Format 1 kept no record of its rows. Splitting as it did holds the same ones out again, given its file and seed.
  const bool as_format_1 = data.encoding.from_format_1 && filters.empty() && options.split.empty();
  data.in_time_order = !as_format_1 && (options.split == "last" || facts.time_direction != 0);

  Split split;
  Rows order = all_rows(std::ssize(facts.input_keys));
  Numbers groups(order.begin(), order.end());
  if (facts.keeps_equal_rows_together && !as_format_1) join_equal_rows(facts, groups, split.notes);
  join_named_groups(facts.named_groups, groups);
  const int32_t group_count = renumber(groups);
  if (data.in_time_order && facts.time_direction < 0) std::ranges::reverse(order);

  const std::vector<uint64_t> keys = row_keys(facts);
  std::vector<bool> trained(keys.size()), free(group_count, holds_out);
  for (size_t row = 0; row < keys.size(); ++row) {
    trained[row] =
        std::ranges::any_of(filters, [&](const std::string& filter) { return filter_holds(filter, keys[row]); });
    if (trained[row]) free[groups[row]] = false;
  }
  const std::vector<bool> held =
      data.in_time_order ? last_fifth(order, groups, free)
                         : random_fifth(strata_of(facts, groups, group_count, data.encoding), free, options.seed);
  std::vector<uint64_t> newly_trained;
  for (const int64_t row : order) {
    (held[groups[row]] ? split.test : split.train).push_back(row);
    if (!held[groups[row]]) data.groups.push_back(groups[row]);
    if (!held[groups[row]] && !trained[row]) newly_trained.push_back(keys[row]);
  }
  const int64_t known = std::count(trained.begin(), trained.end(), true);
  if (split.train.empty() || (holds_out && split.test.empty())) {
    refuse(path, known > 0
                     ? "the model of --init has trained on every row that could be held out; give --test"
                     : "no row can be held out for testing, as no class has two rows or groups that differ; add rows, "
                       "check the target, or give --test");
  }
  renumber(data.groups);
  if (holds_out) split.notes.push_back(held_out_note(split, facts, options, data.in_time_order));
  if (holds_out && known > 0)
    split.notes.push_back(fmt::format("none is among the {} that the model has trained on", known));
  if (holds_out && filters.empty() && !options.resumes && (options.encoding || options.input_mean.defined())) {
    split.notes.push_back("the model does not record which rows it trained on, so some may be tested; --test is safer");
  }
  filters.push_back(filter_of(newly_trained));
  return split;
}

void note_shared_rows(std::vector<uint64_t> keys, const std::vector<uint64_t>& test_keys, Strings& notes) {
  const int64_t training = std::ssize(keys);
  keys.insert(keys.end(), test_keys.begin(), test_keys.end());
  const Numbers first = first_equal(keys);
  const int64_t shared =
      std::count_if(first.begin() + training, first.end(), [&](int32_t row) { return row < training; });
  if (shared == 0) return;
  notes.push_back(fmt::format("{} of the {} test rows are also in the training data, which may flatter the score",
                              shared, test_keys.size()));
}

}  // namespace dl
