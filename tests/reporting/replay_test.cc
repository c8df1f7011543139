#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <map>
#include <random>

#include "absl/strings/str_cat.h"
#include "reporting/wording/findings.h"
#include "reporting/wording/run.h"
#include "tests/reporting/trace_builder.h"

namespace memtrace {
namespace {

using format::Kind;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;
using ByLine = std::map<std::int64_t, std::int64_t>;

ByLine Lines(const Holding& holding) {
  ByLine lines;
  for (const SiteUsage& usage : holding.sites) lines[usage.site.line] += usage.bytes;
  return lines;
}

// Copies the live set at each new peak, as the replay must not.
struct PeakModel {
  void Change(int line, std::int64_t bytes, std::size_t file) {
    live += bytes;
    by_line[line] += bytes;
    if (by_line[line] == 0) by_line.erase(line);
    if (live <= peak) return;
    peak = live;
    at_peak = by_line;
    peak_file = file;
  }

  std::int64_t live = 0;
  std::int64_t peak = 0;
  ByLine by_line;
  ByLine at_peak;
  std::size_t peak_file = 0;
};

TEST(Replay, PeaksAndSitesMatchAModelAcrossFilesGapsAndGroups) {
  for (unsigned seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    TraceBuilder trace;
    PeakModel tensors;
    PeakModel gated;
    struct Live {
      int slot;
      int line;
      std::int64_t size;
    };
    std::vector<Live> live;
    std::int64_t allocations = 0;
    constexpr int kReceivedLine = 6;
    const auto change = [&](int line, std::int64_t bytes) {
      tensors.Change(line, bytes, trace.file_count() - 1);
      if (line != kReceivedLine) gated.Change(line, bytes, trace.file_count() - 1);
    };
    for (int event = 0; event < 400; ++event) {
      if (random() % 40 == 0) trace.NextFile(/*sum_blocks=*/random() % 2 == 0);
      if (live.empty() || random() % 100 < 52) {
        const int line = 1 + static_cast<int>(random() % kReceivedLine);
        const std::int64_t size = 1 + static_cast<std::int64_t>(random() % 1000);
        const Kind kind = line == kReceivedLine ? Kind::kSharedReceived : Kind::kOwned;
        live.push_back({trace.Alloc(trace.Line(line, {.kind = kind}), size), line, size});
        change(line, size);
        ++allocations;
      } else {
        std::swap(live[random() % live.size()], live.back());
        trace.Free(live.back().slot);
        change(live.back().line, -live.back().size);
        live.pop_back();
      }
    }
    for (std::size_t file = 0; file + 1 < trace.file_count(); ++file) {
      if (file != tensors.peak_file && file != gated.peak_file && random() % 2 == 0) trace.CutBack(file);
    }

    const Report report = ReportOf({&trace});
    const DeviceUsage& cpu = report.processes.at(0).devices[0];
    EXPECT_THAT(Sentences(report.problems), ElementsAre(HasSubstr("did not reach its exit")));
    EXPECT_EQ(cpu.peak.bytes, tensors.peak);
    EXPECT_EQ(Lines(cpu.peak), tensors.at_peak);
    EXPECT_EQ(cpu.own_tensors_peak.bytes, gated.peak);
    EXPECT_EQ(Lines(cpu.own_tensors_peak), gated.at_peak);
    EXPECT_EQ(Lines(cpu.at_end), tensors.by_line);
    EXPECT_EQ(cpu.allocations, allocations);
    EXPECT_EQ(report.processes[0].events, 400);
  }
}

TEST(Replay, APeakWhoseDetailIsGoneKeepsItsSizeAndSaysSo) {
  TraceBuilder trace;
  trace.Alloc(trace.Line(1), 100);
  trace.NextFile();
  trace.Free(trace.Alloc(trace.Line(2), 900));
  trace.NextFile();
  trace.Alloc(trace.Line(3), 50);
  trace.Exit();
  trace.CutBack(1);
  const Report report = ReportOf({&trace});
  EXPECT_TRUE(report.complete);
  EXPECT_FALSE(report.devices[0].peak.sites_exact);
  EXPECT_THAT(Lines(report.devices[0].peak), ElementsAre(Pair(0, 850), Pair(1, 100), Pair(3, 50)));
  EXPECT_THAT(Sentences(report.problems), Contains(HasSubstr("<unknown>")));
  EXPECT_THAT(Sentences(report.notes), Contains(HasSubstr("2 of 4 events")));
}

TEST(Replay, BorrowedStorageAndCardsAreCountedApart) {
  TraceBuilder trace;
  trace.Alloc(trace.Line(1), 100);
  trace.Alloc(trace.Line(2, {.kind = Kind::kMapped}), 7000);
  trace.Alloc(trace.Line(3, {.device = 1, .kind = Kind::kSegment}), 2048, 0x1000);
  trace.Alloc(trace.Line(3, {.device = 1}), 512, 0x1000);
  trace.Exit();
  const Report report = ReportOf({&trace});
  ASSERT_EQ(report.devices.size(), 2);
  EXPECT_EQ(report.devices[0].peak.bytes, 100);
  EXPECT_EQ(report.devices[0].gauge_peak(format::Gauge::kBorrowed), 7000);
  EXPECT_EQ(report.devices[1].name, "cuda:1");
  EXPECT_EQ(report.devices[1].peak.bytes, 512);
  EXPECT_EQ(report.devices[1].gauge_peak(format::Gauge::kReserved), 2048);
}

TEST(Replay, AnOomHasWhatWasAliveThenAndOneInAGapIsStillListed) {
  TraceBuilder trace;
  const int held = trace.Alloc(trace.Line(1), 100);
  trace.Oom(trace.Line(2), 5000);
  trace.Free(held);
  trace.NextFile();
  trace.Oom(trace.Line(2), 5000);
  trace.Oom(trace.Line(2), 5000);
  trace.NextFile();
  trace.NextFile();
  trace.Exit(1);
  trace.CutBack(1);
  const std::vector<Oom> ooms = ReportOf({&trace}).processes.at(0).ooms;
  ASSERT_EQ(ooms.size(), 2);
  EXPECT_EQ(ooms[0].site.line, 2);
  EXPECT_EQ(ooms[0].live_bytes, 100);
  EXPECT_THAT(Lines(ooms[0].live.value()), ElementsAre(Pair(1, 100)));
  EXPECT_EQ(ooms[1].repeats, 2);
  EXPECT_FALSE(ooms[1].live);
}

TEST(Replay, EndlessOomsAreCountedWithoutBeingListed) {
  TraceBuilder trace;
  for (int i = 1; i <= 1000; ++i) trace.Oom(trace.Line(2), i);
  const std::vector<Oom> ooms = ReportOf({&trace}).processes.at(0).ooms;
  ASSERT_EQ(ooms.size(), 100);
  EXPECT_EQ(ooms.back().repeats, 901);
  EXPECT_EQ(ooms.back().requested_bytes, 1000);
}

// Shared blocks pass among three processes. The model sums every holder's blocks after each event.
TEST(Hosts, ThePeakIsTheHighestInstantWithSharedBlocksCountedOnce) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    std::vector<TraceBuilder> traces = {TraceBuilder(1), TraceBuilder(2), TraceBuilder(3)};
    struct Live {
      std::size_t process;
      int slot;
      int line;
      std::int64_t size;
      std::int64_t key;
    };
    std::vector<Live> live;
    std::int64_t peak = 0;
    ByLine at_peak;
    std::int64_t clock = traces[0].now();
    const auto take_turn = [&](std::size_t process) -> TraceBuilder& {
      clock += 5000;
      traces[process].Wait(clock - traces[process].now());
      return traces[process];
    };
    const int events = seed == 0 ? 5000 : 200;
    for (int event = 1; event <= events; ++event) {
      const std::size_t process = random() % traces.size();
      if (random() % 50 == 0) take_turn(process).NextFile();
      if (!live.empty() && random() % 100 < 48) {
        std::swap(live[random() % live.size()], live.back());
        take_turn(live.back().process).Free(live.back().slot);
        live.pop_back();
        continue;
      }
      Live block{process, 0, 1 + static_cast<int>(random() % 4), 1 + static_cast<std::int64_t>(random() % 1000), 0};
      Kind kind = Kind::kOwned;
      // PyTorch maps a shared block once in a process.
      const Live other = live.empty() ? block : live[random() % live.size()];
      const auto holds_it = [&](const Live& held) { return held.process == process && held.key == other.key; };
      if (other.key != 0 && std::ranges::none_of(live, holds_it)) {
        block = {process, 0, other.line, other.size, other.key};
        kind = Kind::kSharedReceived;
      } else if (random() % 3 == 0) {
        block.key = event;
        kind = Kind::kSharedCreated;
      }
      TraceBuilder& trace = take_turn(process);
      block.slot = trace.Alloc(trace.Line(block.line, {.kind = kind}), block.size, block.key);
      live.push_back(block);

      ByLine now;
      std::int64_t bytes = 0;
      std::map<std::int64_t, int> seen;
      for (const Live& held : live) {
        if (held.key != 0 && seen[held.key]++ > 0) continue;
        now[held.line] += held.size;
        bytes += held.size;
      }
      if (bytes > peak) std::tie(peak, at_peak) = std::pair(bytes, now);
    }
    for (std::size_t process = 0; process < traces.size(); ++process) take_turn(process).Exit();

    const DeviceUsage cpu = ReportOf({&traces[0], &traces[1], &traces[2]}).devices.at(0);
    EXPECT_EQ(cpu.peak.bytes, peak);
    EXPECT_EQ(Lines(cpu.peak), at_peak);
    EXPECT_EQ(CaveatWords(cpu.peak_caveat), "");
  }
}

TEST(Hosts, AProcessThatHasEndedHoldsNothing) {
  TraceBuilder killed(3);
  killed.Alloc(killed.Line(1), 700);
  TraceBuilder later(2);
  later.Wait(1'000'000);
  later.Alloc(later.Line(2), 500);
  later.Exit();
  const DeviceUsage cpu = ReportOf({&killed, &later}).devices[0];
  EXPECT_EQ(cpu.peak.bytes, 700);
  EXPECT_THAT(CaveatWords(cpu.peak_caveat), testing::MatchesRegex("at least: .* 500 B"))
      << "the trace does not say when it ended";
  killed.Exit();
  EXPECT_EQ(CaveatWords(ReportOf({&killed, &later}).devices[0].peak_caveat), "");
}

TEST(Hosts, APoolsWorkersAreStoppedTogetherAndTheNextPoolIsNotAddedToThem) {
  std::vector<TraceBuilder> workers;
  for (int i = 0; i < 4; ++i) {
    const int pool = i / 2;
    TraceBuilder& worker = workers.emplace_back(10 + i);
    worker.Set("role", R"("worker")");
    worker.Wait(pool * 1'000'000'000LL + i * 1'000'000LL);
    worker.NextFile();
    worker.Set("start_time", absl::StrCat("[", 1 + pool, ",0]"));
    worker.Alloc(worker.Line(1 + i), 1000 << i);
    if (i == 3) worker.Exit();
  }
  const DeviceUsage cpu = ReportOf({workers.data(), &workers[1], &workers[2], &workers[3]}).devices[0];
  EXPECT_THAT(Lines(cpu.peak), ElementsAre(Pair(3, 4000), Pair(4, 8000)));
  EXPECT_THAT(CaveatWords(cpu.peak_caveat), HasSubstr("approximate"));
}

TEST(Hosts, ARestartedRankIsNotAddedToItsEarlierAttempt) {
  TraceBuilder first(3);
  first.Set("rank", "0");
  first.Alloc(first.Line(1), 700);
  TraceBuilder second(2);
  second.Set("rank", "0");
  second.Set("restart", "1");
  second.Wait(1'000'000);
  second.Alloc(second.Line(1), 500);
  const DeviceUsage cpu = ReportOf({&first, &second}).devices[0];
  EXPECT_EQ(cpu.peak.bytes, 700);
  EXPECT_EQ(CaveatWords(cpu.peak_caveat), "");
}

TEST(Replay, APeakOfVeryManyBlocksKeepsItsSitesAndCounts) {
  constexpr int kBlocks = 150'000;
  TraceBuilder trace;
  const std::array contexts = {trace.Line(1), trace.Line(2)};
  std::vector<int> slots;
  slots.reserve(kBlocks);
  for (int i = 0; i < kBlocks; ++i) slots.push_back(trace.Alloc(contexts[i % 2], 8 + i % 2));
  for (int i = 0; i < kBlocks / 2; ++i) trace.Free(slots[i]);
  const Holding peak = ReportOf({&trace}).devices[0].peak;
  EXPECT_THAT(Lines(peak), ElementsAre(Pair(1, 8 * kBlocks / 2), Pair(2, 9 * kBlocks / 2)));
  EXPECT_EQ(peak.sites[0].count, kBlocks / 2);
}

TEST(Replay, AfterCtrlCTheEndIsWhatWasAliveBeforeTheInterpreterFreedIt) {
  TraceBuilder trace;
  trace.Free(trace.Alloc(trace.Line(1), 9000));
  const int kept = trace.Alloc(trace.Line(2), 500);
  trace.TimedRow(format::Row::kShutdown);
  trace.Free(kept);
  const Report report = ReportOf({&trace});
  EXPECT_THAT(Lines(report.processes[0].devices[0].at_end), ElementsAre(Pair(2, 500)));
  EXPECT_THAT(Sentences(report.problems), ElementsAre(HasSubstr("Ctrl-C")));
}

TEST(Hosts, OnceDetailIsDroppedThePeakIsALabelledBound) {
  TraceBuilder capped(1);
  capped.Free(capped.Alloc(capped.Line(1), 700));
  capped.NextFile();
  capped.Wait(1'000'000);
  capped.Free(capped.Alloc(capped.Line(1), 10));
  capped.NextFile();
  capped.Exit();
  TraceBuilder other(2);
  other.Wait(500'000);
  other.Free(other.Alloc(other.Line(2), 500));
  other.Exit();
  EXPECT_EQ(ReportOf({&capped, &other}).devices[0].peak.bytes, 700);

  capped.CutBack(1);
  const DeviceUsage cpu = ReportOf({&capped, &other}).devices[0];
  EXPECT_THAT(Lines(cpu.peak), ElementsAre(Pair(1, 700), Pair(2, 500)));
  EXPECT_THAT(CaveatWords(cpu.peak_caveat), HasSubstr("at most"));
}

TraceBuilder RankOnCard(int rank, const std::string& host, const std::string& uuid, std::int64_t bytes) {
  TraceBuilder trace(100 + rank, host);
  trace.Set("rank", absl::StrCat(rank));
  trace.Row(format::Row::kDevice, absl::StrCat("0,\"", uuid, "\",\"card\",1000000000"));
  trace.Alloc(trace.Line(1, {.device = 0}), 1 << 20, 0x1000);
  trace.Alloc(trace.Line(2, {.device = 0}), bytes, 0x1000000);
  trace.Exit();
  return trace;
}

TEST(Hosts, CardsGoByUuidAndTheHighestHostSpeaksForTheRun) {
  const TraceBuilder a = RankOnCard(0, "node1", "GPU-b", 10);
  const TraceBuilder b = RankOnCard(1, "node1", "GPU-a", 20);
  const TraceBuilder c = RankOnCard(2, "node1", "GPU-a", 30);
  const TraceBuilder d = RankOnCard(3, "node2", "GPU-c", 40);
  const Report report = ReportOf({&a, &b, &c, &d});
  ASSERT_EQ(report.hosts.size(), 2);
  ASSERT_EQ(report.devices.size(), 3);
  EXPECT_EQ(report.devices[1].host, "node2");
  EXPECT_EQ(report.devices[1].peak.bytes, (1 << 20) + 40);
  EXPECT_EQ(report.devices[2].name, "cuda:1");
  EXPECT_EQ(report.devices[2].peak.bytes, (2 << 20) + 50);
  EXPECT_EQ(report.processes[1].devices[1].name, "cuda:0");
  EXPECT_THAT(report.findings, testing::IsEmpty());
}

TEST(Hosts, TheRankThatDiffersIsNamedWithItsLine) {
  const TraceBuilder a = RankOnCard(0, "node1", "GPU-a", 512);
  const TraceBuilder b = RankOnCard(1, "node1", "GPU-b", 512 + (1 << 20));
  const TraceBuilder c = RankOnCard(2, "node2", "GPU-c", 512);
  const Report report = ReportOf({&a, &b, &c});
  ASSERT_EQ(report.findings.size(), 1);
  EXPECT_EQ(report.findings[0].kind, FindingKind::kRankDiffers);
  EXPECT_EQ(std::get<RankDifference>(report.findings[0].figures).rank, 1);
  EXPECT_THAT(Sentence(report.findings[0]), HasSubstr("train.py:2 holds 1.00 MiB more"));
}

}  // namespace
}  // namespace memtrace
