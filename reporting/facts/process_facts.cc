#include "reporting/facts/process_facts.h"

#include <algorithm>
#include <cstddef>
#include <tuple>
#include <utility>

#include "reporting/replay/live_blocks.h"

namespace memtrace {
namespace {

using format::Gauge;

void FindEnding(const ProcessTrace& trace, const ProcessState& state, ProcessReport& process) {
  // A forked child leaves by _exit as a matter of course. Anywhere else it skips the program's own ending.
  if (state.exit && (state.exit->way == format::ExitWay::kExit || state.info.forked)) {
    process.ending = Ending::kExited;
    process.exit_status = state.exit->status;
  } else if (trace.replaced_by_exec) {
    process.ending = Ending::kExec;
  } else {
    process.ending = trace.running && !state.exit ? Ending::kRunning : Ending::kDied;
    if (state.exit) process.immediate_exit_status = state.exit->status;
  }
}

}  // namespace

ProcessFacts::ProcessFacts(ProcessReader& reader, const ReportOptions& options)
    : seen(reader),
      state(reader.state),
      sites(state.info, state.definitions, options.own_code, options.with_source),
      loops(FindLoops(reader.calls, state, sites)),
      piles(reader.survivors.Piles()),
      options_(options),
      evaluations_(reader.evaluations.Spans()) {}

// What fails or dies comes after the loop's last allocation, and still within its last step.
std::optional<std::int64_t> ProcessFacts::StepAt(Nanos time) const {
  if (loops.empty() || time < loops.front().clock.start()) return std::nullopt;
  const StepClock& clock = loops.front().clock;
  if (clock.Contains(time)) return clock.StepAt(time);
  if (!seen.moments.OomAt(time) && (state.exit || time < state.now.time)) return std::nullopt;
  if (loops.front().head == CallTree::kMarks) return clock.steps();
  return seen.calls.timed_visits().back().time < clock.end() ? std::optional(clock.steps() - 1) : std::nullopt;
}

Phase ProcessFacts::PhaseOf(ContextId context, const format::Description& description, Nanos time, bool in_step) {
  if (IsWithin(time, evaluations_)) return Phase::kEvaluation;
  const Role role = seen.roles.Of(context);
  if (role.phase != Phase::kUnknown || role.zone != Zone::kPlain || !in_step) return role.phase;
  return seen.roles.HintOf(role, description) == Hint::kData ? Phase::kInput : Phase::kForward;
}

Holding ProcessFacts::Hold(const Snapshot& snapshot) {
  std::vector<LabelledBlock> blocks = snapshot.blocks;
  for (LabelledBlock& block : blocks) {
    // Its own size decides this, and would be lost in a sum.
    if (seen.categorizer.CategoryOf(block, block.label) == Category::kGradients)
      block.label = Categorizer::Label::kGradient;
  }
  SumAlike(blocks, /*keep_keys=*/false);
  std::vector<Part> parts;
  parts.reserve(blocks.size());
  for (const LabelledBlock& block : blocks) {
    parts.push_back(
        {block.context, block.description, seen.categorizer.CategoryOf(block, block.label), block.size, block.count});
  }
  std::ranges::stable_sort(parts, {}, &Part::context);
  Holding holding = SumParts(parts, sites, options_);
  holding.time = snapshot.at.time;
  holding.tick = snapshot.at.tick;
  if (snapshot.gauge != Gauge::kTensors && snapshot.gauge != Gauge::kOwnTensors) return holding;

  for (const Part& part : seen.mapped.At(snapshot.device, snapshot.at)) holding.mapped_parameter_bytes += part.bytes;
  holding.step = StepAt(snapshot.at.time);
  const Block* newest = nullptr;
  for (const Block& block : snapshot.blocks) {
    if (newest == nullptr || block.youngest >= newest->youngest) newest = &block;
  }
  if (const std::optional<Moments::Request> failed = seen.moments.OomAt(snapshot.at.time)) {
    holding.phase = PhaseOf(failed->context, failed->tensor, snapshot.at.time, holding.step.has_value());
  } else if (newest != nullptr) {
    holding.phase =
        PhaseOf(newest->context, newest->description, newest->youngest, holding.step.has_value() || newest->saved());
  }
  return holding;
}

Holding ProcessFacts::PeakOf(int device, Gauge gauge) {
  const Level& level = state.level(device, gauge);
  Holding holding = Hold(seen.moments.AtPeak(device, gauge));
  if (level.seen_peak < level.peak) {
    PadHolding(holding, level.peak);
    holding.time = level.peak_time;
    holding.step.reset();
    holding.phase = Phase::kUnknown;
  }
  return holding;
}

std::optional<Holding> ProcessFacts::PeakWithMapped(int device, Gauge gauge, const Holding& without) {
  const MappedParameters::Peak peak = seen.mapped.PeakWith(device, gauge);
  if (peak.bytes == 0) return std::nullopt;
  // Where the tensors' own peak lies in a gap, it is the better guide: mapped weights seldom come or go.
  const Holding tensors = without.sites_exact ? Hold(seen.moments.AtPeakWithMapped(device, gauge)) : without;
  const Holding weights = SumParts(seen.mapped.At(device, peak.at), sites, options_);
  Holding both = AddHoldings({&tensors, &weights});
  std::tie(both.time, both.step, both.phase, both.mapped_parameter_bytes) =
      std::tie(tensors.time, tensors.step, tensors.phase, weights.bytes);
  return both.bytes > without.bytes ? std::optional(std::move(both)) : std::nullopt;
}

DeviceUsage ProcessFacts::UsageOf(int device) {
  DeviceUsage usage{.device = device, .name = DeviceName(device)};
  if (const auto card = state.cards.find(device); card != state.cards.end()) {
    usage.uuid = card->second.uuid;
    usage.card = card->second.name;
    usage.capacity = card->second.capacity;
  }
  usage.peak = PeakOf(device, Gauge::kTensors);
  usage.own_tensors_peak = PeakOf(device, Gauge::kOwnTensors);
  usage.peak_with_mapped = PeakWithMapped(device, Gauge::kTensors, usage.peak);
  usage.own_peak_with_mapped = PeakWithMapped(device, Gauge::kOwnTensors, usage.own_tensors_peak);
  usage.mapped_parameter_peak = seen.mapped.most(device);
  usage.thread_timing = seen.races.Of(device);
  usage.at_end = Hold(seen.moments.AtEnd(device));
  usage.allocations = state.level(device, Gauge::kTensors).allocations;
  usage.allocated_bytes = state.level(device, Gauge::kTensors).allocated_bytes;
  usage.own_allocations = state.level(device, Gauge::kOwnTensors).allocations;
  usage.own_allocated_bytes = state.level(device, Gauge::kOwnTensors).allocated_bytes;
  for (std::size_t i = 0; i < format::kGaugeCount; ++i)
    usage.gauge_peaks[i] = state.level(device, static_cast<Gauge>(i)).peak;
  usage.category_peaks = seen.categorizer.highs(device).by_category;
  usage.category_timeline = seen.categorizer.timeline().Points(device);
  if (device != format::kCpuDevice) {
    usage.cuda = seen.cards.UsageOf(device, sites);
  } else if (state.level(device, Gauge::kPinned).seen_peak > 0) {
    usage.pinned_peak = Hold(seen.moments.AtPeak(device, Gauge::kPinned));
  }
  return usage;
}

Oom ProcessFacts::Describe(const Moments::OomMoment& moment) {
  const OomEvent& event = moment.oom;
  Oom oom{.ordinal = event.ordinal,
          .device = DeviceName(event.device),
          .time = event.time,
          .requested_bytes = event.requested,
          .live_bytes = event.live,
          .cause = event.cause,
          .limit_bytes = state.info.settings.limit,
          .reserved_bytes = event.reserved,
          .device_free_bytes = event.device_free,
          .repeats = event.repeats,
          .site = sites.Of(event.context),
          .stack = sites.WholeStack(event.context)};
  oom.tensor = TensorOf({event.context, event.tensor, seen.categorizer.CategoryOf(event), event.requested, 1},
                        state.definitions);
  if (moment.tensors) oom.live = Hold(*moment.tensors);
  if (event.device != format::kCpuDevice) oom.cuda = seen.cards.Describe(event, sites);
  return oom;
}

ProcessReport ProcessFacts::Summarize() {
  ProcessReport process{
      .info = state.info, .facts = state.facts, .end_time = state.now.time, .events = state.counts.events};
  if (!options_.with_source) process.info.command = process.info.Program();
  FindEnding(seen.replay.trace(), state, process);
  if (process.unfinished() && state.last_context != 0) process.last_stack = sites.WholeStack(state.last_context);
  for (const Gap& gap : state.gaps) process.dropped_events = SaturatingAdd(process.dropped_events, gap.missed.events);
  process.played_events = process.events - process.dropped_events - state.events_passed_over;
  process.has_packed_files = state.has_packed_files;
  for (const int device : state.Devices()) process.devices.push_back(UsageOf(device));
  for (const Moments::OomMoment& moment : seen.moments.Ooms()) process.ooms.push_back(Describe(moment));
  if (!loops.empty()) process.steps = DescribeSteps(seen.calls, loops.front(), sites);
  process.rss_peak_bytes = seen.memory.rss_peak();
  process.memory = seen.memory.Summary();
  process.regions = seen.regions.Highest(sites);
  for (DeviceUsage& usage : process.devices) usage.outline = seen.outlines.Of(usage, process);
  return process;
}

}  // namespace memtrace
