#include "data/table/encoder.hpp"

#include <algorithm>
#include <atomic>
#include <cfloat>
#include <numbers>
#include <numeric>

#include "data/input_file.hpp"
#include "data/parallel.hpp"

namespace dl {
namespace {

int cycle(double count, int length) { return static_cast<int>(count - length * std::floor(count / length)) % length; }

// "3 cells ... in 'a' (1), 'b' (2)", or nothing.
void note_cells(const Encoding& encoding, const Oddities& oddities, int64_t Oddities::Counts::*kind,
                const std::string& what, Strings& notes) {
  std::string columns;
  int64_t cells = 0;
  for (size_t i = 0, shown = 0; i < oddities.columns.size(); ++i) {
    const int64_t count = oddities.columns[i].*kind;
    cells += count;
    if (count == 0 || ++shown > 9) continue;
    columns += shown == 9 ? ", ..." : fmt::format(", {} ({})", in_quotes(encoding.columns[i].name), count);
  }
  if (cells > 0) notes.push_back(fmt::format("{} {}, in {}", counted(cells, "cell"), what, columns.substr(2)));
}

// The features of a number, date or time that come after its ramps.
void write_rest(const Column& column, double value, double* features) {
  if (column.flags_missing) *features++ = std::isnan(value);
  if (std::isnan(value)) return;
  if (column.hour) features[hour_of(value)] = 1, features += 24;
  if (column.weekday) features[weekday_of(value)] = 1, features += 7;
  if (column.season) {
    const double angle = 2 * std::numbers::pi * value / 365.2425;
    features[0] = std::sin(angle), features[1] = std::cos(angle);
  }
}

}  // namespace

int hour_of(double days) { return cycle(std::floor(24 * days + 1e-6), 24); }
int weekday_of(double days) { return cycle(std::floor(days) + 3, 7); }  // 1970 began on a Thursday

// With a ramp for each stretch of the range, even the first Linear can bend at every edge.
void write_ramp(const Column& column, int64_t ramp, std::span<const double> values, double* features, int64_t stride) {
  const double low = column.edges[ramp], high = column.edges[ramp + 1], center = column.center, *x = values.data();
  const int64_t count = std::ssize(values);
#pragma omp simd
  for (int64_t k = 0; k < count; ++k) {
    const double value = std::isnan(x[k]) ? center : x[k], part = (value - low) / (high - low);
    features[k * stride] = value <= low ? 0 : value >= high ? 1 : part;
  }
}

Strings Oddities::notes(const Encoding& encoding) const {
  Strings notes;
  note_cells(encoding, *this, &Counts::unseen, "with a category unseen in training, fed as no category", notes);
  note_cells(encoding, *this, &Counts::far,
             encoding.classifies()
                 ? "far out of the training range, fed as if near its end"
                 : "of " + counted(far_rows, "row") + " outside the training range, where predictions level off",
             notes);
  return notes;
}

Encoder::Encoder(const Encoding& encoding) : encoding(encoding) {
  for (const Column& column : encoding.columns) categories.emplace_back(column.categories, column.match);
}

Examples Encoder::encode(const Table& table, const InputOptions& options) const {
  Oddities oddities;
  Examples all{Tensor::empty({0, starts.back()}, compute_type(options.dtype))};
  stream(
      table, options, oddities, [&](const Examples& examples) { all = examples; }, true);
  all.notes = oddities.notes(encoding);
  return all;
}

void Encoder::stream(const Table& table, const InputOptions& options, Oddities& oddities, const ExamplesUser& use,
                     bool whole) const {
  const std::vector<Reading> readings =
      read_columns(table, Matcher(table, encoding).inputs(), encoding.columns, encoding, options.dates);
  const FeatureWriter writer(*this, table, readings);
  const int64_t step = whole ? table.rows() : std::max<int64_t>(streamed_features / starts.back(), 1);
  for (int64_t start = 0; start < table.rows(); start += step) {
    Rows rows(std::min(step, table.rows() - start));
    std::iota(rows.begin(), rows.end(), start);
    const Examples examples = writer.blank(rows, options);
    writer.write(rows, examples.features, oddities);
    use(examples);
  }
}

FeatureWriter::FeatureWriter(const Encoder& encoder, const Table& table, const std::vector<Reading>& readings)
    : encoder_(encoder), table_(table), readings_(readings), category_of_word_(readings.size()) {
  for (size_t i = 0; i < readings.size(); ++i) {
    for (const std::string& word : readings[i].words.names)
      category_of_word_[i].push_back(encoder.categories[i].find(word));
  }
}

Examples FeatureWriter::blank(const Rows& rows, const InputOptions& options) const {
  const int64_t height = std::ssize(rows);
  if (height > 1000) {
    const Column& widest = *std::ranges::max_element(encoding_.columns, {}, &Column::features);
    require_memory(static_cast<double>(height * width_) * size_of(options.dtype), table_.path,
                   counted(height, "row") + " of " + counted(width_, "feature"),
                   "use fewer rows, or --drop columns such as " + in_quotes(widest.name));
  }
  Examples examples{.features = Tensor::empty({height, width_}, compute_type(options.dtype)), .row_numbers = rows};
  for (int64_t& row : examples.row_numbers) row = table_.row_number(row);
  if (options.id.empty()) return examples;
  const TableColumn& ids = table_.columns[Matcher(table_, encoding_).id(options.id)];
  for (const int64_t row : rows) examples.ids.push_back(ids.text_of(row));
  return examples;
}

Oddities::Counts FeatureWriter::write_numbers(size_t i, const Rows& rows, double* raw, int64_t* far_in_row) const {
  const Column& column = encoding_.columns[i];
  std::vector<double> values(rows.size());
  for (size_t k = 0; k < rows.size(); ++k) values[k] = readings_[i].numbers[rows[k]];
  if (column.spread == 0) {
    for (size_t k = 0; k < rows.size(); ++k) raw[k * width_] = std::isnan(values[k]) ? column.center : values[k];
    return {.missing = std::ranges::count_if(values, [](double value) { return std::isnan(value); })};
  }
  // A model knows nothing of values far outside its training range, so they must not outweigh the other columns.
  const double center = column.center, spread = column.spread, low = column.low, high = column.high, range = high - low;
  // A class may well stay the same past the end of the range. A value that was rising will not.
  const double margin = range / (encoding_.classifies() ? 2 : 20);
  const int64_t width = width_, count = std::ssize(rows);
  int64_t missing = 0, far = 0;
#pragma omp simd reduction(+ : missing, far)
  for (int64_t k = 0; k < count; ++k) {
    const double value = values[k], x = std::isnan(value) ? center : value;
    const double raised = x < low - range / 4 ? low - range / 4 : x;
    const double z = ((raised > high + range / 4 ? high + range / 4 : raised) - center) / spread;
    raw[k * width] = z / std::sqrt(1 + z * z / 9);  // nearly z in the middle, and never past 3
    missing += std::isnan(value) ? 1 : 0;
    const int64_t is_far = value < low - margin || value > high + margin ? 1 : 0;
    far += is_far, far_in_row[k] += is_far;
  }
  for (int64_t ramp = 0; ramp < column.ramps(); ++ramp) write_ramp(column, ramp, values, raw + 1 + ramp, width);
  if (const int64_t written = 1 + column.ramps(); column.features() > written) {
    for (int64_t k = 0; k < count; ++k) write_rest(column, values[k], raw + k * width + written);
  }
  return {.missing = missing, .far = far};
}

Oddities::Counts FeatureWriter::write_words(size_t i, const Rows& rows, double* raw) const {
  const Column& column = encoding_.columns[i];
  Oddities::Counts counts;
  for (size_t k = 0; k < rows.size(); ++k) {
    const int32_t word = readings_[i].words.of_row[rows[k]];
    if (word == Labels::missing) {
      ++counts.missing;
    } else if (const int32_t category = category_of_word_[i][word]; category != Categories::none || column.pools) {
      raw[k * width_ + (category != Categories::none ? category : column.features() - 1)] = 1;
    } else {
      ++counts.unseen;
    }
  }
  return counts;
}

template <typename T>
void FeatureWriter::standardise(int64_t row, const double* raw, T* to) const {
  const double *mean = encoding_.input_mean.data<double>(), *std = encoding_.input_std.data<double>();
  int64_t unfit = -1;
#pragma omp simd reduction(max : unfit)
  for (int64_t k = 0; k < width_; ++k) {
    const double value = (raw[k] - mean[k]) / std[k] + 0.0;  // adding 0 turns -0 into 0
    to[k] = static_cast<T>(value);
    unfit = std::max(unfit, std::abs(value) <= FLT_MAX ? -1 : k);
  }
  if (unfit < 0) return;
  const Column& column =
      encoding_.columns[std::ranges::upper_bound(encoder_.starts, unfit) - encoder_.starts.begin() - 1];
  refuse(table_.place_of(row, *Matcher(table_, encoding_).find(column.name)),
         "this is too far from the training values");
}

// A block of rows stays in the cache while each column in turn fills in its part.
void FeatureWriter::write(std::span<const int64_t> rows, const Tensor& features, Oddities& oddities) const {
  oddities.columns.resize(readings_.size());
  in_blocks(std::ssize(rows), 8 + (1 << 15) / width_, [&](int64_t first, int64_t end) {
    Rows block(rows.begin() + first, rows.begin() + end);
    std::erase_if(block, [&](int64_t row) { return std::ranges::binary_search(table_.not_data, row); });
    std::vector<double> raw(block.size() * width_);
    std::vector<int64_t> far_in_row(block.size());
    for (size_t i = 0; i < readings_.size(); ++i) {
      double* own = raw.data() + encoder_.starts[i];
      const auto [missing, unseen, far] = encoding_.columns[i].kind == Column::Kind::text
                                              ? write_words(i, block, own)
                                              : write_numbers(i, block, own, far_in_row.data());
      if (missing > 0) std::atomic_ref(oddities.columns[i].missing) += missing;
      if (unseen > 0) std::atomic_ref(oddities.columns[i].unseen) += unseen;
      if (far > 0) std::atomic_ref(oddities.columns[i].far) += far;
    }
    std::atomic_ref(oddities.far_rows) += std::ssize(block) - std::ranges::count(far_in_row, 0);
    with_compute_type(features.dtype(), [&]<typename T>(T) {
      T* to = features.data<T>() + first * width_;
      for (int64_t i = first, k = 0; i < end; ++i, to += width_) {
        const bool is_data = k < std::ssize(block) && block[k] == rows[i];
        is_data ? standardise(rows[i], &raw[k++ * width_], to) : std::fill(to, to + width_, NAN);
      }
    });
  });
}

}  // namespace dl
