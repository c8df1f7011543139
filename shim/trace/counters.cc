#include "shim/trace/counters.h"

#include "shim/base/text.h"

namespace memtrace::shim {
namespace {

// From a row's `peak` to the two counters after it.
constexpr std::string_view kNoAge = ",0,";
constexpr std::size_t kToAllocations = kCounterWidth + kNoAge.size();
constexpr std::size_t kToAllocatedBytes = kToAllocations + kCounterWidth + 1;

bool AppendCounter(std::uint64_t value, std::string_view after, PageVector<char>& header) {
  if (!header.Resize(header.size() + kCounterWidth)) return false;
  StoreCounter(header.end() - kCounterWidth, value);
  return header.Append(after);
}

}  // namespace

bool Counters::AppendHead(PageVector<char>& header) {
  bool appended = header.Append(std::string_view(R"("head":[)"));
  // Within one line of the cache, a reader sees the count either before or after a change.
  while (appended && header.size() % kCounterWidth != 0) appended = header.Push(' ');
  head_ = header.size();
  return appended && AppendCounter(0, ",", header) && AppendCounter(0, "],", header);
}

bool Counters::AppendTotals(const Ledger& ledger, PageVector<char>& header) {
  bool appended = peaks_.Resize(kDeviceCount * format::kGaugeCount);
  ledger.ForEachGauge([&](int device, format::Gauge gauge, const Totals& totals) {
    const auto start = Text<64>::Of(",[", static_cast<int>(format::Row::kTotals), ',', device, ',',
                                    static_cast<int>(gauge), ',', totals.live, ',');
    appended = appended && header.Append(start.view());
    if (!appended) return;
    peaks_[IndexOf(device, gauge)] = static_cast<std::uint32_t>(header.size());
    appended = AppendCounter(totals.peak, kNoAge, header) && AppendCounter(totals.allocations, ",", header) &&
               AppendCounter(totals.allocated_bytes, "]\n", header);
  });
  return appended;
}

[[gnu::hot]] bool Counters::StoreTotals(char* header, int device, format::Gauge gauge, const Totals& totals,
                                        std::uint64_t time) const {
  const std::uint32_t offset = peaks_[IndexOf(device, gauge)];
  if (offset == 0) return false;
  if (totals.peak_time == time) StoreCounter(header + offset, totals.peak);
  StoreCounter(header + offset + kToAllocations, totals.allocations);
  StoreCounter(header + offset + kToAllocatedBytes, totals.allocated_bytes);
  return true;
}

}  // namespace memtrace::shim
