// The report model's part for CUDA devices.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "format/segments.h"
#include "reporting/model/finding.h"
#include "reporting/model/site.h"
#include "reporting/model/time.h"

namespace memtrace {

struct SegmentBlock {
  std::int64_t offset = 0;
  std::int64_t size = 0;
  std::size_t site = 0;  // into SegmentMap::sites
};

struct Segment {
  std::int64_t address = 0;
  std::int64_t size = 0;
  bool expandable = false;           // a run of mapped pages
  std::vector<SegmentBlock> blocks;  // the live ones, by offset
};

// A site whose live blocks keep segments from going back to the driver.
struct PinningSite {
  Site site;
  std::int64_t bytes = 0;  // of those blocks
  std::int64_t count = 0;
  std::int64_t pinned_free_bytes = 0;  // their share of the free bytes in those segments
};

// The caching allocator's segments at one instant.
struct SegmentMap {
  std::vector<Segment> segments;  // by address
  std::vector<Site> sites;
  std::int64_t reserved_bytes = 0;
  std::int64_t free_bytes = 0;  // inside segments
  std::int64_t largest_free_bytes = 0;
  std::vector<PinningSite> pinning;  // most free bytes first
};

// What the driver said was in use, which is the figure that nvidia-smi shows, in parts that sum to it.
struct CardBreakdown {
  Nanos time = 0;
  std::int64_t used = 0;
  std::int64_t tensors = 0;
  std::int64_t cached = 0;
  std::int64_t foreign = 0;
  // The CUDA context, kernels and other processes. Negative if some memory was managed, and not on the card.
  std::int64_t unexplained = 0;
};

// Device memory that one library took at one site, outside PyTorch's allocator.
struct ForeignUsage {
  std::string library;  // a file name; empty if no C++ stack was taken
  Site site;
  Stack stack;  // of the largest of the blocks
  std::int64_t bytes = 0;
  std::int64_t count = 0;
};

// One process's use of one card.
struct CardUsage {
  // Absent with an allocator other than the native one, and where that instant's detail was dropped.
  std::optional<SegmentMap> at_peak;
  std::optional<CardBreakdown> breakdown;  // when the card was fullest
  std::vector<ForeignUsage> foreign;       // at its own peak, largest first
};

// Why a card refused a request.
struct CardOom {
  format::OomDiagnosis verdict = format::OomDiagnosis::kFull;
  format::CardFigures figures;
  std::optional<SegmentMap> map;
  std::optional<CardBreakdown> breakdown;
  bool native_allocator = true;  // PyTorch's own caching allocator was in use
  std::optional<Quoted> saved;   // from a saved report, which keeps only the explanation
};

inline constexpr std::array<const char*, 3> kOomVerdictNames = {"full", "fragmented", "capped"};

// Whether a process with these facts used PyTorch's own caching allocator.
inline bool UsesNativeAllocator(const std::map<std::string, std::string>& facts) {
  const auto backend = facts.find(std::string(format::kBackendFact));
  return backend == facts.end() || backend->second == format::kNativeBackend;
}

}  // namespace memtrace
