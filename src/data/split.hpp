// Which rows are held out for testing. A test score is true only if the model can have learnt nothing from those rows.
#pragma once

#include "data/labels.hpp"

namespace dl {

// Hashes that are the same in every build, since model files depend on them.
inline uint64_t hash_on(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15 + 1;
  hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93;
  return hash ^ hash >> 32;
}
uint64_t hash_of(std::string_view bytes);

struct RowFacts {
  std::vector<uint64_t> input_keys, target_keys;                      // a hash for each row
  Labels classes;                                                     // empty for regression
  std::vector<int32_t> named_groups = {};                             // for --split group
  std::function<bool()> has_few_combinations = [] { return false; };  // of input values: no more than there are rows
  int time_direction = 0;                                             // 1: the oldest row is the first; -1: the last
  std::string time_column = "";
  bool keeps_equal_rows_together = true;
};

struct Split {
  Rows train, test;  // both rise, or both fall
  Strings notes;
};

// Also sets the data's groups and time order, and adds the training rows to its encoding's trained_rows.
Split split_rows(const RowFacts& facts, bool holds_out, const DataOptions& options, const std::string& path,
                 Dataset& data);

void note_shared_rows(std::vector<uint64_t> train_keys, const std::vector<uint64_t>& test_keys, Strings& notes);

}  // namespace dl
