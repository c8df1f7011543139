// The rows of one trace file, as they are written: nothing here knows what they mean.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "reporting/read/json_scanner.h"

namespace memtrace {

struct RawRow {
  // More than any known row has. Further fields are skipped.
  static constexpr std::size_t kMaxFields = 16;

  std::size_t size = 0;
  std::array<std::int64_t, kMaxFields> numbers{};  // the type comes first
  std::uint32_t text_fields = 0;                   // a bit for each field that is a string
  std::uint32_t odd_fields = 0;                    // a bit for each that is neither a string nor a whole number
  std::array<std::string, kMaxFields> texts;

  // Whether the first `count` fields are there, with strings at the bits of `text` and whole numbers elsewhere.
  [[nodiscard]] bool Has(std::size_t count, std::uint32_t text = 0) const {
    return size >= count && (((text_fields ^ text) | odd_fields) & ((1U << count) - 1)) == 0;
  }
};

// Reads the elements of `rows`.
class RowScanner {
 public:
  // The scanner must be just past the array's '['.
  explicit RowScanner(JsonScanner& scanner) : scanner_(scanner) {}

  // False at the array's end, or at a fault of the scanner.
  bool Next(RawRow& row) { return (!first_ && NextCompact(row)) || NextSlow(row); }

 private:
  static std::uint64_t Digit(char byte) { return std::uint64_t{static_cast<unsigned char>(byte)} - '0'; }

  // A row of short unsigned integers, laid out as the writer does. Consumes nothing unless all of it is in the buffer.
  bool NextCompact(RawRow& row) {
    const char* at = scanner_.cursor();
    if (at[0] == '\n' && at[1] == ',' && at[2] == '[') [[likely]] {
      at += 3;
    } else if (at[0] == ',' && at[1] == '[') {
      at += 2;
    } else {
      return false;
    }
    for (std::size_t field = 0; field < RawRow::kMaxFields; ++field) {
      const char* const first = at;
      std::uint64_t value = Digit(*at);
      if (value > 9) return false;
      for (std::uint64_t digit = 0; (digit = Digit(*++at)) <= 9;) value = value * 10 + digit;
      if (at - first > 18) return false;
      row.numbers[field] = static_cast<std::int64_t>(value);
      if (*at++ == ',') continue;
      if (at[-1] != ']') return false;
      row.size = field + 1;
      row.text_fields = row.odd_fields = 0;
      scanner_.set_cursor(at);
      return true;
    }
    return false;
  }
  bool NextSlow(RawRow& row);
  bool ReadField(RawRow& row);

  JsonScanner& scanner_;
  bool first_ = true;
};

class RowReader {
 public:
  // Skips the header. A fault in it shows at the first Next.
  static absl::StatusOr<std::unique_ptr<RowReader>> Open(const std::string& path);
  explicit RowReader(std::unique_ptr<InputFile> file);

  // After false, scanner().fault() tells whether the file ended as it should.
  bool Next(RawRow& row) { return rows_.Next(row) || Close(); }

  JsonScanner& scanner() { return scanner_; }

 private:
  bool Close();

  JsonScanner scanner_;
  RowScanner rows_{scanner_};
};

}  // namespace memtrace
