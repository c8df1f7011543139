// Small operations on string views, for the headers here and for the library. None allocates or throws.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>

namespace memtrace::format {

// At most the first `length` bytes. Unlike substr, it links no code that throws.
constexpr std::string_view Head(std::string_view text, std::size_t length) {
  text.remove_suffix(text.size() - std::min(length, text.size()));
  return text;
}

// What follows the first `length` bytes.
constexpr std::string_view Tail(std::string_view text, std::size_t length) {
  text.remove_prefix(std::min(length, text.size()));
  return text;
}

// Takes the text up to the first `separator`, and the separator, off `text`.
constexpr std::string_view TakeUntil(std::string_view& text, char separator) {
  const std::string_view head = Head(text, text.find(separator));
  text.remove_prefix(std::min(head.size() + 1, text.size()));
  return head;
}

constexpr std::string_view Strip(std::string_view text) {
  constexpr std::string_view kBlank = " \t\r\n\f";
  text.remove_prefix(std::min(text.find_first_not_of(kBlank), text.size()));
  text.remove_suffix(text.size() - (text.find_last_not_of(kBlank) + 1));
  return text;
}

constexpr bool Contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

constexpr std::string_view AfterLast(std::string_view text, char separator) {
  text.remove_prefix(text.rfind(separator) + 1);
  return text;
}

constexpr std::string_view BeforeLast(std::string_view text, char separator) {
  const std::size_t length = text.rfind(separator);
  return Head(text, length == std::string_view::npos ? 0 : length);
}

constexpr char Lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

constexpr bool EqualsIgnoringCase(std::string_view text, std::string_view lower) {
  return std::equal(text.begin(), text.end(), lower.begin(), lower.end(), [](char a, char b) { return Lower(a) == b; });
}

}  // namespace memtrace::format
