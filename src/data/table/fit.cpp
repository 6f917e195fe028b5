#include "data/table/fit.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "data/input_file.hpp"
#include "data/limits.hpp"
#include "data/parallel.hpp"
#include "data/table/encoder.hpp"
#include "math/random.hpp"

namespace dl {
namespace {

// Ramps, and categories, each get at most so many features for all rows together: half a gigabyte of floats.
constexpr int64_t feature_budget = 1 << 27;
constexpr int64_t most_ramps = 2048;  // of all columns together

// Of more categories than `few`, those with under `fewest_rows` are pooled: a model could only learn them by heart.
constexpr int64_t few_categories = 32, most_categories = 256, fewest_rows = 8;

using Sorted = std::vector<double>;
double quantile(const Sorted& values, double level) {
  return values[std::lround(level * static_cast<double>(values.size() - 1))];
}

struct Scaling {  // of one column's features
  std::vector<double> means, deviations;
};

// Quantiles need a sort, and a sample gives them well enough.
Sorted sample_of(std::span<const double> values, const Rows& rows, int64_t most) {
  const int64_t count = std::ssize(rows), step = (count + most - 1) / most;
  Sorted sample;
  for (int64_t start = 0; start < count; start += step) {
    const double value = values[rows[start + random_bits(0, start) % std::min(step, count - start)]];
    if (!std::isnan(value)) sample.push_back(value);
  }
  std::ranges::sort(sample);
  return sample;
}

// The range without outliers, such as 999999 for "unknown": those lie ten times the bulk's width beyond it.
void fit_range(Column& column, std::span<const double> values, const Rows& rows, const Sorted& sample,
               const Sorted& distinct) {
  const size_t tail = (distinct.size() + 19) / 20;
  const double from = std::min(quantile(sample, 0.02), distinct[std::min(tail, distinct.size() - 1)]);
  const double to = std::max(quantile(sample, 0.98), distinct[distinct.size() - std::min(tail + 1, distinct.size())]);
  const double reach = distinct.size() > 4 && to > from ? 10 * (to - from) : INFINITY;
  column.low = column.high = column.center;
  for (const int64_t row : rows) {
    const double value = values[row];
    column.flags_missing |= std::isnan(value);
    if (value >= from - reach && value < column.low) column.low = value;
    if (value <= to + reach && value > column.high) column.high = value;
  }
}

// At quantiles. Where many rows share a value, some of those coincide, and the distinct values' quantiles fill in.
void fit_edges(Column& column, const Sorted& sample, const Sorted& distinct, int64_t ramps) {
  std::set<double> edges = {column.low, column.high};
  for (const Sorted* values : {&sample, &distinct}) {
    const int64_t parts = std::min(ramps + 2 - std::ssize(edges), 2 * std::ssize(*values));
    for (int64_t i = 1; i < parts; ++i) {
      edges.insert(
          std::clamp(quantile(*values, static_cast<double>(i) / static_cast<double>(parts)), column.low, column.high));
    }
  }
  if (edges.size() > 2) column.edges.assign(edges.begin(), edges.end());
}

void fit_calendar(Column& column, const Sorted& distinct) {
  const auto varies = [&](int (*part)(double)) {
    return std::ranges::any_of(distinct, [&](double days) { return part(days) != part(distinct[0]); });
  };
  const double span = column.high - column.low;
  const bool is_date = column.kind == Column::Kind::date;
  column.hour = varies(hour_of);
  column.weekday =
      is_date && span >= 7 && span < 20 * static_cast<double>(distinct.size()) && varies(weekday_of);  // not by month
  column.season = is_date && span >= 365;
}

Scaling fit_numbers(Column& column, std::span<const double> values, const Rows& rows, int64_t ramps,
                    int64_t sample_size) {
  Sorted sample = sample_of(values, rows, sample_size);
  if (sample.size() < 100 && std::ssize(rows) > sample_size) sample = sample_of(values, rows, std::ssize(rows));
  if (sample.empty()) sample = {0};
  Sorted distinct = sample;
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());

  // The median and the quartiles, unlike the mean and the deviation, take no notice of a few wild values.
  column.center = quantile(sample, 0.5);
  fit_range(column, values, rows, sample, distinct);
  if (column.high - column.low <= 1e-12 * std::abs(column.center)) column.low = column.high = column.center;
  column.spread = quantile(sample, 0.75) - quantile(sample, 0.25);
  if (column.spread == 0) column.spread = column.high > column.low ? (column.high - column.low) / 2 : 1;
  fit_edges(column, sample, distinct, ramps);
  if (column.kind != Column::Kind::number) fit_calendar(column, distinct);

  // The ramps are centred, and scaled so that together they weigh about as much as one feature.
  Scaling scaling{std::vector<double>(column.features()), std::vector<double>(column.features(), 1)};
  std::vector<double> ramp(sample.size());
  for (int64_t k = 1; k <= column.ramps(); ++k) {
    write_ramp(column, k - 1, sample, ramp.data(), 1);
    scaling.means[k] = std::accumulate(ramp.begin(), ramp.end(), 0.0) / static_cast<double>(sample.size());
    scaling.deviations[k] = std::sqrt(column.ramps()) / 2;
  }
  return scaling;
}

Scaling fit_categories(Column& column, const Labels& words, const Rows& rows, std::optional<int64_t> most) {
  std::vector<int64_t> uses(words.names.size());
  for (const int64_t row : rows) {
    if (words.of_row[row] != Labels::missing) ++uses[words.of_row[row]];
  }
  std::vector<std::pair<int64_t, std::string>> by_use;  // the most used first
  for (size_t word = 0; word < uses.size(); ++word) {
    if (uses[word] > 0) by_use.emplace_back(-uses[word], usual_spelling(words.names[word]));
  }
  std::ranges::sort(by_use);
  for (const auto& [minus_uses, name] : by_use) column.categories.push_back(name);
  column.match = match_for(column.categories);
  if (most && std::ssize(by_use) > few_categories) {
    const int64_t common = std::ranges::count_if(uses, [](int64_t count) { return count >= fewest_rows; });
    column.categories.resize(std::min(common, *most));
    column.pools = column.categories.size() < by_use.size();
  }
  std::ranges::sort(column.categories);
  const bool constant = by_use.size() == 1 && -by_use[0].first == std::ssize(rows);
  return {std::vector<double>(column.features(), constant),
          std::vector<double>(column.features(), constant ? INFINITY : 1)};
}

}  // namespace

Moments measure(std::span<const double> values, const Rows& rows, const std::string& where) {
  // Summing distances from the first value keeps the digits that 1.7e9 + 1 and 1.7e9 + 2 differ in.
  double first = 0, sum = 0, count = 0, squares = 0;
  for (const int64_t row : rows) {
    if (std::isnan(values[row])) continue;
    if (count++ == 0) first = values[row];
    sum += values[row] - first;
  }
  if (count == 0) return {};
  const double mean = first + sum / count;
  for (const int64_t row : rows) squares += std::isnan(values[row]) ? 0 : (values[row] - mean) * (values[row] - mean);
  const double deviation = std::sqrt(squares / static_cast<double>(rows.size()));
  if (!std::isfinite(deviation)) refuse(where, "its numbers are too large to square; scale it");
  return {mean, deviation > 1e-12 * std::abs(mean) ? deviation : INFINITY};
}

void fit_features(Encoding& encoding, const Table& table, const std::vector<Reading>& readings, const Rows& train,
                  const std::vector<bool>& keeps_all, const DataOptions& options) {
  std::vector<Column>& columns = encoding.columns;
  const int64_t texts = std::ranges::count(columns, Column::Kind::text, &Column::kind);
  const int64_t numeric = std::max<int64_t>(std::ssize(columns) - texts, 1), room = feature_budget / table.rows();
  int64_t ramps = std::min(room, most_ramps) / numeric;
  ramps = ramps < 4 ? 0 : std::min<int64_t>(ramps, options.ramps);
  const int64_t categories = std::clamp(room / std::max<int64_t>(texts, 1), few_categories, most_categories);

  std::vector<Scaling> scalings(columns.size());
  in_parallel(std::ssize(columns), [&](int64_t i) {
    Column& column = columns[i] = {columns[i].name, columns[i].kind, columns[i].format};
    const std::string where = table.path + ", column " + in_quotes(column.name);
    if (column.kind == Column::Kind::text) {
      const bool pools = !options.plain && !keeps_all[i];
      scalings[i] = fit_categories(column, readings[i].words, train, pools ? std::optional(categories) : std::nullopt);
      if (column.features() > limits::categories) {
        refuse(where, fmt::format("it has {} categories, and the limit is {}; name it in --drop", column.features(),
                                  limits::categories));
      }
    } else if (options.plain) {
      const Moments moments = measure(readings[i].numbers, train, where);
      column.center = moments.mean;
      scalings[i] = {{moments.mean}, {moments.deviation}};
    } else {
      scalings[i] = fit_numbers(column, readings[i].numbers, train, ramps,
                                std::clamp<int64_t>((1 << 20) / numeric, 2048, 1 << 16));
      if (column.high - column.low > 1e150) refuse(where, "its numbers are too large to square; scale it");
    }
  });
  Scaling all;
  for (const auto& [means, deviations] : scalings) {
    all.means.insert(all.means.end(), means.begin(), means.end());
    all.deviations.insert(all.deviations.end(), deviations.begin(), deviations.end());
  }
  if (all.means.empty()) refuse(table.path, "no column is left to learn from: the training rows are empty");
  encoding.input_mean = Tensor::from(all.means, {encoding.features()}, DType::f64);
  encoding.input_std = Tensor::from(all.deviations, {encoding.features()}, DType::f64);
}

}  // namespace dl
