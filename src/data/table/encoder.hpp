// Applies an encoding to a table. Training, eval, predict and the library all get their features from here.
#pragma once

#include "data/table/reading.hpp"

namespace dl {

// The cells that the user should hear of.
struct Oddities {
  struct Counts {
    int64_t missing = 0, unseen = 0, far = 0;
  };
  std::vector<Counts> columns;
  int64_t far_rows = 0;  // those that have a far cell

  Strings notes(const Encoding& encoding) const;  // of the unseen and the far
};

// Make one and keep it: that takes time with many categories, and encoding a row then takes a few microseconds.
class Encoder {
 public:
  explicit Encoder(const Encoding& encoding);  // which must outlive it

  // Every row of a table in memory, as load_inputs() gives those of a file.
  Examples encode(const Table& table, const InputOptions& options = {}) const;

  // The same for streamed_features at a time, or else for the `whole`. Adds to `oddities`.
  void stream(const Table& table, const InputOptions& options, Oddities& oddities, const ExamplesUser& use,
              bool whole = false) const;

  const Encoding& encoding;
  const std::vector<int64_t> starts = encoding.feature_starts();
  std::vector<Categories> categories;
};

// The second half of applying an encoding: the cells, once read, become features. It keeps references to all three.
class FeatureWriter {
 public:
  FeatureWriter(const Encoder& encoder, const Table& table, const std::vector<Reading>& readings);

  Examples blank(const Rows& rows, const InputOptions& options) const;  // with room for their features
  void write(std::span<const int64_t> rows, const Tensor& features, Oddities& oddities) const;

 private:
  Oddities::Counts write_numbers(size_t i, const Rows& rows, double* raw, int64_t* far_in_row) const;
  Oddities::Counts write_words(size_t i, const Rows& rows, double* raw) const;
  template <typename T>
  void standardise(int64_t row, const double* raw, T* to) const;

  const Encoder& encoder_;
  const Table& table_;
  const std::vector<Reading>& readings_;
  const Encoding& encoding_ = encoder_.encoding;
  const int64_t width_ = encoder_.starts.back();
  std::vector<std::vector<int32_t>> category_of_word_;
};

// Writes one of the column's ramps for each value, `stride` features apart.
void write_ramp(const Column& column, int64_t ramp, std::span<const double> values, double* features, int64_t stride);

int hour_of(double days);
int weekday_of(double days);  // Monday is 0

}  // namespace dl
