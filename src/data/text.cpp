#include "data/text.hpp"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <memory>

namespace dl {

std::string lower(std::string_view text) {
  std::string result(text);
  for (char& c : result) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
  }
  return result;
}

static std::string normalised(std::string_view text, int options) {
  utf8proc_uint8_t* bytes = nullptr;
  const auto size = utf8proc_map(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &bytes,
                                 static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<void, void (*)(void*)> owner(bytes, std::free);
  return size < 0 ? std::string(text) : std::string(bytes, bytes + size);
}

std::string composed(std::string_view text) {
  const bool is_ascii = std::ranges::all_of(text, [](uint8_t byte) { return byte < 0x80; });
  return is_ascii ? std::string(text) : normalised(text, UTF8PROC_COMPOSE);
}

std::string loose_name(std::string_view name) {
  std::string letters = normalised(name, UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD);
  std::erase_if(letters, [](char c) { return std::string_view(" \r\n_-").find(c) != std::string_view::npos; });
  return letters;
}

static bool is_control(char c) { return static_cast<unsigned char>(c) < ' ' || c == '\x7f'; }

std::string_view trimmed(std::string_view text) {
  const auto is_plain = [](char c) { return c > ' ' && c <= '~'; };
  if (!text.empty() && is_plain(text.front()) && is_plain(text.back())) return text;  // as nearly every cell is
  constexpr std::string_view no_break_space = "\u00a0";
  const auto is_blank = [](char c) { return c == ' ' || is_control(c); };
  while (!text.empty() && (is_blank(text.front()) || text.starts_with(no_break_space)))
    text.remove_prefix(is_blank(text.front()) ? 1 : no_break_space.size());
  while (!text.empty() && (is_blank(text.back()) || text.ends_with(no_break_space)))
    text.remove_suffix(is_blank(text.back()) ? 1 : no_break_space.size());
  return text;
}

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at = text.find(from); at != text.npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

bool take(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

bool is_among(std::string_view text, std::initializer_list<std::string_view> choices) {
  return std::ranges::find(choices, text) != choices.end();
}

std::string printable(std::string_view text) {
  std::string result(text);
  for (size_t i = 0; i < result.size(); ++i) {
    if (is_control(result[i])) result[i] = '?';
    // U+0080 to U+009F are control characters too.
    if (result[i] == '\xc2' && (result[i + 1] & 0xe0) == 0x80) result[i] = result[i + 1] = '?';
  }
  return result;
}

std::string in_quotes(std::string_view text) {
  size_t end = 60;
  if (text.size() <= end) return "'" + printable(text) + "'";
  while (end > 0 && (text[end] & 0xc0) == 0x80) --end;  // not in the middle of a character
  return "'" + printable(text.substr(0, end)) + "...'";
}

std::string listed(const Strings& items, size_t most) {
  std::string result;
  for (size_t i = 0; i < items.size() && i < most; ++i) result += (i > 0 ? ", " : "") + in_quotes(items[i]);
  return items.size() > most ? fmt::format("{} and {} more", result, items.size() - most) : result;
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace dl
