#include "reporting/model/when.h"

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/time/time.h"

namespace memtrace {

std::optional<Nanos> ParseDuration(const std::string& text) {
  // Far longer than any run, and short enough to add to a clock's reading.
  constexpr absl::Duration kLongest = absl::Hours(24 * 365 * 50);
  std::string plain = absl::StrReplaceAll(absl::AsciiStrToLower(text), {{" ", ""}, {"min", "m"}});
  if (plain.find_first_not_of("0123456789.") == std::string::npos) plain += 's';
  absl::Duration length;
  if (!absl::ParseDuration(plain, &length) || length < absl::ZeroDuration() || length > kLongest) return std::nullopt;
  return absl::ToInt64Nanoseconds(length);
}

std::optional<When> When::Parse(const std::string& text) {
  const std::string word = absl::AsciiStrToLower(text);
  if (word == "peak") return When{.kind = Kind::kPeak, .text = word};
  if (word == "end") return When{.kind = Kind::kEnd, .text = word};
  if (word == "oom") return When{.kind = Kind::kOom, .text = word};
  if (std::int64_t step = 0; word.starts_with("step:")) {
    if (!absl::SimpleAtoi(word.substr(word.find(':') + 1), &step) || step < 0) return std::nullopt;
    return When{.kind = Kind::kStep, .step = step, .text = word};
  }
  const std::optional<Nanos> time = ParseDuration(text);
  return time ? std::optional(When{.kind = Kind::kTime, .time = *time, .text = text}) : std::nullopt;
}

}  // namespace memtrace
