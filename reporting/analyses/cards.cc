#include "reporting/analyses/cards.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "reporting/analyses/card_advice.h"
#include "reporting/analyses/segment_map.h"

namespace memtrace {
namespace {

using format::Gauge;
using format::Kind;

// A search for the batch size can fail thousands of times. The first OOM and this many of the latest keep their layout.
constexpr std::size_t kMostOomLayouts = 64;

// The file name of the innermost binary that is not memtrace, CUPTI, the driver or the runtime.
std::string LibraryOf(const Definitions& definitions, const Context& context) {
  for (const FrameId id : definitions.FramesOf(context.native)) {
    const Frame& frame = definitions.frames[id];
    if (!frame.native) break;
    const std::string& path = definitions.modules[frame.module].path;
    std::string name = path.substr(path.rfind('/') + 1);
    const auto is = [&](std::string_view prefix) { return name.starts_with(prefix); };
    if (!name.empty() && !is("libmemtrace") && !is("libcupti") && !is("libcuda.") && !is("libcudart")) return name;
  }
  return "";
}

std::vector<ForeignUsage> ForeignAtPeak(const ProcessState& state, int device, Sites& sites) {
  std::vector<Block> blocks = state.AtPeak(device, Gauge::kForeign).blocks;
  std::stable_sort(blocks.begin(), blocks.end(), [](const Block& a, const Block& b) { return a.size > b.size; });
  std::vector<ForeignUsage> usages;
  std::map<std::pair<std::string, const Site*>, std::size_t> places;
  for (const Block& block : blocks) {
    const Site& site = sites.Of(block.context);
    const std::string library = LibraryOf(state.definitions, state.context(block.context));
    const auto [place, is_new] = places.try_emplace({library, &site}, usages.size());
    if (is_new) usages.push_back({library, site, sites.WholeStack(block.context)});
    usages[place->second].bytes += block.size;
    usages[place->second].count += block.count;
  }
  std::stable_sort(usages.begin(), usages.end(), [](const auto& a, const auto& b) { return a.bytes > b.bytes; });
  return usages;
}

class CardAnalysis : public Analysis {
 public:
  explicit CardAnalysis(const ProcessState& state) : state_(state) {}

  void OnOpening(const Opening& opening) override {
    if (!opening.reloaded) return;
    for (int device = 0; device < static_cast<int>(cards_.size()); ++device) {
      Card& card = cards_[device];
      for (const auto& [index, segment] : card.segments) KeepIfInPeak(segment);
      card.segments.clear();
      card.used.reset();
    }
    state_.ForEachLive([&](const Block& block) {
      if (block.kind == Kind::kSegment && block.device >= 0) CardOf(block.device).segments[block.index] = block;
    });
  }

  void OnAlloc(const Block& block) override {
    if (block.device < 0) return;
    Card& card = CardOf(block.device);
    if (block.kind == Kind::kSegment) card.segments[block.index] = block;
    if (block.is_tensor() && InSegments(block.device)) {
      ConsiderBreakdown(block.device);
    } else {
      card.used.reset();
    }
  }

  void OnFree(const Block& block) override {
    if (block.device < 0 || (block.is_tensor() && state_.level(block.device, Gauge::kReserved).live > 0)) return;
    Card& card = CardOf(block.device);
    card.used.reset();
    if (block.kind != Kind::kSegment) return;
    if (!block.grouped) card.segments.erase(block.index);
    KeepIfInPeak(block);
  }

  void OnDeviceMemory(int device, std::int64_t used, std::int64_t /*capacity*/) override {
    if (device < 0) return;
    CardOf(device).used = used;
    ConsiderBreakdown(device);
  }

  void OnOom(const OomEvent& oom) override {
    if (oom.device < 0 || oom.in_gap) return;
    // The report keeps the latest of the OOMs that repeat.
    std::erase_if(ooms_, [&](const auto& entry) {
      return entry.second.context == oom.context && entry.second.requested == oom.requested;
    });
    if (ooms_.size() > kMostOomLayouts) ooms_.erase(std::next(ooms_.begin()));
    ooms_[oom.ordinal] = {oom.context, oom.requested,
                          LayoutOf(state_, state_.Live(oom.device, Gauge::kReserved).blocks,
                                   state_.Live(oom.device, Gauge::kTensors).blocks),
                          BreakdownNow(oom.device)};
  }

  void Finish(const Results& results, ProcessReport& process) override {
    const auto fact = state_.facts.find(std::string(format::kBackendFact));
    const bool native = fact == state_.facts.end() || fact->second == format::kNativeBackend;
    for (DeviceUsage& usage : process.devices) {
      if (usage.device == format::kCpuDevice) {
        if (state_.level(usage.device, Gauge::kPinned).seen_peak == 0) continue;
        usage.pinned_peak = results.Hold(state_.AtPeak(usage.device, Gauge::kPinned));
        continue;
      }
      usage.cuda = {native ? MapAtPeak(usage.device, results.sites) : std::nullopt, CardOf(usage.device).fullest,
                    ForeignAtPeak(state_, usage.device, results.sites)};
      for (Oom& oom : process.ooms) {
        if (oom.device == usage.name) Judge(oom, usage, native, results.sites);
      }
    }
  }

 private:
  struct Card {
    absl::flat_hash_map<std::uint32_t, Block> segments;  // the live ones, by Block::index
    // Segments that were alive at the tensors' peak of `peak_tick`, and have gone since.
    std::vector<Block> gone;
    std::int64_t peak_tick = -1;
    std::optional<std::int64_t> used;  // the driver's figure, until memory is next taken from it or given back
    std::optional<CardBreakdown> fullest;
  };

  struct AtOom {
    ContextId context = 0;
    std::int64_t requested = 0;
    std::optional<Layout> layout;
    std::optional<CardBreakdown> breakdown;
  };

  Card& CardOf(int device) { return cards_[static_cast<std::uint32_t>(device)]; }

  [[nodiscard]] bool InSegments(int device) const {
    return state_.level(device, Gauge::kTensors).live <= state_.level(device, Gauge::kReserved).live;
  }

  void KeepIfInPeak(const Block& segment) {
    Card& card = CardOf(segment.device);
    const std::int64_t tick = state_.level(segment.device, Gauge::kTensors).seen_at.tick;
    if (card.peak_tick != tick) card.gone.clear();
    card.peak_tick = tick;
    // A peak at this very tick is an opening's, which these segments came before.
    if (segment.born.tick <= tick && tick < state_.now.tick) card.gone.push_back(segment);
  }

  std::optional<CardBreakdown> BreakdownNow(int device) {
    const std::optional<std::int64_t> used = CardOf(device).used;
    if (!used) return std::nullopt;
    CardBreakdown parts{state_.now.time, *used, state_.level(device, Gauge::kTensors).live};
    parts.cached = std::max<std::int64_t>(state_.level(device, Gauge::kReserved).live - parts.tensors, 0);
    parts.foreign = state_.level(device, Gauge::kForeign).live;
    parts.unexplained = parts.used - parts.tensors - parts.cached - parts.foreign;
    return parts;
  }

  // Of the instants when the card was fullest, keeps the one with the most in tensors.
  void ConsiderBreakdown(int device) {
    const std::optional<CardBreakdown> now = BreakdownNow(device);
    std::optional<CardBreakdown>& best = CardOf(device).fullest;
    if (now && (!best || std::tie(now->used, now->tensors) > std::tie(best->used, best->tensors))) best = now;
  }

  std::optional<SegmentMap> MapAtPeak(int device, Sites& sites) {
    const Level& level = state_.level(device, Gauge::kTensors);
    if (level.seen_peak != level.peak || level.peak == 0) return std::nullopt;
    const Card& card = CardOf(device);
    std::vector<Block> segments;
    if (card.peak_tick == level.seen_at.tick) segments = card.gone;
    for (const auto& [index, segment] : card.segments) {
      if (segment.born.tick <= level.seen_at.tick) segments.push_back(segment);
    }
    std::optional<Layout> layout = LayoutOf(state_, segments, state_.AtPeak(device, Gauge::kTensors).blocks);
    return layout ? std::optional(MapSegments(*layout, sites)) : std::nullopt;
  }

  void Judge(Oom& oom, const DeviceUsage& usage, bool native, Sites& sites) {
    CardOom& card = oom.cuda.emplace();
    card.figures = {oom.requested_bytes, oom.live_bytes, oom.reserved_bytes, oom.device_free_bytes, usage.capacity};
    card.verdict = format::Judge(card.figures);
    if (const auto found = ooms_.find(oom.ordinal); found != ooms_.end()) {
      card.breakdown = found->second.breakdown;
      if (native && found->second.layout) card.map = MapSegments(*found->second.layout, sites);
    }
    card.explanation = ExplainVerdict(card);
    card.advice = AdviseOn(oom, native);
  }

  const ProcessState& state_;
  SideTable<Card> cards_;
  std::map<std::int64_t, AtOom> ooms_;  // by ordinal
};

void TakeFromLargestUser(DeviceUsage& shared, const std::vector<ProcessReport>& processes) {
  std::int64_t most = -1;
  for (const ProcessReport& process : processes) {
    if (process.info.host != shared.host) continue;
    for (const DeviceUsage& usage : process.devices) {
      const bool same = usage.uuid == shared.uuid && (!usage.uuid.empty() || usage.device == shared.device);
      const std::int64_t bytes = usage.cuda ? usage.peak.bytes : usage.gauge_peak(Gauge::kPinned);
      if (!same || bytes <= most) continue;
      most = bytes;
      shared.cuda = usage.cuda;
      shared.pinned_peak = usage.pinned_peak;
    }
  }
}

}  // namespace

std::unique_ptr<Analysis> MakeCardAnalysis(const ProcessState& state) { return std::make_unique<CardAnalysis>(state); }

void MergeCards(Report& report) {
  for (DeviceUsage& device : report.devices) TakeFromLargestUser(device, report.processes);
}

}  // namespace memtrace
