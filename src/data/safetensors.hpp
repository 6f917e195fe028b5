// The safetensors format: the length of a JSON header, the header, then each tensor's bytes. PyTorch reads it too.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "tensor/tensor.hpp"

namespace dl {

using Metadata = std::map<std::string, std::string>;

struct TensorFile {
  NamedTensors tensors;
  Metadata metadata = {};
};

// The tensors come back on the CPU, in the type that the file has. Those of a type that Daylight lacks (I64, BOOL and
// so on) come back as f64. A file that is not whole throws an InputError.
TensorFile load_safetensors(const std::string& path);

// The tensors may be on any device. The same contents give the same bytes. Writes as write_file() does.
void save_safetensors(const std::string& path, const TensorFile& file);

// Metadata holds only strings, so a list goes in as JSON text. unpack_list() throws an Error on anything else.
std::string pack_list(const std::vector<std::string>& items);
std::vector<std::string> unpack_list(const std::string& text);

}  // namespace dl
