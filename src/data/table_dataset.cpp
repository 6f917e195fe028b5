#include "data/input_file.hpp"
#include "data/loaders.hpp"

namespace dl {

Dataset load_table_dataset(const DataOptions& options) {
  const InputFile file(options.path);
  refuse(options.path, "this build does not read tables");
}
Examples load_table(const std::string& path, const Encoding&, const InputOptions&, bool) {
  refuse(path, "this build does not read tables");
}

}  // namespace dl
