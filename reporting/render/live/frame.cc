#include "reporting/render/live/frame.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numeric>
#include <span>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "reporting/util/text.h"
#include "reporting/wording/live.h"
#include "reporting/wording/ooms.h"
#include "reporting/wording/run.h"

namespace memtrace {
namespace {

using Lines = std::vector<StyledLine>;

constexpr std::array<const char*, 9> kEighths = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
constexpr std::size_t kSizeWidth = 9;  // "1023 MiB" and a space
constexpr std::size_t kListedWithoutHeight = 8;
constexpr double kUrgentSeconds = 3600;

std::string Repeat(const char* piece, std::size_t times) {
  std::string text;
  for (; times > 0; --times) text += piece;
  return text;
}

std::string Left(const std::string& text, std::size_t width) {
  const std::string safe = Shorten(TerminalSafe(text), width);
  return safe + std::string(width - std::min(width, DisplayWidth(safe)), ' ');
}

std::string Right(const std::string& text, std::size_t width) {
  return std::string(width - std::min(width, DisplayWidth(text)), ' ') + text;
}

StyledLine Clipped(const StyledLine& line, std::size_t width) {
  StyledLine clipped;
  for (const StyledText& piece : line) {
    std::string text = TerminalSafe(piece.text);
    if (DisplayWidth(text) > width) text = width > 3 ? Shorten(text, width) : std::string(width, ' ');
    width -= DisplayWidth(text);
    clipped.push_back({std::move(text), piece.ink});
  }
  return clipped;
}

// The heading goes with the first line, or not at all.
void AppendUpTo(std::size_t room, const Lines& section, Lines& frame) {
  if (room < 2 || section.size() < 2) return;
  frame.insert(frame.end(), section.begin(),
               section.begin() + static_cast<std::ptrdiff_t>(std::min(room, section.size())));
}

StyledLine Title(const LiveRun& run, std::size_t width) {
  std::vector<std::string> command = run.command;
  if (!command.empty()) command[0] = command[0].substr(command[0].rfind('/') + 1);
  const std::string facts = absl::StrCat(run.running ? "running for " : "ended after ", FormatDuration(run.length),
                                         run.steps > 0 ? ", " + Counted(run.steps, "step") : "");
  const std::size_t room = width - std::min(width, facts.size() + 2);
  return {{Left(absl::StrJoin(command, " "), room), Ink::kBold}, {"  " + facts, Ink::kDim}};
}

// Tensors are solid, and whatever else counts against the capacity is shaded.
StyledLine Meter(const LiveDevice& device, std::size_t cells) {
  if (device.capacity_bytes <= 0) return {{std::string(cells + 5 + kSizeWidth, ' ')}};
  const auto filled = [&](std::int64_t bytes) {
    const double share = std::clamp(static_cast<double>(bytes) / static_cast<double>(device.capacity_bytes), 0.0, 1.0);
    return static_cast<std::size_t>(std::lround(share * static_cast<double>(cells)));
  };
  const std::size_t tensors = filled(device.live_bytes);
  const std::size_t used = std::max(filled(device.used_bytes), tensors);
  const Ink ink = device.used_bytes > device.capacity_bytes / 10 * 9 ? Ink::kRed : Ink::kGreen;
  return {{Repeat("█", tensors) + Repeat("▒", used - tensors), ink},
          {Repeat("·", cells - used), Ink::kDim},
          {Right(FormatPercent(device.used_bytes, device.capacity_bytes), 5) +
           Right(FormatBytes(device.capacity_bytes), kSizeWidth)}};
}

StyledText Prospect(const LiveRow& row) {
  const LiveDevice& device = *row.device;
  if (row.process->ending == Ending::kRunning && device.seconds_left)
    return {TimeLeftWords(*device.seconds_left), *device.seconds_left < kUrgentSeconds ? Ink::kRed : Ink::kYellow};
  if (device.ooms > 0) return {Counted(device.ooms, "OOM"), Ink::kRed};
  const std::string state = StateWords(*row.process);
  return {state == "running" ? "" : state, row.process->ending == Ending::kDied ? Ink::kRed : Ink::kDim};
}

// As many rows as fit, around the chosen one. A narrow screen loses the meter, the peak and then the capacity.
Lines Table(const LiveRun& run, const std::vector<LiveRow>& rows, std::size_t chosen, std::size_t most,
            std::size_t width) {
  constexpr std::size_t kGrowthWidth = 12;
  constexpr std::size_t kProspectWidth = 11;
  std::size_t names = 7;
  for (const LiveRow& row : rows) names = std::max(names, DisplayWidth(ProcessWords(run, *row.process)));
  names = std::min(names, std::max<std::size_t>(width / 5, 7));
  const std::size_t fixed = 1 + names + 8 + kSizeWidth + 1 + 5 + kSizeWidth + kGrowthWidth + kProspectWidth;
  const bool with_capacity = width >= fixed;
  const bool with_peak = width >= fixed + kSizeWidth;
  const std::size_t cells = with_peak ? std::min<std::size_t>(width - fixed - kSizeWidth, 40) : 0;

  Lines lines = {
      {{absl::StrCat(" ", Left("process", names), " ", Left("device", 7), Right("tensors", kSizeWidth),
                     with_peak ? Right("peak", kSizeWidth) : "",
                     with_capacity ? Right(cells > 0 ? "in use" : "used", cells + 6) + Right("of", kSizeWidth) : " ",
                     Right("growth", kGrowthWidth), Right("time left", kProspectWidth)),
        Ink::kDim}}};
  const std::size_t shown = rows.size() <= most ? rows.size() : std::max<std::size_t>(most - 1, 1);
  const std::size_t first = std::min(chosen - std::min(chosen, shown / 2), rows.size() - shown);
  for (std::size_t i = first; i < first + shown; ++i) {
    const LiveDevice& device = *rows[i].device;
    const bool marked = i == chosen && rows.size() > 1;
    StyledLine& line = lines.emplace_back();
    line.push_back({absl::StrCat(marked ? ">" : " ", Left(ProcessWords(run, *rows[i].process), names), " ",
                                 Left(DeviceName(device.device), 7), Right(FormatBytes(device.live_bytes), kSizeWidth),
                                 with_peak ? Right(FormatBytes(device.peak_bytes), kSizeWidth) : "", " "),
                    marked ? Ink::kBold : Ink::kPlain});
    for (StyledText& piece : with_capacity ? Meter(device, cells) : StyledLine()) line.push_back(std::move(piece));
    line.push_back(
        {Right(device.growth_per_second > 0 ? GrowthWords(device.growth_per_second) : "", kGrowthWidth), Ink::kYellow});
    const StyledText prospect = Prospect(rows[i]);
    line.push_back({Right(prospect.text, kProspectWidth), prospect.ink});
  }
  if (shown < rows.size()) lines.push_back({{absl::StrCat(" and ", rows.size() - shown, " more"), Ink::kDim}});
  return lines;
}

// It spans only the range that the level has moved in, so that slow growth on top of large weights shows.
Lines Curve(const LiveDevice& device, std::size_t height, std::size_t width) {
  const std::vector<std::int64_t>& curve = device.curve;
  if (curve.empty() || height == 0 || width <= 2 * kSizeWidth) return {};
  std::vector<std::int64_t> columns(width - kSizeWidth - 2);
  std::int64_t low = INT64_MAX;
  for (std::size_t i = 0; i < columns.size(); ++i) {
    const std::size_t from = i * curve.size() / columns.size();
    const std::size_t to = std::max((i + 1) * curve.size() / columns.size(), from + 1);
    columns[i] = std::ranges::max(std::span(curve).subspan(from, to - from));
    if (columns[i] >= 0) low = std::min(low, columns[i]);
  }
  const std::int64_t high = std::ranges::max(columns);
  if (high <= 0) return {};
  if (low == high) low = 0;
  const auto eighths = [&](std::int64_t level) {
    const double share = static_cast<double>(level - low) / static_cast<double>(high - low);
    return level <= 0 ? 0 : 1 + static_cast<int>(share * static_cast<double>(8 * height - 1));
  };
  Lines lines;
  for (std::size_t row = 0; row < height; ++row) {
    std::string bars = " ";
    for (const std::int64_t level : columns)
      bars += kEighths[std::clamp(eighths(level) - 8 * static_cast<int>(height - 1 - row), 0, 8)];
    const std::string label = row == 0 ? FormatBytes(high) : row + 1 == height ? FormatBytes(low) : "";
    lines.push_back({{bars, Ink::kCyan}, {Right(label, kSizeWidth), Ink::kDim}});
  }
  return lines;
}

StyledLine CategoryShares(const Holding& holding) {
  std::vector<std::size_t> order(holding.categories.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t i) { return holding.categories[i]; });
  std::vector<std::string> parts;
  for (const std::size_t i : order) {
    if (holding.categories[i] > 0)
      parts.push_back(
          absl::StrCat(AbslView(kCategoryNames[i]), " ", FormatPercent(holding.categories[i], holding.bytes)));
  }
  return {{" " + absl::StrJoin(parts, ", ")}};
}

std::string SizeAndShare(std::int64_t bytes, const Holding& holding) {
  return Right(FormatBytes(bytes), kSizeWidth) + Right(FormatPercent(bytes, holding.bytes), 5) + "  ";
}

Lines LargestLines(const LiveRun& run, const LiveRow& row) {
  const Holding& holding = row.device->holding;
  constexpr Nanos kWorthSaying = 5'000'000'000;
  Lines lines = {{{"Largest lines", Ink::kBold}}};
  if (row.device->holding_age >= kWorthSaying)
    lines[0].push_back({", as of " + FormatDuration(row.device->holding_age) + " ago", Ink::kDim});
  const auto process = static_cast<std::size_t>(row.process - run.processes.data());
  for (const SiteUsage& usage : holding.sites) {
    const bool grows = std::ranges::any_of(run.findings, [&](const Finding& finding) {
      return finding.kind == FindingKind::kLeak && finding.site && finding.site->id == usage.site.id &&
             std::ranges::count(finding.processes, process) > 0;
    });
    lines.push_back({{SizeAndShare(usage.bytes, holding)},
                     {grows ? "growing  " : "", Ink::kYellow},
                     {usage.site.LabelWithVia(), Ink::kCyan},
                     {usage.site.via ? "" : "  " + usage.site.source}});
  }
  return lines;
}

Lines LargestLayers(const Holding& holding, std::size_t most) {
  Lines lines = {{{"Largest layers", Ink::kBold}}};
  for (const FoldedLayer& layer : FoldLayers(holding.layers, most)) {
    lines.push_back({{SizeAndShare(layer.bytes, holding) + std::string(2 * layer.depth, ' ')},
                     {layer.path.empty() ? layer.class_name : layer.path, Ink::kCyan},
                     {layer.path.empty() ? "" : "  " + layer.class_name, Ink::kDim}});
  }
  return lines;
}

// What the reader must act on: OOMs, findings, and what the trace could not see.
Lines Statements(const LiveRun& run, std::size_t width) {
  Lines lines = {{{"Findings", Ink::kBold}}};
  const auto add = [&](const char* mark, Ink ink, const std::string& sentence) {
    const std::vector<std::string> wrapped = absl::StrSplit(Wrap(TerminalSafe(sentence), width, 3), '\n');
    lines.push_back({{mark, ink}, {wrapped[0]}});
    for (std::size_t i = 1; i < wrapped.size(); ++i) lines.push_back({{wrapped[i]}});
  };
  const auto failed = std::ranges::find_if(run.processes, [](const LiveProcess& p) { return p.last_oom.has_value(); });
  if (failed != run.processes.end())
    add(" ! ", Ink::kRed, Sentence(*failed->last_oom, run.processes.size() > 1 ? ProcessWords(run, *failed) : ""));
  for (const Finding& finding : run.findings) add(" * ", Ink::kYellow, Sentence(run, finding));
  for (const Problem& problem : run.problems) add(" ? ", Ink::kYellow, Sentence(problem));
  return lines;
}

// Shares `room` lines among the sections, in turns, so that a short one leaves its part to the others.
std::vector<std::size_t> ShareLines(std::size_t room, const std::vector<Lines>& sections) {
  std::vector<std::size_t> shares(sections.size());
  for (bool more = true; more;) {
    more = false;
    for (std::size_t i = sections.size(); i-- > 0;) {
      const std::size_t wanted = shares[i] == 0 ? 2 : 1;
      if (room < wanted || shares[i] + wanted > sections[i].size()) continue;
      shares[i] += wanted;
      room -= wanted;
      more = true;
    }
  }
  return shares;
}

void AddDetail(const LiveRun& run, const LiveRow& row, const FrameOptions& options, Lines& frame) {
  const std::size_t height = options.height.value_or(SIZE_MAX) - 1;
  const auto room = [&] { return height - std::min(height, frame.size()); };
  const LiveDevice& device = *row.device;
  if (const Lines curve = Curve(device, std::min<std::size_t>(room() / 5, options.height ? 8 : 3), options.width);
      !curve.empty()) {
    frame.emplace_back();
    frame.push_back({{absl::StrCat(ProcessWords(run, *row.process), ", ", DeviceName(device.device)), Ink::kBold},
                     {absl::StrCat(": tensors over the last ", FormatDuration(device.curve_span)), Ink::kDim}});
    frame.insert(frame.end(), curve.begin(), curve.end());
    if (device.holding.bytes > 0) frame.push_back(CategoryShares(device.holding));
  }
  std::vector<Lines> sections = {LargestLines(run, row),
                                 LargestLayers(device.holding, options.height.value_or(kListedWithoutHeight)),
                                 Statements(run, options.width)};
  const std::vector<std::size_t> shares =
      options.height ? ShareLines(room(), sections)
                     : std::vector<std::size_t>{kListedWithoutHeight + 1, kListedWithoutHeight + 1, SIZE_MAX};
  // The first lines of a larger tree would not be its largest layers.
  if (shares[1] > 0) sections[1] = LargestLayers(device.holding, shares[1] - 1);
  if (shares[2] > 0 && shares[2] < sections[2].size()) sections[2][shares[2] - 1].back().text += " ...";
  for (std::size_t i = 0; i < sections.size(); ++i) AppendUpTo(shares[i], sections[i], frame);
}

}  // namespace

std::vector<LiveRow> RowsOf(const LiveRun& run) {
  std::vector<LiveRow> rows;
  for (const LiveProcess& process : run.processes) {
    for (const LiveDevice& device : process.devices) {
      if (device.peak_bytes > 0 || device.ooms > 0) rows.push_back({&process, &device});
    }
  }
  std::ranges::stable_partition(rows, [](const LiveRow& row) { return row.device->device != format::kCpuDevice; });
  return rows;
}

std::size_t MostUrgent(const std::vector<LiveRow>& rows) {
  constexpr double kNoHurry = 30 * 24 * 3600;
  const auto urgency = [&](const LiveRow& row) {
    const LiveDevice& device = *row.device;
    // The peak, unlike the live bytes, does not make the choice jump from rank to rank with each step.
    return std::tuple(-std::min(device.seconds_left.value_or(kNoHurry), kNoHurry), device.ooms > 0,
                      device.device != format::kCpuDevice, device.peak_bytes);
  };
  return static_cast<std::size_t>(std::ranges::max_element(rows, {}, urgency) - rows.begin());
}

std::vector<StyledLine> RenderFrame(const LiveRun& run, const FrameOptions& options) {
  Lines frame = {Title(run, options.width)};
  if (const std::vector<LiveRow> rows = RowsOf(run); rows.empty()) {
    frame.push_back({{"No process with tensors is running.", Ink::kDim}});
  } else {
    const std::size_t chosen = options.chosen.value_or(MostUrgent(rows));
    const std::size_t most = options.height ? std::max<std::size_t>(*options.height * 3 / 8, 2) : rows.size();
    for (StyledLine& line : Table(run, rows, chosen, most, options.width)) frame.push_back(std::move(line));
    AddDetail(run, rows[chosen], options, frame);
  }
  if (options.height) {
    frame.resize(std::max<std::size_t>(*options.height, 1) - 1);
    frame.push_back({{options.footer, Ink::kDim}});
  }
  for (StyledLine& line : frame) line = Clipped(line, options.width);
  return frame;
}

}  // namespace memtrace
