// Saved models must open in every later release, so the keys and names here may be added to but never changed.
#include "data/encoding.hpp"

#include "data/input_file.hpp"
#include "data/limits.hpp"

namespace dl {
namespace {

const Strings kind_names = {"number", "date", "text"};
const Strings order_names = {"", "day first", "month first"};
const Strings no_or_yes = {"no", "yes"};

std::string exact(double value) { return fmt::format("{}", value); }

double number_in(const std::string& text) {
  const auto number = plain_number(text);
  if (!number) throw Error(in_quotes(text) + " is not a number");
  return *number;
}

int side_in(const std::string& text) {
  const double side = number_in(text);
  if (side < 1 || side > limits::image_size * limits::image_size) throw Error(in_quotes(text) + " is not a size");
  return static_cast<int>(side);
}

int place_in(const Strings& names, const std::string& name) {
  for (int i = 0; i < std::ssize(names); ++i) {
    if (names[i] == name) return i;
  }
  throw Error(in_quotes(name) + " is not one of " + listed(names));
}

// A column is a list: its name, its kind, and then its categories, or else its fill and its unit or date order.
std::string pack_column(const Column& column) {
  Strings items = {column.name, kind_names[static_cast<int>(column.kind)]};
  if (column.kind == Column::Kind::text) {
    items.insert(items.end(), column.categories.begin(), column.categories.end());
  } else {
    items.push_back(exact(column.fill));
    items.push_back(column.kind == Column::Kind::date ? order_names[static_cast<int>(column.date_order)] : column.unit);
  }
  return pack_list(items);
}

Column unpack_column(const std::string& text) {
  const Strings items = unpack_list(text);
  if (items.size() < 2 || (items[1] != "text" && items.size() != 4)) throw Error(in_quotes(text) + " is not a column");
  Column column{items[0], Column::Kind(place_in(kind_names, items[1]))};
  if (column.kind == Column::Kind::text) {
    column.categories.assign(items.begin() + 2, items.end());
    return column;
  }
  column.fill = number_in(items[2]);
  if (column.kind == Column::Kind::date) column.date_order = DateOrder(place_in(order_names, items[3]));
  if (column.kind == Column::Kind::number) column.unit = items[3];
  return column;
}

std::string column_key(size_t index) { return fmt::format("encoding.column.{}", index); }

const std::string& value_of(const Metadata& metadata, const std::string& key) {
  if (!metadata.contains(key)) throw Error(key + " is missing");
  return metadata.at(key);
}

Encoding unpack_encoding(const Metadata& metadata) {
  Encoding encoding;
  encoding.classes = unpack_list(value_of(metadata, "encoding.classes"));
  if (metadata.contains("encoding.width")) {
    encoding.picture = {side_in(value_of(metadata, "encoding.width")), side_in(value_of(metadata, "encoding.height")),
                        place_in({"1", "3"}, value_of(metadata, "encoding.channels")) == 0 ? 1 : 3};
    encoding.resizes = place_in(no_or_yes, value_of(metadata, "encoding.resizes")) == 1;
    if (!encoding.classifies()) throw Error("it has no classes");
    return encoding;
  }
  encoding.header = unpack_list(value_of(metadata, "encoding.header"));
  encoding.has_header = place_in(no_or_yes, value_of(metadata, "encoding.has_header")) == 1;
  encoding.target = value_of(metadata, "encoding.target");
  encoding.target_mean = number_in(value_of(metadata, "encoding.target_mean"));
  encoding.target_std = number_in(value_of(metadata, "encoding.target_std"));
  if (encoding.target_std <= 0) throw Error("target_std is not above 0");
  do {
    encoding.columns.push_back(unpack_column(value_of(metadata, column_key(encoding.columns.size()))));
  } while (metadata.contains(column_key(encoding.columns.size())));
  return encoding;
}

}  // namespace

void add_encoding(const Encoding& encoding, TensorFile& file) {
  file.tensors["input_mean"] = encoding.input_mean;
  file.tensors["input_std"] = encoding.input_std;
  const auto add = [&](const std::string& key, const std::string& value) { file.metadata["encoding." + key] = value; };
  add("classes", pack_list(encoding.classes));
  if (!encoding.is_table()) {
    add("width", exact(encoding.picture.width));
    add("height", exact(encoding.picture.height));
    add("channels", exact(encoding.picture.channels));
    add("resizes", no_or_yes[encoding.resizes]);
    return;
  }
  add("header", pack_list(encoding.header));
  add("has_header", no_or_yes[encoding.has_header]);
  add("target", encoding.target);
  add("target_mean", exact(encoding.target_mean));
  add("target_std", exact(encoding.target_std));
  for (size_t i = 0; i < encoding.columns.size(); ++i) file.metadata[column_key(i)] = pack_column(encoding.columns[i]);
}

Encoding read_encoding(const TensorFile& file, const std::string& path) {
  if (!file.metadata.contains("encoding.classes")) {
    refuse(path,
           "it does not describe its inputs, as a model saved by train_mlp does; start a run from it with --init");
  }
  Encoding encoding;
  try {
    encoding = unpack_encoding(file.metadata);
  } catch (const Error& error) {
    refuse(path, fmt::format("its description of the data is damaged: {}", error.what()));
  }
  if (!file.tensors.contains("input_mean") || !file.tensors.contains("input_std")) {
    refuse(path, "it lacks the tensors input_mean and input_std");
  }
  set_scaling(encoding, file.tensors.at("input_mean"), file.tensors.at("input_std"), path);
  return encoding;
}

int64_t Encoding::features() const {
  int64_t count = picture.count();
  for (const Column& column : columns) count += column.features();
  return count;
}

void set_scaling(Encoding& encoding, const Tensor& mean, const Tensor& std, const std::string& source) {
  const Shape shape = {encoding.features()};
  if (mean.shape() != shape || std.shape() != shape) {
    refuse(source, fmt::format("input_mean and input_std have the shapes {} and {}, but the data has {}",
                               describe(mean.shape()), describe(std.shape()), counted(shape[0], "feature")));
  }
  const std::vector<double> means = mean.values();
  std::vector<double> deviations = std.values();
  for (size_t i = 0; i < means.size(); ++i) {
    if (!std::isfinite(means[i]) || !(deviations[i] >= 0)) {
      refuse(source, fmt::format("feature {} has input_mean {} and input_std {}", i, means[i], deviations[i]));
    }
    if (deviations[i] == 0) deviations[i] = INFINITY;
  }
  encoding.input_mean = Tensor::from(means, shape, DType::f64);
  encoding.input_std = Tensor::from(deviations, shape, DType::f64);
}

}  // namespace dl
