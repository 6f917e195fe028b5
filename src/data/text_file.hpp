// A text file as UTF-8, piece by piece.
#pragma once

#include "data/input_file.hpp"

namespace dl {

class TextFile {
 public:
  TextFile(const std::string& path, const std::string& encoding);  // an iconv name; empty for UTF-8

  std::string next();  // empty at the end

 private:
  std::string converted(std::string bytes, bool is_last);
  [[noreturn]] void wrong_encoding() const;

  InputFile file_;
  std::string encoding_;
  std::unique_ptr<void, int (*)(void*)> converter_;
  std::string unfinished_;  // the start of a character that the last piece ended in
  int64_t line_ = 1;
  bool at_start_ = true;
};

int64_t count_line_feeds(std::string_view text);

}  // namespace dl
