// The numbers in a packed file's header that are changed in place, since an event that repeats writes no row.
#pragma once

#include <cstddef>
#include <cstdint>

#include "shim/base/pages.h"
#include "shim/trace/encode.h"
#include "shim/trace/ledger.h"

namespace memtrace::shim {

// Knows where in the header they are. `head` says how far the events have come. The totals are for the first release's
// reader, which sees no event in such a file.
class Counters {
 public:
  // These two give false if there is no memory.
  bool AppendHead(PageVector<char>& header);
  bool AppendTotals(const Ledger& ledger, PageVector<char>& header);

  std::size_t head() const { return head_; }
  void StorePosition(char* header, std::uint64_t events) const { StoreCounter(header + head_, events); }
  void StoreTime(char* header, std::uint64_t microseconds) const {
    StoreCounter(header + head_ + kCounterWidth + 1, microseconds);
  }
  // After an allocation at `time`. False if the gauge had no block when the file began, and so has no row.
  bool StoreTotals(char* header, int device, format::Gauge gauge, const Totals& totals, std::uint64_t time) const;

 private:
  static std::size_t IndexOf(int device, format::Gauge gauge) {
    return (DeviceIndex(device) * format::kGaugeCount) + static_cast<std::size_t>(gauge);
  }

  std::size_t head_ = 0;
  PageVector<std::uint32_t> peaks_;  // the offset of each row's `peak`, or 0
};

}  // namespace memtrace::shim
