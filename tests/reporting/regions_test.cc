#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "reporting/render/text/tables.h"
#include "reporting/wording/run.h"
#include "tests/reporting/trace_builder.h"

namespace memtrace {
namespace {

using format::Row;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::Pair;

void Begin(TraceBuilder& trace, int number, const std::string& name) {
  trace.TimedRow(Row::kRegionBegin, absl::StrCat(number, ",\"", name, "\""));
}

void End(TraceBuilder& trace, int number) { trace.TimedRow(Row::kRegionEnd, absl::StrCat(number)); }

std::map<std::int64_t, std::int64_t> BytesByLine(const RegionUsage& region) {
  std::map<std::int64_t, std::int64_t> bytes;
  for (const SiteUsage& usage : region.own_peak.sites) bytes[usage.site.line] += usage.bytes;
  return bytes;
}

TEST(Regions, OwnPeakIgnoresWhatWasFreedFromBefore) {
  TraceBuilder trace;
  const int old_gradients = trace.Alloc(trace.Line(1), 1000);
  Begin(trace, 1, "step");
  trace.Free(old_gradients);
  const int temporary = trace.Alloc(trace.Line(2), 300);
  trace.Alloc(trace.Line(3), 400);
  trace.Free(temporary);
  trace.Alloc(trace.Line(4), 200);
  End(trace, 1);
  trace.Exit();

  const Report report = ReportOf({&trace});
  ASSERT_EQ(report.regions.size(), 1);
  EXPECT_EQ(report.regions[0].start_bytes, 1000);
  EXPECT_EQ(report.regions[0].peak_bytes, 1000);
  EXPECT_EQ(report.regions[0].own_peak.bytes, 700);
  EXPECT_THAT(BytesByLine(report.regions[0]), ElementsAre(Pair(2, 300), Pair(3, 400)));
}

TEST(Regions, ANameKeepsItsHighestSpanOfAnyProcess) {
  TraceBuilder first(100);
  TraceBuilder second(101);
  int number = 0;
  for (const auto& [trace, size] : {std::pair{&first, 10}, {&second, 30}, {&second, 20}}) {
    Begin(*trace, ++number, "eval");
    trace->Free(trace->Alloc(trace->Line(size), size));
    End(*trace, number);
  }

  const Report report = ReportOf({&first, &second});
  ASSERT_EQ(report.regions.size(), 1);
  EXPECT_EQ(report.regions[0].spans, 3);
  EXPECT_THAT(BytesByLine(report.regions[0]), ElementsAre(Pair(30, 30)));
  EXPECT_EQ(report.processes[0].regions.at(0).own_peak.bytes, 10);
}

TEST(Regions, DevicesAreApartAndOtherOwnersStorageIsLeftOut) {
  TraceBuilder trace;
  Begin(trace, 1, "load");
  trace.Alloc(trace.Line(1, {.device = 1}), 512, 4096);
  trace.Alloc(trace.Line(2), 64);
  trace.Alloc(trace.Line(3, {.kind = format::Kind::kBorrowed}), 9000);
  trace.Alloc(trace.Line(4, {.kind = format::Kind::kSharedReceived}), 9000, 7);
  End(trace, 1);

  const Report report = ReportOf({&trace});
  ASSERT_EQ(report.regions.size(), 2);
  EXPECT_EQ(report.regions[0].device, "cuda:1");
  EXPECT_EQ(report.regions[0].own_peak.bytes, 512);
  EXPECT_EQ(report.regions[1].own_peak.bytes, 64);
}

TEST(Regions, OneThatAProcessDiedInIsReportedAndAnUnnamedOneIsNot) {
  TraceBuilder trace;
  Begin(trace, 1, "eval");
  Begin(trace, 2, "");
  trace.Alloc(trace.Line(5), 4096);

  const Report report = ReportOf({&trace});
  ASSERT_EQ(report.regions.size(), 1);
  EXPECT_THAT(BytesByLine(report.regions[0]), ElementsAre(Pair(5, 4096)));
}

TEST(Regions, APeakInDroppedDetailKeepsItsFigureAndSaysWhatIsUnknown) {
  TraceBuilder trace;
  trace.Alloc(trace.Line(1), 5000);
  trace.Wait(1'000'000);
  Begin(trace, 1, "train");
  trace.Wait(1'000'000);
  trace.NextFile();
  trace.Free(trace.Alloc(trace.Line(2), 900));
  trace.Alloc(trace.Line(3), 100);
  trace.NextFile();
  trace.Alloc(trace.Line(4), 200);
  trace.Row(Row::kRegionPeak, "1,-1,5000,5900,900");
  End(trace, 1);
  trace.Exit();
  trace.CutBack(1);
  // Each later preamble lists the span, with its age.
  const TemporaryFolder folder;
  trace.WriteTo(folder);
  for (const auto& [file, age] : {std::pair{1, 1000}, {2, 1003}}) {
    std::string text = trace.Text(file);
    folder.Write(trace.FileName(file), text.insert(text.find("[39]"), absl::StrCat(R"([35,1,"train",)", age, "],")));
  }

  const Report report = ReportOfPath(folder.path());
  ASSERT_EQ(report.regions.size(), 1);
  EXPECT_EQ(report.regions[0].own_peak.bytes, 900);
  EXPECT_FALSE(report.regions[0].own_peak.sites_exact);
  EXPECT_THAT(BytesByLine(report.regions[0]), ElementsAre(Pair(0, 600), Pair(3, 100), Pair(4, 200)));
  EXPECT_THAT(Sentences(report.notes), testing::Contains(HasSubstr("lower bounds")));
}

TEST(Regions, OverlappingSpansAgreeWithCopyingEveryPeak) {
  struct Expected {
    std::map<std::int64_t, std::int64_t> live, at_peak;
    std::int64_t level = 0, peak = 0;
  };
  struct Live {
    int slot, line, size, regions_begun;
  };
  std::mt19937 random(8);  // NOLINT(cert-msc32-c,cert-msc51-cpp,bugprone-random-generator-seed): repeatable
  const auto below = [&](std::size_t limit) { return static_cast<int>(random() % limit); };
  TraceBuilder trace;
  std::vector<Expected> expected(1);
  std::vector<int> open;
  std::vector<Live> live;
  const auto count = [&](const Live& block, int sign) {
    for (const int number : open) {
      if (number > block.regions_begun) continue;
      Expected& region = expected[number];
      region.level += std::int64_t{sign} * block.size;
      region.live[block.line] += std::int64_t{sign} * block.size;
      if (region.live[block.line] == 0) region.live.erase(block.line);
      if (region.level > region.peak) region.at_peak = region.live;
      region.peak = std::max(region.peak, region.level);
    }
  };
  for (int event = 0; event < 5000; ++event) {
    const int choice = below(100);
    if (choice < 3) {
      open.push_back(static_cast<int>(expected.size()));
      expected.emplace_back();
      Begin(trace, open.back(), absl::StrCat(open.back()));
    } else if (choice < 7 && !open.empty()) {
      const auto ending = open.begin() + below(open.size());
      End(trace, *ending);
      open.erase(ending);
    } else if (choice < 53 && !live.empty()) {
      const auto block = live.begin() + below(live.size());
      trace.Free(block->slot);
      count(*block, -1);
      live.erase(block);
    } else {
      const int line = 1 + below(8);
      const int size = 1 + below(1000);
      live.push_back({trace.Alloc(trace.Line(line), size), line, size, static_cast<int>(expected.size()) - 1});
      count(live.back(), 1);
    }
  }

  const Report report = ReportOf({&trace});
  ASSERT_EQ(report.regions.size(), expected.size() - 1);
  for (const RegionUsage& region : report.regions) {
    EXPECT_EQ(region.own_peak.bytes, expected[std::stoi(region.name)].peak) << region.name;
    EXPECT_EQ(BytesByLine(region), expected[std::stoi(region.name)].at_peak) << region.name;
  }
}

TEST(Regions, ANameCannotSteerTheTerminal) {
  TraceBuilder trace;
  Begin(trace, 1, R"(a\u001b[2Jb)");
  trace.Alloc(trace.Line(7), 2048);

  const std::string text = RenderRegions(ReportOf({&trace}).regions, {}, 5);
  EXPECT_THAT(text, HasSubstr("train.py:7"));
  EXPECT_THAT(text, Not(HasSubstr("\x1b")));
}

}  // namespace
}  // namespace memtrace
