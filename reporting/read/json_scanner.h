// A streaming JSON tokenizer for traces. A library's parser would not do: traces are cut short, are written while they
// are read, and have tens of millions of rows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "reporting/util/files.h"

namespace memtrace {

inline constexpr int kMaxJsonNesting = 64;
inline constexpr std::size_t kMaxJsonString = std::size_t{1} << 20;

// The first fault sticks: from then on the input seems to have ended, and every method gives false.
class JsonScanner {
 public:
  enum class Fault : std::uint8_t {
    kNone,
    kCutShort,
    kUnwritten,  // ran into the blanks that the writer has not filled yet
    kMalformed,
    kRefused,  // past a limit, or the file cannot be read
  };
  static constexpr int kEnd = -1;

  explicit JsonScanner(std::unique_ptr<InputFile> file);

  // Whether a long run of blanks is the end of what was written.
  void set_stop_at_blanks(bool stop) { stop_at_blanks_ = stop; }

  // The next byte that is not white space, or kEnd. It is not consumed.
  int Peek();
  // Consumes that byte if it is `expected`.
  bool Accept(char expected);
  bool Expect(char expected);

  bool ReadString(std::string& into);
  // `whole` is false if the number has a fraction. Saturates.
  bool ReadNumber(std::int64_t& into, bool& whole);
  bool ReadLiteral(std::string_view literal);
  // `depth` counts the containers around the value.
  bool SkipValue(int depth);

  // Calls `member(key)` with the scanner at each value, which it must consume. It gives false to stop there.
  template <typename Member>
  bool ReadObject(Member member) {
    return Expect('{') && (Accept('}') || ReadMembers(member));
  }
  // The same from an object's next key on.
  template <typename Member>
  bool ReadMembers(Member member) {
    std::string key;
    do {
      if (!ReadString(key) || !Expect(':') || !member(key)) return false;
    } while (Accept(','));
    return Expect('}');
  }
  template <typename Element>
  bool ReadArray(Element element) {
    if (!Expect('[')) return false;
    if (Accept(']')) return true;
    do {
      if (!element()) return false;
    } while (Accept(','));
    return Expect(']');
  }

  // For a fast path: the buffered bytes, followed by a NUL.
  [[nodiscard]] const char* cursor() const { return cursor_; }
  void set_cursor(const char* cursor) { cursor_ = cursor; }

  // Goes back to an earlier offset() and forgets the fault, to read what a writer has added since. False for gzip.
  bool Rewind(std::int64_t offset);

  // Always gives false.
  bool Fail(Fault fault, std::string_view cause);
  [[nodiscard]] Fault fault() const { return fault_; }
  [[nodiscard]] const std::string& fault_message() const { return fault_message_; }  // "byte 12: expected ':'"
  // Whether the last Peek passed over a long run of blanks.
  [[nodiscard]] bool passed_blanks() const { return passed_blanks_; }
  [[nodiscard]] std::int64_t offset() const { return buffer_offset_ + (cursor_ - buffer_.data()); }
  [[nodiscard]] const InputFile& file() const { return *file_; }

 private:
  bool Refill();
  int PeekByte() { return cursor_ != end_ || Refill() ? static_cast<unsigned char>(*cursor_) : kEnd; }
  bool Unexpected(std::string_view wanted);
  bool ReadEscape(std::string& into);
  bool ReadHex(std::uint32_t& into);

  std::unique_ptr<InputFile> file_;
  std::vector<char> buffer_;
  const char* cursor_;
  const char* end_;
  std::int64_t buffer_offset_ = 0;
  std::int64_t taken_ = 0;  // from the file
  bool stop_at_blanks_ = false;
  bool passed_blanks_ = false;
  Fault fault_ = Fault::kNone;
  std::string fault_message_;
};

}  // namespace memtrace
