// Training on a table: read it, choose its columns, hold rows out, fit the encoding to the rest, and apply it to both.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

#include "data/parallel.hpp"
#include "data/split.hpp"
#include "data/table/columns.hpp"
#include "data/table/fit.hpp"
#include "data/table/survey.hpp"

namespace dl {
namespace {

// Under --init, an option cannot change what the model's inputs and outputs mean.
void adopt_encoding(const Table& table, const Choices& choices, const DataOptions& options, Encoding& encoding) {
  if (options.task == (encoding.classifies() ? Task::regress : Task::classify)) {
    refuse("--task", "the model of --init was trained for the other task");
  }
  Matcher matcher(table, encoding);
  const std::vector<size_t> sources = matcher.inputs();
  for (size_t i = 0; i < sources.size(); ++i) {
    const size_t source = sources[i];
    const bool retyped = choices.categorical.contains(source) && encoding.columns[i].kind != Column::Kind::text;
    if (!retyped && !choices.drop.contains(source) && source != choices.target) continue;
    refuse(
        retyped                    ? "--categorical"
        : source == choices.target ? "--target"
                                   : "--drop",
        "the model of --init reads " + in_quotes(encoding.columns[i].name) + " as it did in training; leave this out");
  }
  if (matcher.find(encoding.target) == choices.target || !table.has_header) return;
  std::ranges::replace(encoding.header, encoding.target, table.columns[choices.target].name);
  encoding.target = encoding.target_column.name = table.columns[choices.target].name;
}

// Whether the columns' values could make no more different rows than there are rows.
bool has_few_combinations(const std::vector<Reading>& inputs, int64_t rows) {
  int64_t combinations = 1;
  for (const Reading& reading : inputs) {
    std::set<double> values;
    for (const double value : reading.numbers) values.insert(std::isnan(value) ? INFINITY : value);
    combinations *= std::ssize(values) + std::ssize(reading.words.names);
    if (combinations > rows) return false;
  }
  return true;
}

// A hash of each row's cells. The readings are in the encoding's order, so that of the file's columns does not matter.
std::vector<uint64_t> keys_of(std::span<const Reading> readings, int64_t rows) {
  std::vector<std::vector<uint64_t>> of_word(readings.size());
  for (size_t i = 0; i < readings.size(); ++i) {
    of_word[i] = {0};  // for a missing cell
    for (const std::string& word : readings[i].words.names) of_word[i].push_back(hash_of(usual_spelling(word)));
  }
  std::vector<uint64_t> keys(rows);
  in_blocks(rows, 4096, [&](int64_t first, int64_t end) {
    for (size_t i = 0; i < readings.size(); ++i) {
      const auto& [numbers, parsed, words] = readings[i];
      for (int64_t row = first; row < end; ++row) {
        const uint64_t cell = numbers.empty()            ? of_word[i][words.of_row[row] + 1]
                              : std::isnan(numbers[row]) ? 1
                                                         : std::bit_cast<uint64_t>(numbers[row] + 0.0);
        keys[row] = hash_on(keys[row], cell);
      }
    }
  });
  return keys;
}

RowFacts facts_of(const LabelledTable& labelled, const Choices& choices, const DataOptions& options,
                  const Encoding& encoding) {
  const Table& table = *labelled.table;
  RowFacts facts{keys_of(labelled.inputs, table.rows()), keys_of({&labelled.target, 1}, table.rows()),
                 labelled.target.words};
  facts.has_few_combinations = [&] { return has_few_combinations(labelled.inputs, table.rows()); };
  if (choices.group) {
    const Column as_text{.kind = Column::Kind::text};
    facts.named_groups = read_columns(table, {*choices.group}, {&as_text, 1}, encoding)[0].words.of_row;
  }
  const bool may_go_by_time = options.split.empty() || options.split == "last";
  for (size_t i = 0; i < table.columns.size() && may_go_by_time && facts.time_direction == 0; ++i) {
    if (i != choices.target) facts.time_direction = time_direction(table.columns[i]);
    if (facts.time_direction != 0) facts.time_column = table.columns[i].name;
  }
  return facts;
}

void fit_encoding(const LabelledTable& labelled, const Rows& train, const Choices& choices, DataOptions options,
                  Encoding& encoding) {
  const std::string where = labelled.table->path + ", target " + in_quotes(encoding.target);
  if (encoding.target_column.kind == Column::Kind::text) {
    fit_classes(encoding, labelled.target.words, train, where);
  } else {
    const Moments moments = measure(labelled.target.numbers, train, where);
    if (std::isinf(moments.deviation)) refuse(where, "it is the same in every training row; choose another");
    encoding.target_mean = moments.mean;
    encoding.target_std = moments.deviation;
  }
  std::vector<bool> keeps_all;
  for (const size_t source : labelled.sources) keeps_all.push_back(choices.keep.contains(source));
  const auto fit = [&] { fit_features(encoding, *labelled.table, labelled.inputs, train, keeps_all, options); };
  fit();
  if (!options.input_mean.defined()) return;

  // Weights from elsewhere take plain features, unless they are a model of these rows that has lost its metadata.
  if (encoding.input_mean.values() != options.input_mean.values()) {
    const Encoding usual = encoding;
    options.plain = true;
    fit();
    if (encoding.features() != options.input_mean.count() && usual.features() == options.input_mean.count())
      encoding = usual;
  }
  set_scaling(encoding, options.input_mean, options.input_std, "--init");
}

// Returns to the system the pages that lie wholly inside. They must not be read again.
void give_back(std::span<const double> numbers) {
  const uintptr_t page = getpagesize(), start = reinterpret_cast<uintptr_t>(numbers.data());
  const uintptr_t first = (start + page - 1) / page * page, end = (start + numbers.size_bytes()) / page * page;
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_DONTNEED);
}

// A table's doubles take twice the room of its features. So both sets are encoded a part at a time, and unless the
// table is the caller's, the rows that both have passed are given back.
void add_examples(const LabelledTable& labelled, const Split& split, const DataOptions& options, Dataset& data) {
  const Table& table = *labelled.table;
  const Encoding& encoding = data.encoding;
  const Encoder encoder(encoding);
  const FeatureWriter writer(encoder, table, labelled.inputs);
  Examples& train = data.train = writer.blank(split.train, {.dtype = options.dtype});
  Examples test = writer.blank(split.test, {.dtype = options.dtype});
  Oddities in_train, in_test;
  Table cells;
  const int64_t steps = train.features.count() > streamed_features ? 64 : 1;
  for (int64_t step = 0; step < steps; ++step) {
    int64_t lowest_left = table.rows(), highest_left = 0;
    const auto advance = [&](std::span<const int64_t> rows, const Tensor& features, Oddities& oddities) {
      const int64_t first = std::ssize(rows) * step / steps, count = std::ssize(rows) * (step + 1) / steps - first;
      const int64_t width = features.size(1);
      writer.write(rows.subspan(first, count), features.view({count, width}, first * width), oddities);
      if (const auto left = rows.subspan(first + count); !left.empty()) {
        lowest_left = std::min({lowest_left, left.front(), left.back()});
        highest_left = std::max({highest_left, left.front(), left.back()});
      }
      return rows.subspan(first, count);
    };
    advance(split.train, train.features, in_train);
    cells.append(table, advance(split.test, test.features, in_test));
    for (const Reading& reading : labelled.inputs) {
      if (options.table || reading.numbers.empty()) continue;
      give_back(reading.numbers.first(lowest_left));
      give_back(reading.numbers.subspan(highest_left + 1));
    }
  }

  labelled.add_targets(train, split.train, encoding);
  check_training_labels(train, encoding, table.path);
  for (const Strings& notes :
       {labelled.notes, describe_columns(encoding, in_train, in_test), in_train.notes(encoding), split.notes}) {
    train.notes.insert(train.notes.end(), notes.begin(), notes.end());
  }
  if (split.test.empty()) return;
  labelled.add_targets(test, split.test, encoding);
  test.cells = std::make_shared<Table>(std::move(cells)), test.sources = labelled.sources;
  test.far_rows = in_test.far_rows;
  for (const std::string& note : in_test.notes(encoding)) test.notes.push_back("test rows: " + note);
  check_test_labels(test, encoding, table.path);
  data.test = std::move(test);
}

Examples test_table_examples(const DataOptions& options, const Encoding& encoding, const RowFacts& facts) {
  const auto table =
      options.test_table ? options.test_table : read_test_table(options.test_path, encoding, {options.text_encoding});
  const LabelledTable labelled = read_labelled(table, encoding, options.dates);
  Examples test = labelled.test_examples(encoding, {.dtype = options.dtype});
  note_shared_rows(facts.input_keys, keys_of(labelled.inputs, test.rows()), test.notes);
  return test;
}

}  // namespace

std::shared_ptr<const Table> read_training_table(const DataOptions& options) {
  TableFile file(options.path, options.text_encoding, hints_for(options));
  const Choices choices(file.table, options);
  for (const size_t column : choices.categorical) file.is_text[column] = true;
  file.is_text[choices.target] = file.is_text[choices.group.value_or(choices.target)] = true;
  if (options.encoding) {
    const std::vector<size_t> sources = Matcher(file.table, *options.encoding).inputs();
    for (size_t i = 0; i < sources.size(); ++i) {
      if (options.encoding->columns[i].kind == Column::Kind::text) file.is_text[sources[i]] = true;
    }
  }
  return std::make_shared<Table>(file.read_all());
}

Dataset load_table_dataset(const DataOptions& options) {
  if (options.image_size != 0) refuse("--image-size", "this is for pictures, and " + options.path + " is a table");
  if (options.encoding && !options.encoding->is_table()) refuse(options.path, "the model was trained on pictures");
  std::shared_ptr<const Table> table = options.table ? options.table : read_training_table(options);
  const Choices choices(*table, options);
  Dataset data{options.encoding.value_or(Encoding{})};
  Encoding& encoding = data.encoding;
  if (options.encoding && !options.resumes) adopt_encoding(*table, choices, options, encoding);
  const LabelledTable labelled = options.encoding ? read_labelled(table, encoding, options.dates)
                                                  : choose_columns(table, choices, options, encoding);
  table = labelled.table;  // if rows without a target were dropped, this frees the first one

  const bool has_test_table = options.test_table || !options.test_path.empty();
  const RowFacts facts = facts_of(labelled, choices, options, encoding);
  const Split split = split_rows(facts, options.holds_out && !has_test_table, options, table->path, data);
  if (!options.encoding) fit_encoding(labelled, split.train, choices, options, encoding);
  add_examples(labelled, split, options, data);
  if (has_test_table) data.test = test_table_examples(options, encoding, facts);
  return data;
}

}  // namespace dl
