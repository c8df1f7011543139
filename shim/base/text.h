// Text without malloc, iostream or locale.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "format/size.h"
#include "format/text.h"

namespace memtrace::shim {

using format::AfterLast;
using format::BeforeLast;
using format::Contains;
using format::Head;
using format::Strip;
using format::Tail;
using format::TakeUntil;

// The length of the valid UTF-8 character that `text` starts with, or 0.
std::size_t Utf8Length(std::string_view text);

// The integer that `text` starts with, after any blanks.
std::optional<std::int64_t> LeadingInteger(std::string_view text);

// Things to append to a Text.
struct Bytes {  // as "1.50 MiB"
  std::uint64_t count;
};
struct Padded {
  std::uint64_t value;
  int digits;
  int base = 10;
};
struct Repeated {
  char c;
  std::size_t count;
};
struct Printable {  // with control characters and invalid UTF-8 as \xNN
  std::string_view text;
};

// A string of fixed capacity that always ends in a zero byte. What does not fit is dropped.
template <std::size_t kCapacity>
class Text {
 public:
  constexpr Text() = default;

  template <typename... Parts>
  static Text Of(const Parts&... parts) {
    Text text;
    text.Add(parts...);
    return text;
  }

  template <typename... Parts>
  Text& Add(const Parts&... parts) {
    (Put(parts), ...);
    return *this;
  }

  void Clear() {
    size_ = 0;
    data_[0] = 0;
  }

  std::string_view view() const { return {data_.data(), size_}; }
  const char* c_str() const { return data_.data(); }
  bool empty() const { return size_ == 0; }

 private:
  void Put(std::string_view text) {
    const std::size_t count = std::min(text.size(), kCapacity - 1 - size_);
    std::copy_n(text.begin(), count, data_.data() + size_);
    size_ += count;
    data_[size_] = 0;
  }

  void Put(char c) { Put(std::string_view(&c, 1)); }

  template <std::size_t kOther>
  void Put(const Text<kOther>& other) {
    Put(other.view());
  }

  template <std::integral Integer>
  void Put(Integer value, int base = 10, int digits = 0) {
    std::array<char, 24> buffer{};
    const char* end = std::to_chars(buffer.begin(), buffer.end(), value, base).ptr;
    for (auto length = end - buffer.data(); length < digits; ++length) Put('0');
    Put(std::string_view(buffer.data(), end));
  }

  void Put(Padded number) { Put(number.value, number.base, number.digits); }

  void Put(Repeated run) {
    for (std::size_t i = 0; i < run.count; ++i) Put(run.c);
  }

  void Put(Bytes bytes) {
    const format::RoundedSize size = format::RoundSize(bytes.count);
    Put(size.digits / size.scale());
    if (size.decimals != 0) Add('.', Padded{size.digits % size.scale(), size.decimals});
    Add(' ', size.unit);
  }

  void Put(Printable printable) {
    for (std::string_view rest = printable.text; !rest.empty();) {
      const auto first = static_cast<unsigned char>(rest[0]);
      std::size_t length = Utf8Length(rest);
      const bool control =
          first < 0x20 || first == 0x7f || (length == 2 && first == 0xc2 && static_cast<unsigned char>(rest[1]) < 0xa0);
      if (length == 0 || control) {
        Add("\\x", Padded{first, 2, 16});
        length = 1;
      } else {
        Put(Head(rest, length));
      }
      rest.remove_prefix(length);
    }
  }

  std::array<char, kCapacity> data_{};
  std::size_t size_ = 0;
};

using Path = Text<4096>;

}  // namespace memtrace::shim
