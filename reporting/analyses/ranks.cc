#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "reporting/analyses/ranking.h"
#include "reporting/analyses/run_analyses.h"

namespace memtrace {
namespace {

// A rank stands out from the median by this share of it, and by this many bytes.
constexpr double kNotableShare = 0.05;
constexpr std::int64_t kNotableBytes = std::int64_t{64} << 10;

struct RankPeak {
  std::size_t process = 0;
  const DeviceUsage* usage = nullptr;

  // Received batches arrive in any order, so they would make equal ranks differ.
  [[nodiscard]] const Holding& peak() const { return usage->own_tensors_peak; }
};

// Each rank's highest card, or its CPU, in the latest attempt. Ranks use different ordinals for the same work.
std::vector<RankPeak> PeaksOfRanks(const Report& report, bool cards) {
  std::map<std::int64_t, RankPeak> by_rank;
  for (std::size_t i = 0; i < report.processes.size(); ++i) {
    const ProcessReport& process = report.processes[i];
    if (process.info.worker || !process.info.rank) continue;
    for (const DeviceUsage& usage : process.devices) {
      if ((usage.device != format::kCpuDevice) != cards) continue;
      RankPeak& best = by_rank[*process.info.rank];
      if (best.usage == nullptr || std::pair(process.info.restart, usage.own_tensors_peak.bytes) >
                                       std::pair(report.processes[best.process].info.restart, best.peak().bytes)) {
        best = {i, &usage};
      }
    }
  }
  std::vector<RankPeak> peaks;
  for (const auto& [rank, peak] : by_rank) peaks.push_back(peak);
  std::stable_sort(peaks.begin(), peaks.end(),
                   [](const auto& a, const auto& b) { return a.peak().bytes < b.peak().bytes; });
  return peaks;
}

// The site that holds the most beyond what it holds in `less`.
std::pair<const Site*, std::int64_t> LargestExcess(const Holding& more, const Holding& less) {
  std::map<std::string, std::int64_t> held;
  for (const SiteUsage& usage : less.sites) held[usage.site.id] += usage.bytes;
  std::pair<const Site*, std::int64_t> largest;
  for (const SiteUsage& usage : more.sites) {
    const std::int64_t excess = usage.bytes - held[usage.site.id];
    if (excess > largest.second) largest = {&usage.site, excess};
  }
  return largest;
}

void Compare(const std::vector<RankPeak>& peaks, Report& report) {
  if (peaks.size() < 2) return;
  const RankPeak& typical = peaks[(peaks.size() - 1) / 2];
  const std::int64_t usual = typical.peak().bytes;
  const std::int64_t notable =
      std::max(kNotableBytes, static_cast<std::int64_t>(kNotableShare * static_cast<double>(usual)));
  // The highest rank is the one that fails, so a low one is named only if none is high.
  const bool higher = peaks.back().peak().bytes - usual >= notable;
  const RankPeak& odd = higher ? peaks.back() : peaks.front();
  const auto stands_out = [&](const RankPeak& rank) {
    return (rank.peak().bytes - usual) * (higher ? 1 : -1) >= notable;
  };
  if (!stands_out(odd)) return;
  const auto [site, excess] =
      higher ? LargestExcess(odd.peak(), typical.peak()) : LargestExcess(typical.peak(), odd.peak());
  if (site == nullptr) return;

  const RankDifference difference{
      .rank = *report.processes[odd.process].info.rank,
      .peak_bytes = odd.peak().bytes,
      .median_peak_bytes = usual,
      .site_bytes = excess,
      .ranks_alike = std::ranges::count_if(peaks, stands_out) - 1,
      .only_other_rank = peaks.size() == 2 ? report.processes[typical.process].Label() : ""};
  report.findings.push_back(
      {.kind = FindingKind::kRankDiffers,
       .figures = difference,
       .device = odd.usage->name,
       .site = *site,
       .importance = RankImportance(std::abs(odd.peak().bytes - usual), peaks.back().peak().bytes),
       .processes = {odd.process}});
}

}  // namespace

void CompareRanks(Report& report) {
  for (const bool cards : {true, false}) Compare(PeaksOfRanks(report, cards), report);
}

}  // namespace memtrace
