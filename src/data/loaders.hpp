// What load_dataset(), load_labelled() and load_inputs() do for each kind of data.
#pragma once

#include "data/dataset.hpp"

namespace dl {

// IDX files and picture files.
Dataset load_image_dataset(const DataOptions& options);
Examples load_images(const std::string& path, const Encoding& encoding, bool with_targets);

Dataset load_table_dataset(const DataOptions& options);
Examples load_table(const std::string& path, const Encoding& encoding, const InputOptions& options, bool with_targets);

}  // namespace dl
