#include "data/cell.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "data/text.hpp"

namespace dl {

// Not in every letter case: "Na" is sodium.
bool is_missing(std::string_view cell) {
  return cell.size() <= 4 && is_among(cell, {"", "NA", "na", "N/A", "n/a", "NaN", "nan", "NAN", "-nan", "NULL", "null",
                                             "Null", "?", "#N/A", "<NA>", "\\N"});
}

bool is_dash_or_none(std::string_view cell) {
  return cell.size() <= 4 && is_among(lower(cell), {"none", "-", "--", "\u2013", "\u2014", "."});
}

bool is_broken_number(std::string_view cell) {
  return cell.size() <= 9 && is_among(lower(cell), {"inf", "+inf", "-inf", "infinity", "-infinity", "#div/0!",
                                                    "#value!", "#num!", "#ref!", "#name?"});
}

std::optional<double> plain_number(std::string_view cell) {
  if (cell.size() > 1 && cell[0] == '+' && cell[1] != '-') cell.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(cell.data(), cell.data() + cell.size(), value);
  if (error != std::errc() || end != cell.data() + cell.size() || !std::isfinite(value)) return {};
  return value;
}

// Whether the text is 1 to 3 digits and then groups of three, as in 12,345,678.
static bool is_grouped(std::string_view text, char separator) {
  if (text.size() < 5 || text.size() % 4 == 0 || text[0] == '0') return false;
  for (size_t i = 0; i < text.size(); ++i) {
    if ((text.size() - i) % 4 == 0 ? text[i] != separator : !is_digit(text[i])) return false;
  }
  return true;
}

// Reads digits with `mark` before the decimals, and perhaps something else between the thousands.
static std::optional<double> read_with_mark(std::string digits, char mark) {
  const std::string whole = digits.substr(0, digits.find(mark));
  for (const char separator : {mark == '.' ? ',' : '.', ' ', '\''}) {
    if (is_grouped(whole, separator)) digits.replace(0, whole.size(), replaced(whole, {&separator, 1}, ""));
  }
  if (mark == ',' && digits.find('.') != digits.npos) return {};
  std::replace(digits.begin(), digits.end(), mark, '.');
  return plain_number(digits);
}

static std::optional<Number> read_unsigned(std::string_view text) {
  if (text.empty() || !is_digit(text.back()) || !(is_digit(text[0]) || text[0] == ',' || text[0] == '.')) return {};
  const std::string digits = replaced(replaced(text, "\u00a0", " "), "\u202f", " ");
  const auto with_point = read_with_mark(digits, '.');
  const auto with_comma = read_with_mark(digits, ',');
  if (with_point && with_comma) {
    if (*with_point == *with_comma) return Number{*with_point};
    return *with_point < *with_comma ? Number{*with_point, '.', true} : Number{*with_comma, ',', true};
  }
  if (with_point) return Number{*with_point, '.'};
  if (with_comma) return Number{*with_comma, ','};
  return {};
}

// Nearly every cell is a plain number, or would be with a point for its comma. This reads those without allocating.
static std::optional<Number> read_common(std::string_view cell) {
  const size_t at = std::find_if(cell.begin(), cell.end(), [](char c) { return c == '.' || c == ','; }) - cell.begin();
  const char mark = at < cell.size() ? cell[at] : '\0';
  char copy[40];
  std::string_view plain = cell;
  if (mark == ',' && cell.size() <= sizeof(copy) && at + 1 < cell.size()) {
    plain = {copy, cell.copy(copy, sizeof(copy))};
    copy[at] = '.';
  }
  const auto value = plain_number(plain);
  if (!value) return {};
  const size_t sign = cell[0] == '-' || cell[0] == '+' ? 1 : 0;
  return Number{*value, mark, at + 4 == cell.size() && is_grouped(cell.substr(sign), mark)};
}

std::optional<Number> read_number(std::string_view cell) {
  if (cell.empty() || (cell[0] >= 'A' && cell[0] <= 'z')) return {};
  if (const auto number = read_common(cell)) return number;
  const bool in_brackets = cell.starts_with('(') && cell.ends_with(')');  // as accountants write a negative number
  if (in_brackets) cell = cell.substr(1, cell.size() - 2);
  const bool negative = in_brackets || take(cell, "-") || take(cell, "\u2212");
  if (!negative) take(cell, "+");
  auto number = read_unsigned(cell);
  if (number && negative) number->value = -number->value;
  return number;
}

Measure split_unit(std::string_view cell) {
  for (const std::string_view currency : {"$", "€", "£", "¥", "₹"}) {
    if (take(cell, currency)) return {trimmed(cell), currency};
  }
  const size_t end = cell.find_last_of("0123456789") + 1;
  return end == 0 ? Measure{} : Measure{cell.substr(0, end), trimmed(cell.substr(end))};
}

}  // namespace dl
