#include <algorithm>
#include <map>

#include "reporting/analyses/basics.h"
#include "reporting/analyses/holding.h"

namespace memtrace {
namespace {

using format::Gauge;

class Peaks : public Analysis {
 public:
  explicit Peaks(const ProcessState& state) : state_(state) {}

  void OnMemory(const MemorySample& sample) override {
    const auto known = [](std::int64_t bytes) { return std::max<std::int64_t>(bytes, 0); };
    rss_peak_ = std::max({rss_peak_, sample.rss_peak, known(sample.anon) + known(sample.file) + known(sample.shared)});
  }

  // After Ctrl-C the interpreter frees nearly everything, and only then ends by the signal.
  void OnShutdown() override {
    for (const int device : state_.Devices()) at_shutdown_.try_emplace(device, SummedTensors(state_, device));
  }

  void Finish(const Results& results, ProcessReport& process) override {
    process.rss_peak_bytes = rss_peak_;
    const bool unfinished = process.ending == Ending::kDied || process.ending == Ending::kRunning;
    if (unfinished && state_.last_context != 0) process.last_stack = results.sites.WholeStack(state_.last_context);
    for (const int device : state_.Devices()) {
      DeviceUsage& usage = process.devices.emplace_back(UsageOf(device, results));
      if (unfinished) usage.at_end = AtEnd(device, results);
    }
  }

 private:
  [[nodiscard]] Holding AtEnd(int device, const Results& results) const {
    const auto kept = at_shutdown_.find(device);
    if (kept == at_shutdown_.end()) return results.Hold(state_.Live(device, Gauge::kTensors));
    Snapshot snapshot = kept->second;
    snapshot.at.time = state_.now.time;
    return results.Hold(snapshot);
  }

  [[nodiscard]] Holding PeakOf(int device, Gauge gauge, const Results& results) const {
    const Level& level = state_.level(device, gauge);
    Holding holding = results.Hold(state_.AtPeak(device, gauge));
    if (level.seen_peak < level.peak) {
      PadHolding(holding, level.peak);
      holding.time = level.peak_time;
      holding.step.reset();
      holding.phase.clear();
    }
    return holding;
  }

  [[nodiscard]] DeviceUsage UsageOf(int device, const Results& results) const {
    DeviceUsage usage;
    usage.device = device;
    usage.name = DeviceName(device);
    if (const auto card = state_.cards.find(device); card != state_.cards.end()) {
      usage.uuid = card->second.uuid;
      usage.card = card->second.name;
      usage.capacity = card->second.capacity;
    }
    usage.peak = PeakOf(device, Gauge::kTensors, results);
    usage.gated_peak = PeakOf(device, Gauge::kGated, results);
    usage.allocations = state_.level(device, Gauge::kTensors).allocations;
    usage.allocated_bytes = state_.level(device, Gauge::kTensors).allocated_bytes;
    usage.gated_allocations = state_.level(device, Gauge::kGated).allocations;
    usage.gated_allocated_bytes = state_.level(device, Gauge::kGated).allocated_bytes;
    for (std::size_t gauge = 0; gauge < format::kGaugeCount; ++gauge) {
      usage.gauge_peaks[gauge] = state_.level(device, static_cast<Gauge>(gauge)).peak;
    }
    return usage;
  }

  const ProcessState& state_;
  std::int64_t rss_peak_ = 0;
  std::map<int, Snapshot> at_shutdown_;  // by device
};

}  // namespace

std::unique_ptr<Analysis> MakePeaks(const ProcessState& state) { return std::make_unique<Peaks>(state); }

}  // namespace memtrace
