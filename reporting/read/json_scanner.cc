#include "reporting/read/json_scanner.h"

#include <charconv>
#include <cmath>
#include <limits>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "format/trace_format.h"
#include "reporting/util/text.h"

namespace memtrace {
namespace {

constexpr std::size_t kBufferSize = std::size_t{32} << 10;
constexpr std::size_t kMaxNumberLength = 400;

std::size_t TrailingBlanks(std::string_view text) { return text.size() - (text.find_last_not_of(' ') + 1); }

void AppendUtf8(std::uint32_t point, std::string& into) {
  if (point < 0x80) {
    into += static_cast<char>(point);
    return;
  }
  const unsigned continuations = 1U + (point >= 0x800 ? 1U : 0U) + (point >= 0x10000 ? 1U : 0U);
  into += static_cast<char>((0xFF80U >> continuations) | point >> (6 * continuations));
  for (unsigned i = continuations; i-- > 0;) into += static_cast<char>(0x80U | (point >> (6 * i) & 0x3FU));
}

}  // namespace

JsonScanner::JsonScanner(std::unique_ptr<InputFile> file)
    : file_(std::move(file)), buffer_(kBufferSize + 1), cursor_(buffer_.data()), end_(cursor_) {}

bool JsonScanner::Refill() {
  if (fault_ != Fault::kNone) return false;
  buffer_offset_ = offset();
  cursor_ = end_ = buffer_.data();
  const absl::StatusOr<std::size_t> got = file_->Read(buffer_.data(), kBufferSize);
  if (!got.ok()) return Fail(Fault::kRefused, std::string(got.status().message()));
  std::size_t size = *got;
  // A few blanks at the end may be rows by the time that the next bytes are read.
  const std::size_t blanks = TrailingBlanks({buffer_.data(), size});
  if (size == kBufferSize && blanks < format::kUnwrittenRun && file_->Unread(blanks)) size -= blanks;
  buffer_[size] = '\0';
  end_ += size;
  taken_ += static_cast<std::int64_t>(size);
  return size > 0;
}

bool JsonScanner::Rewind(std::int64_t offset) {
  if (!file_->Unread(static_cast<std::size_t>(taken_ - offset))) return false;
  buffer_offset_ = taken_ = offset;
  cursor_ = end_ = buffer_.data();
  buffer_[0] = '\0';
  fault_ = Fault::kNone;
  return true;
}

bool JsonScanner::Fail(Fault fault, std::string_view cause) {
  if (fault_ != Fault::kNone) return false;
  fault_ = fault;
  fault_message_ = absl::StrCat("byte ", offset(), ": ", AbslView(cause));
  buffer_[static_cast<std::size_t>(cursor_ - buffer_.data())] = '\0';
  end_ = cursor_;
  return false;
}

bool JsonScanner::Unexpected(std::string_view wanted) {
  if (PeekByte() == kEnd) return Fail(Fault::kCutShort, "the file ends early");
  // A row can be torn within a token.
  if (stop_at_blanks_ && PeekByte() == ' ') Peek();
  return Fail(Fault::kMalformed, absl::StrCat("expected ", AbslView(wanted)));
}

int JsonScanner::Peek() {
  passed_blanks_ = false;
  for (std::size_t blanks = 0;; ++cursor_) {
    const int byte = PeekByte();
    if (byte != ' ' && byte != '\n' && byte != '\r' && byte != '\t') return byte;
    blanks = byte == ' ' ? blanks + 1 : 0;
    if (blanks < format::kUnwrittenRun) continue;
    passed_blanks_ = true;
    if (stop_at_blanks_) {
      Fail(Fault::kUnwritten, "a row is torn");
      return kEnd;
    }
  }
}

bool JsonScanner::Accept(char expected) {
  if (Peek() != expected) return false;
  ++cursor_;
  return true;
}

bool JsonScanner::Expect(char expected) { return Accept(expected) || Unexpected(std::string{'\'', expected, '\''}); }

bool JsonScanner::ReadHex(std::uint32_t& into) {
  into = 0;
  for (int i = 0; i < 4; ++i, ++cursor_) {
    const int byte = PeekByte();
    if (byte == kEnd || !absl::ascii_isxdigit(static_cast<unsigned char>(byte))) return Unexpected("a hex digit");
    into = into * 16 + static_cast<std::uint32_t>(byte <= '9' ? byte - '0' : (byte | 0x20) - 'a' + 10);
  }
  return true;
}

bool JsonScanner::ReadEscape(std::string& into) {
  constexpr std::string_view kEscapes = "\"\\/bfnrt";
  constexpr std::string_view kMeanings = "\"\\/\b\f\n\r\t";
  const int byte = PeekByte();
  if (const std::size_t found = kEscapes.find(static_cast<char>(byte)); found != std::string_view::npos) {
    ++cursor_;
    into += kMeanings[found];
    return true;
  }
  if (byte != 'u') return Unexpected("an escape");
  ++cursor_;
  std::uint32_t point = 0;
  if (!ReadHex(point)) return false;
  // The first half of a surrogate pair went in as three bytes, to be replaced once the second half comes.
  const std::size_t size = into.size();
  if (point >= 0xDC00 && point <= 0xDFFF && size >= 3 && into[size - 3] == '\xED' && (into[size - 2] & 0xF0) == 0xA0) {
    const auto high = static_cast<std::uint32_t>((into[size - 2] & 0x0F) << 6 | (into[size - 1] & 0x3F));
    point = 0x10000 + (high << 10) + (point - 0xDC00);
    into.resize(size - 3);
  }
  AppendUtf8(point, into);
  return true;
}

bool JsonScanner::ReadString(std::string& into) {
  into.clear();
  if (!Accept('"')) return Unexpected("a string");
  bool ascii = true;
  int byte = PeekByte();
  for (; byte >= ' ' && byte != '"' && into.size() <= kMaxJsonString; byte = PeekByte()) {
    ++cursor_;
    ascii = ascii && byte < 0x80 && byte != '\\';
    if (byte != '\\') {
      into += static_cast<char>(byte);
    } else if (!ReadEscape(into)) {
      return false;
    }
  }
  if (byte == '"') {
    ++cursor_;
    if (!ascii) into = ValidUtf8(into);
    return true;
  }
  // A string that a kill tore runs on through the blanks, and through the brackets that close the file.
  const std::string_view before_close = std::string_view(into).substr(0, into.find_last_not_of("]}") + 1);
  const bool cut = byte == kEnd && !into.ends_with('}');
  if (stop_at_blanks_ && !cut && TrailingBlanks(before_close) >= format::kUnwrittenRun) {
    return Fail(Fault::kUnwritten, "a row is torn");
  }
  if (into.size() > kMaxJsonString) return Fail(Fault::kRefused, "a string is longer than the limit of 1 MiB");
  return Unexpected("the end of a string");
}

bool JsonScanner::ReadNumber(std::int64_t& into, bool& whole) {
  constexpr std::string_view kNumberBytes = "0123456789+-.eE";
  std::string text;
  for (int byte = Peek(); kNumberBytes.find(static_cast<char>(byte)) != std::string_view::npos; byte = PeekByte()) {
    if (text.size() == kMaxNumberLength)
      return Fail(Fault::kRefused, "a number is longer than the limit of 400 digits");
    text += static_cast<char>(byte);
    ++cursor_;
  }
  // Even a whole number may be only the start of what was there.
  if (PeekByte() == kEnd) return Unexpected("a value");
  whole = true;
  const char* end = text.data() + text.size();
  if (const auto parsed = std::from_chars(text.data(), end, into); parsed.ec == std::errc() && parsed.ptr == end) {
    return true;
  }
  // jq writes large integers as 1e+17.
  double value = 0;
  if (!absl::SimpleAtod(text, &value)) return Unexpected("a value");
  whole = value == std::floor(value);
  constexpr std::int64_t kMax = std::numeric_limits<std::int64_t>::max();
  if (std::abs(value) < 0x1p63) {
    into = static_cast<std::int64_t>(value);
  } else {
    into = value < 0 ? -kMax : kMax;
  }
  return true;
}

bool JsonScanner::ReadLiteral(std::string_view literal) {
  Peek();
  for (const char letter : literal) {
    if (PeekByte() != letter) return Unexpected("a value");
    ++cursor_;
  }
  return true;
}

bool JsonScanner::SkipValue(int depth) {
  const int first = Peek();
  if ((first == '[' || first == '{') && depth >= kMaxJsonNesting) {
    return Fail(Fault::kRefused, absl::StrCat("nested deeper than the limit of ", kMaxJsonNesting));
  }
  std::string text;
  std::int64_t number = 0;
  bool whole = false;
  switch (first) {
    case '[':
      return ReadArray([&] { return SkipValue(depth + 1); });
    case '{':
      return ReadObject([&](const std::string&) { return SkipValue(depth + 1); });
    case '"':
      return ReadString(text);
    case 't':
      return ReadLiteral("true");
    case 'f':
      return ReadLiteral("false");
    case 'n':
      return ReadLiteral("null");
    default:
      return ReadNumber(number, whole);
  }
}

}  // namespace memtrace
