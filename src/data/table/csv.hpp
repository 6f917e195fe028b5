// Splits delimited text into rows and cells, with libcsv.
#pragma once

#include <memory>

#include "data/text_file.hpp"

namespace dl {

// Some consecutive rows of a file. Blank lines are left out.
struct CsvRows {
  struct Row {
    size_t first_cell, cells;
    int64_t line;  // where it starts
  };
  std::vector<Row> rows;
  std::string text;                  // the cells, each with one byte after it
  std::vector<size_t> starts = {0};  // of each cell in `text`, and then the end

  // Trimmed. A cell past the end of its row is empty.
  std::string_view cell(const Row& row, size_t column) const {
    if (column >= row.cells) return {};
    const size_t start = starts[row.first_cell + column];
    return trimmed({text.data() + start, starts[row.first_cell + column + 1] - start - 1});
  }

  size_t used_width(const Row& row) const;  // up to its last cell that is not empty
  size_t usual_width() const;               // the most common number of cells
};

class CsvParser;

struct Dialect {
  char delimiter = ',';  // a space stands for any run of spaces and tabs
  bool quotes = true;    // whether a quote at the start of a cell must be closed
};

class CsvFile {
 public:
  CsvFile(const std::string& path, const std::string& encoding, bool may_use_spaces);
  CsvFile(CsvFile&&) noexcept;
  ~CsvFile();

  // No rows: the end. The first call returns enough rows to judge the file's layout by.
  CsvRows next();

  char delimiter() const { return dialect_.delimiter; }

 private:
  TextFile file_;
  std::string sample_;  // read to choose the delimiter, and not yet parsed
  Dialect dialect_;
  std::unique_ptr<CsvParser> parser_;
  bool ended_ = false;
};

}  // namespace dl
