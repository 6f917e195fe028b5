// From the labels that a file holds to class numbers, and the choice of rows to hold out.
#pragma once

#include "data/dataset.hpp"
#include "data/text.hpp"

namespace dl {

using Rows = std::vector<int64_t>;

struct Labels {
  Strings names;                // each once
  std::vector<int32_t> of_row;  // places in `names`
};

// The names that `rows` use, in order: by value if all are numbers. Refuses fewer than two, or too many.
Strings classes_of(const Labels& labels, const Rows& rows, const std::string& path);

// Sets the examples' targets and unseen labels. A label matches a class of the same text, or else of the same value.
void set_labels(Examples& examples, const Labels& labels, const Rows& rows, const Strings& classes);

Rows all_rows(int64_t count);

struct Split {
  Rows train, test;  // in the order of the file
};

// Holds out a fifth of `rows`, and so far as it can a fifth of each group, but never a group's last row.
// group_of_row has an entry for every row of the file.
Split hold_out(const Rows& rows, const std::vector<int32_t>& group_of_row, uint64_t seed, const std::string& path);
std::string held_out_note(const Split& split);

}  // namespace dl
