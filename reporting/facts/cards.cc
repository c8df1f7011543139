#include "reporting/facts/cards.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

namespace memtrace {
namespace {

using format::Gauge;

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

std::vector<ForeignUsage> SumByLibrary(std::vector<LabelledBlock> blocks, const ProcessState& state, Sites& sites) {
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

}  // namespace

void Cards::OnPreamble(const Preamble& preamble) {
  for (std::uint32_t device = 0; preamble.replaces_blocks && device < cards_.size(); ++device)
    cards_[device].used.reset();
}

void Cards::Allocated(const Block& block) {
  if (block.is_tensor() && Live(block.device, Gauge::kTensors) <= Live(block.device, Gauge::kReserved)) {
    ConsiderBreakdown(block.device);
  } else {
    cards_[block.device].used.reset();
  }
}

void Cards::Freed(const Block& block) {
  if (!block.is_tensor() || Live(block.device, Gauge::kReserved) == 0) cards_[block.device].used.reset();
}

void Cards::OnDeviceMemory(int device, std::int64_t used) {
  if (device == format::kCpuDevice) return;
  cards_[device].used = used;
  ConsiderBreakdown(device);
}

void Cards::OnOom(const OomEvent& oom) {
  if (oom.device == format::kCpuDevice || oom.in_gap) return;
  // The report keeps the latest of the OOMs that repeat.
  std::erase_if(ooms_, [&](const auto& entry) {
    return entry.second.context == oom.context && entry.second.requested == oom.requested;
  });
  if (ooms_.size() > kMostOomLayouts) ooms_.erase(std::next(ooms_.begin()));
  ooms_[oom.ordinal] = {
      oom.context, oom.requested,
      LayoutOf(state_, moments_.Now(oom.device, Gauge::kReserved), moments_.Now(oom.device, Gauge::kTensors)),
      BreakdownNow(oom.device)};
}

std::optional<CardBreakdown> Cards::BreakdownNow(int device) {
  const std::optional<std::int64_t> used = cards_[device].used;
  if (!used) return std::nullopt;
  CardBreakdown parts{state_.now.time, *used, Live(device, Gauge::kTensors)};
  parts.cached = std::max<std::int64_t>(Live(device, Gauge::kReserved) - parts.tensors, 0);
  parts.foreign = Live(device, Gauge::kForeign);
  parts.unexplained = parts.used - parts.tensors - parts.cached - parts.foreign;
  return parts;
}

// Of the instants when the card was fullest, keeps the one with the most in tensors.
void Cards::ConsiderBreakdown(int device) {
  const std::optional<CardBreakdown> now = BreakdownNow(device);
  std::optional<CardBreakdown>& best = cards_[device].fullest;
  if (now && (!best || std::tie(now->used, now->tensors) > std::tie(best->used, best->tensors))) best = now;
}

CardUsage Cards::UsageOf(int device, Sites& sites) const {
  CardUsage usage{.breakdown = cards_.Get(device).fullest,
                  .foreign = SumByLibrary(moments_.AtPeak(device, Gauge::kForeign).blocks, state_, sites)};
  const Level& level = state_.level(device, Gauge::kTensors);
  if (!UsesNativeAllocator(state_.facts) || level.seen_peak != level.peak || level.peak == 0) return usage;
  if (const auto layout =
          LayoutOf(state_, moments_.SegmentsAtTensorPeak(device), moments_.AtPeak(device, Gauge::kTensors))) {
    usage.at_peak = MapSegments(*layout, sites);
  }
  return usage;
}

CardOom Cards::Describe(const OomEvent& oom, Sites& sites) const {
  CardOom card{.figures = {oom.requested, oom.live, oom.reserved, oom.device_free},
               .native_allocator = UsesNativeAllocator(state_.facts)};
  if (const auto known = state_.cards.find(oom.device); known != state_.cards.end())
    card.figures.capacity = known->second.capacity;
  if (const auto kept = ooms_.find(oom.ordinal); kept != ooms_.end()) {
    card.breakdown = kept->second.breakdown;
    if (card.native_allocator && kept->second.layout) card.map = MapSegments(*kept->second.layout, sites);
  }
  return card;
}

}  // namespace memtrace
