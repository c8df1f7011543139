#include <algorithm>
#include <map>
#include <optional>

#include "reporting/analyses/basics.h"
#include "reporting/analyses/holding.h"

namespace memtrace {
namespace {

// Past this many, an OOM takes the place of the last one with its context, and counts as a repeat of it.
constexpr std::size_t kListedOneByOne = 100;

class Ooms : public Analysis {
 public:
  explicit Ooms(const ProcessState& state) : state_(state) {}

  void OnOom(const OomEvent& oom) override {
    Entry entry{oom};
    if (!oom.in_gap) entry.live = SummedTensors(state_, oom.device);
    const auto [last, first_of_context] = last_of_context_.try_emplace(oom.context);
    if (entries_.size() < kListedOneByOne || first_of_context) {
      last->second = entries_.size();
      entries_.push_back(std::move(entry));
      return;
    }
    Entry& earlier = entries_[last->second];
    const std::int64_t repeats = std::min(earlier.oom.repeats + oom.repeats, std::int64_t{1} << 53);
    if (entry.live || !earlier.live) earlier = std::move(entry);
    earlier.oom.repeats = repeats;
  }

  void Finish(const Results& results, ProcessReport& process) override {
    std::stable_sort(entries_.begin(), entries_.end(),
                     [](const auto& a, const auto& b) { return a.oom.time < b.oom.time; });
    for (const auto& [event, live] : entries_) {
      Oom& oom = process.ooms.emplace_back();
      oom.ordinal = event.ordinal;
      oom.device = DeviceName(event.device);
      oom.time = event.time;
      oom.requested_bytes = event.requested;
      oom.live_bytes = event.live;
      oom.cause = event.cause;
      oom.reserved_bytes = event.reserved;
      oom.device_free_bytes = event.device_free;
      oom.repeats = event.repeats;
      oom.site = results.sites.Of(event.context);
      oom.stack = results.sites.WholeStack(event.context);
      if (live) oom.live = results.Hold(*live);
    }
  }

 private:
  struct Entry {
    OomEvent oom;
    std::optional<Snapshot> live;
  };

  const ProcessState& state_;
  std::vector<Entry> entries_;
  std::map<ContextId, std::size_t> last_of_context_;
};

}  // namespace

std::unique_ptr<Analysis> MakeOoms(const ProcessState& state) { return std::make_unique<Ooms>(state); }

}  // namespace memtrace
