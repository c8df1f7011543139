#include "reporting/facts/moments.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <utility>

namespace memtrace {
namespace {

using format::Gauge;

// Past this many, an OOM takes the place of the last one with its context, and counts as a repeat of it.
constexpr std::size_t kListedOneByOne = 100;
// Past this many, the times of OOMs in the middle of the run are forgotten.
constexpr std::size_t kMostOomTimes = 4096;

}  // namespace

// Small enough to keep until the replay ends.
Snapshot Moments::SummedTensors(int device) const {
  Snapshot snapshot = Now(device, Gauge::kTensors);
  SumAlike(snapshot.blocks, /*keep_keys=*/false);
  snapshot.blocks.shrink_to_fit();
  return snapshot;
}

void Moments::OnOom(const OomEvent& oom) {
  if (oom_contexts_.size() >= kMostOomTimes) oom_contexts_.erase(std::next(oom_contexts_.begin(), kMostOomTimes / 2));
  oom_contexts_[oom.time] = oom.context;

  OomMoment moment{oom};
  if (!oom.in_gap) moment.tensors = SummedTensors(oom.device);
  const auto [last, first_of_context] = last_oom_of_context_.try_emplace(oom.context);
  if (ooms_.size() < kListedOneByOne || first_of_context) {
    last->second = ooms_.size();
    ooms_.push_back(std::move(moment));
    return;
  }
  OomMoment& earlier = ooms_[last->second];
  const std::int64_t repeats = std::min(earlier.oom.repeats + oom.repeats, std::int64_t{1} << 53);
  if (moment.tensors || !earlier.tensors) earlier = std::move(moment);
  earlier.oom.repeats = repeats;
}

void Moments::OnShutdown() {
  for (const int device : state_.Devices()) {
    if (auto& kept = devices_[device + 1].at_shutdown; !kept) kept = SummedTensors(device);
  }
}

Snapshot Moments::AtPeak(int device, Gauge gauge) const {
  return devices_[device + 1].peaks[static_cast<std::size_t>(gauge)].At(state_.level(device, gauge).seen_at, device,
                                                                        gauge, state_, categorizer_);
}

Snapshot Moments::AtPeakWithMapped(int device, Gauge gauge) const {
  return devices_[device + 1].with_mapped[static_cast<std::size_t>(gauge)].At(mapped_.PeakWith(device, gauge).at,
                                                                              device, gauge, state_, categorizer_);
}

Snapshot Moments::SegmentsAtTensorPeak(int device) const {
  return devices_[device + 1].segments.At(state_.level(device, Gauge::kTensors).seen_at, device, Gauge::kReserved,
                                          state_, categorizer_);
}

Snapshot Moments::AtEnd(int device) const {
  const std::optional<Snapshot>& kept = devices_[device + 1].at_shutdown;
  Snapshot snapshot = kept ? *kept : Now(device, Gauge::kTensors);
  snapshot.at.time = state_.now.time;
  return snapshot;
}

std::vector<Moments::OomMoment> Moments::Ooms() const {
  std::vector<OomMoment> ooms = ooms_;
  std::ranges::stable_sort(ooms, {}, [](const OomMoment& moment) { return moment.oom.time; });
  return ooms;
}

std::optional<ContextId> Moments::OomAt(Nanos time) const {
  const auto found = oom_contexts_.find(time);
  return found == oom_contexts_.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace memtrace
