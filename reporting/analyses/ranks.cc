#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "reporting/analyses/basics.h"
#include "reporting/util/text.h"

namespace memtrace {
namespace {

// A rank stands out from the median by this share of it, and by this many bytes.
constexpr double kNotableShare = 0.05;
constexpr std::int64_t kNotableBytes = std::int64_t{64} << 10;

struct RankPeak {
  std::size_t process = 0;
  const DeviceUsage* usage = nullptr;

  // Received batches arrive in any order, so they would make equal ranks differ.
  [[nodiscard]] const Holding& peak() const { return usage->gated_peak; }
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
      if (best.usage == nullptr || std::pair(process.info.restart, usage.gated_peak.bytes) >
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

  const std::int64_t rank = *report.processes[odd.process].info.rank;
  const std::int64_t difference = odd.peak().bytes - usual;
  const char* direction = higher ? " more" : " less";
  Finding finding{.kind = "rank_differs", .device = odd.usage->name, .site = *site};
  finding.message = absl::StrCat("Rank ", rank, " peaks at ", FormatBytes(odd.peak().bytes), " on ", odd.usage->name,
                                 ", ", FormatBytes(std::abs(difference)), direction, " than ",
                                 peaks.size() == 2 ? report.processes[typical.process].Label() : "the median rank",
                                 ". ", site->Label(), " holds ", FormatBytes(excess), direction, " there.");
  if (const auto others = std::count_if(peaks.begin(), peaks.end(), stands_out) - 1; others > 0) {
    absl::StrAppend(&finding.message, " ", Counted(others, "other rank is", "other ranks are"),
                    higher ? " high too." : " low too.");
  }
  // Among the advice, and below any leak.
  finding.importance =
      25 + 20 * static_cast<double>(std::abs(difference)) / static_cast<double>(peaks.back().peak().bytes);
  finding.figures = {{"rank", rank}, {"peak_bytes", odd.peak().bytes}, {"median_peak_bytes", usual}};
  finding.processes = {odd.process};
  report.findings.push_back(std::move(finding));
}

}  // namespace

void CompareRanks(Report& report) {
  for (const bool cards : {true, false}) Compare(PeaksOfRanks(report, cards), report);
}

}  // namespace memtrace
