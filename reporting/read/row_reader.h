// The rows of one trace file, as they are written. Nothing here knows what they mean.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "format/rows.h"
#include "reporting/read/json_scanner.h"

namespace memtrace {

struct RawRow {
  // More than any known row has. Further fields are skipped.
  static constexpr std::size_t kMaxFields = 32;

  std::size_t size = 0;
  std::array<std::int64_t, kMaxFields> numbers{};  // the type comes first
  std::uint32_t text_fields = 0;                   // a bit for each field that is a string
  std::uint32_t odd_fields = 0;                    // a bit for each that is neither a string nor a whole number
  std::array<std::string, kMaxFields> texts;

  [[nodiscard]] bool has_type() const { return size > 0 && ((text_fields | odd_fields) & 1U) == 0; }
  // Whether the fields that the layout requires are there, each of its type.
  [[nodiscard]] bool Fits(const format::RowLayout& layout) const {
    const std::uint32_t wrong = ((text_fields ^ layout.text_mask) | odd_fields) & ~layout.either_mask;
    return size >= layout.required && (wrong & ((1U << layout.required) - 1)) == 0;
  }
};

// The fields of a row that fits its layout, by their names in format/rows.h. A wrong name fails to compile.
template <format::Row kType>
class Fields {
 public:
  struct Name {
    consteval Name(const char* name) : index(format::FieldIndex(kType, name)) {}  // NOLINT(google-explicit-constructor)
    std::size_t index;
  };

  explicit Fields(const RawRow& row) : numbers_(row.numbers.data()), row_(&row) {}
  // Of a row whose numbers alone were kept.
  explicit Fields(const std::int64_t* numbers) : numbers_(numbers) {}

  std::int64_t operator[](Name name) const { return numbers_[name.index]; }
  // For a field that may be missing, or may be text.
  [[nodiscard]] std::optional<std::int64_t> Number(Name name) const {
    const bool there = name.index < row_->size && ((row_->text_fields | row_->odd_fields) >> name.index & 1U) == 0;
    return there ? std::optional(numbers_[name.index]) : std::nullopt;
  }
  // The whole numbers from this field to the row's end, or none if there is anything else among them.
  [[nodiscard]] std::span<const std::int64_t> Rest(Name name) const {
    const bool there = name.index < row_->size && (row_->text_fields | row_->odd_fields) >> name.index == 0;
    return {numbers_ + name.index, there ? row_->size - name.index : 0};
  }
  [[nodiscard]] bool IsText(Name name) const { return (row_->text_fields >> name.index & 1U) != 0; }
  [[nodiscard]] const std::string& Text(Name name) const { return row_->texts[name.index]; }

 private:
  const std::int64_t* numbers_;
  const RawRow* row_ = nullptr;
};

// Reads the elements of `rows`.
class RowScanner {
 public:
  // The scanner must be just past the array's '['.
  explicit RowScanner(JsonScanner& scanner) : scanner_(scanner) {}

  // False at the array's end, or at a fault of the scanner.
  bool Next(RawRow& row) { return (!first_ && NextCompact(row)) || NextSlow(row); }
  // After Next gave false: goes back to the end of the last whole row. False if the file cannot grow.
  bool Resume();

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
  std::optional<std::pair<std::int64_t, bool>> resume_at_;  // an offset, and `first_` there
};

class RowReader {
 public:
  // Skips the header. A fault in it shows at the first Next.
  static absl::StatusOr<std::unique_ptr<RowReader>> Open(const std::string& path);
  explicit RowReader(std::unique_ptr<InputFile> file);

  // After false, scanner().fault() tells whether the file ended as it should.
  bool Next(RawRow& row) { return rows_.Next(row) || Close(); }

  bool Resume() { return rows_.Resume(); }
  JsonScanner& scanner() { return scanner_; }
  [[nodiscard]] const JsonScanner& scanner() const { return scanner_; }

 private:
  bool Close();

  JsonScanner scanner_;
  RowScanner rows_{scanner_};
};

}  // namespace memtrace
