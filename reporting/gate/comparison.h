// Two measurements side by side: what `diff` and `check` work out, and what their views render.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "reporting/gate/measurement.h"
#include "reporting/gate/site_changes.h"

namespace memtrace::gate {

enum class Verdict : std::uint8_t {
  kPassed,
  kDropped,  // passed, and clearly under the baseline
  kNew,      // not in the baseline, and no failure for that
  kFailed,
  kUnjudged,
};

struct PeakComparison {
  Subject subject;
  std::optional<Peak> before;
  std::optional<Peak> after;
  std::vector<SiteChange> changes;  // largest growth first
  Verdict verdict = Verdict::kPassed;
  std::vector<std::string> faults;  // why it failed, in sentences

  [[nodiscard]] std::int64_t old_bytes() const { return before ? before->bytes : 0; }
  [[nodiscard]] std::int64_t new_bytes() const { return after ? after->bytes : 0; }
  [[nodiscard]] std::int64_t growth() const { return new_bytes() - old_bytes(); }
  // "The peak moved from backward to optimizer.", or empty.
  [[nodiscard]] std::string PhaseChange() const;
};

enum class Outcome : std::uint8_t {
  kCompared,  // by `diff`, which does not judge
  kPassed,
  kUpdated,  // the baseline is to be written
  kFailed,
  kUnjudged,
};

struct Comparison {
  Outcome outcome = Outcome::kCompared;
  std::vector<PeakComparison> peaks;  // in order of subject
  std::vector<Incident> new_ooms;
  std::vector<Incident> new_leaks;
  std::vector<std::string> reasons;  // why the run cannot be judged, in sentences
  std::vector<std::string> notes;
  bool same_environment = true;  // false if torch's version or the thread count differs
};

// Pairs the peaks and matches their sites; judges nothing. A region's device that one side lacks counts as empty there.
Comparison Compare(const Measurement& before, const Measurement& after);

// "+2.10 MiB (+2.0%)".
std::string FormatGrowth(std::int64_t old_bytes, std::int64_t new_bytes);

}  // namespace memtrace::gate
