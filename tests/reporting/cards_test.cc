#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

#include "format/oom_diagnosis.h"
#include "format/segments.h"
#include "reporting/wording/ooms.h"
#include "tests/reporting/trace_builder.h"

namespace memtrace {
namespace {

using format::Extent;
using format::Kind;
using format::OomDiagnosis;
using ::testing::HasSubstr;

constexpr std::int64_t kMiB = 1 << 20;
constexpr std::int64_t kBase = std::int64_t{1} << 40;

TEST(Verdict, FollowsFromWhetherTheFreeBytesWouldHaveSufficed) {
  EXPECT_EQ(format::DiagnoseOom({500 * kMiB, 600 * kMiB, 1000 * kMiB, 100 * kMiB}), OomDiagnosis::kFragmented);
  EXPECT_EQ(format::DiagnoseOom({(500 * kMiB) + 1, 600 * kMiB, 1000 * kMiB, 100 * kMiB}), OomDiagnosis::kFull);
  EXPECT_EQ(format::DiagnoseOom({50 * kMiB, 600 * kMiB, 1000 * kMiB, 100 * kMiB}), OomDiagnosis::kCapped);
  EXPECT_EQ(format::DiagnoseOom({500 * kMiB, 600 * kMiB, -1, -1}), OomDiagnosis::kFull);
}

TEST(Verdict, ScrapsOnAFullCardAreNotFragmentation) {
  EXPECT_EQ(format::DiagnoseOom({2 * kMiB, 79'950 * kMiB, 80'000 * kMiB, kMiB}), OomDiagnosis::kFull);
  // The request would fit, but the 20 MiB segment for it would not.
  EXPECT_EQ(format::DiagnoseOom({2 * kMiB, 1000 * kMiB, 1000 * kMiB, 10 * kMiB}), OomDiagnosis::kFull);
}

TEST(Verdict, NamesWhatKeptMostOfTheFreeBytesFromTheRequest) {
  const auto with = [](format::Refusal refusal) {
    return format::DiagnoseOom({500 * kMiB, 100 * kMiB, 1000 * kMiB, 0, -1, refusal});
  };
  EXPECT_EQ(with({.in_other_pools = 300 * kMiB}), OomDiagnosis::kFragmented);
  EXPECT_EQ(with({.in_other_pools = 401 * kMiB}), OomDiagnosis::kOtherPool);
  EXPECT_EQ(with({.in_other_pools = 300 * kMiB, .on_other_streams = 400 * kMiB}), OomDiagnosis::kOtherStream);
  EXPECT_EQ(with({.waiting = 800 * kMiB}), OomDiagnosis::kWaiting);
  EXPECT_EQ(with({.unmapped = 401 * kMiB}), OomDiagnosis::kFull);
}

TEST(Verdict, ARequestThatTheDriverRefusedWasNotCapped) {
  const auto with = [](std::int64_t refused) {
    return format::DiagnoseOom({4 * kMiB, 1848 * kMiB, 1848 * kMiB, 200 * kMiB, -1, {.driver_refused = refused}});
  };
  EXPECT_EQ(with(256 * kMiB), OomDiagnosis::kFull);
  EXPECT_EQ(with(0), OomDiagnosis::kCapped);
}

// The same figures from a map of every byte.
TEST(Segments, FreeBytesAgreeWithABitmap) {
  std::mt19937 random(7);
  for (int round = 0; round < 500; ++round) {
    constexpr int kPage = 8;
    const bool expandable = round % 2 == 0;
    std::vector<Extent> segments;
    std::vector<Extent> blocks;
    std::vector<int> bytes;  // -1 unmapped, 0 free, else the block's number
    for (int page = 0; page < 12; ++page) {
      const bool mapped = random() % 4 != 0;
      if (mapped) segments.push_back({std::ssize(bytes), kPage, 0, expandable});
      for (int i = 0; i < kPage; ++i) {
        const bool can_extend = !bytes.empty() && bytes.back() > 0 && (i > 0 || expandable);
        const auto choice = random() % 8;
        if (mapped && choice == 0) blocks.push_back({std::ssize(bytes), 0});
        const bool live = mapped && (choice == 0 || (can_extend && choice < 6));
        if (live) ++blocks.back().size;
        bytes.push_back(live ? static_cast<int>(blocks.size()) : mapped ? 0 : -1);
      }
    }
    std::int64_t largest = 0;
    std::int64_t pinned = 0;
    for (std::int64_t i = 0, run = 0; i < std::ssize(bytes); ++i) {
      if (i % kPage == 0 && !expandable) run = 0;
      run = bytes[i] == 0 ? run + 1 : 0;
      largest = std::max(largest, run);
      const auto page = bytes.begin() + (i / kPage * kPage);
      if (bytes[i] == 0 && *std::max_element(page, page + kPage) > 0) ++pinned;
    }
    ASSERT_EQ(format::LargestFreeBlock(segments, blocks), largest);
    format::SharePinnedBytes(segments, blocks);
    for (const Extent& block : blocks) pinned -= block.pins;
    ASSERT_EQ(pinned, 0);
  }
}

class Cards : public ::testing::Test {
 protected:
  int Segment(std::int64_t at, std::int64_t size) {
    return trace_.Alloc(trace_.Line(1, {0, Kind::kSegment}), size * kMiB, kBase + (at * kMiB));
  }
  int Tensor(int line, std::int64_t at, std::int64_t size) {
    return trace_.Alloc(trace_.Line(line, {0}), size * kMiB, kBase + (at * kMiB));
  }
  void DriverSays(std::int64_t used) {
    trace_.TimedRow(format::Row::kDeviceMemory, "0," + std::to_string(used * kMiB) + "," + std::to_string(1000 * kMiB));
  }
  ProcessReport Process() {
    trace_.Exit();
    return ReportOf({&trace_}).processes.at(0);
  }

  TraceBuilder trace_;
};

TEST_F(Cards, ThePeaksMapHasTheSegmentsOfThatInstant) {
  trace_.Free(Segment(500, 30));
  const int released = Segment(0, 100);
  Segment(100, 20);
  trace_.Free(Tensor(7, 10, 60));
  trace_.Free(released);
  Segment(200, 40);
  const auto map = Process().FindDevice(0)->cuda->at_peak;
  ASSERT_TRUE(map);
  EXPECT_EQ(map->segments.size(), 2);
  EXPECT_EQ(map->reserved_bytes, 120 * kMiB);
  EXPECT_EQ(map->largest_free_bytes, 30 * kMiB);
  EXPECT_EQ(map->segments[0].blocks.at(0).offset, 10 * kMiB);
}

TEST_F(Cards, ThePeaksMapSurvivesALaterGap) {
  const int released = Segment(0, 100);
  trace_.Free(Tensor(7, 0, 60));
  trace_.NextFile();
  trace_.Free(released);
  Segment(200, 40);
  trace_.NextFile();
  trace_.CutBack(1);
  const auto map = Process().FindDevice(0)->cuda->at_peak;
  ASSERT_TRUE(map);
  EXPECT_EQ(map->reserved_bytes, 100 * kMiB);
}

TEST_F(Cards, BlocksKnownOnlyAsASumGiveAVerdictButNoMap) {
  Segment(0, 900);
  Tensor(7, 0, 2);
  Tensor(7, 450, 2);
  trace_.NextFile(true);
  trace_.CutBack(0);
  trace_.Oom(trace_.Line(9, {0}), 500 * kMiB, 900 * kMiB, 100 * kMiB);
  const CardOom oom = Process().ooms.at(0).cuda.value();
  EXPECT_EQ(oom.verdict, OomDiagnosis::kFragmented);
  EXPECT_FALSE(oom.map);
}

TEST_F(Cards, TheSmallBlockInTheLargeSegmentIsBlamedAndNotTheLargestHolder) {
  Segment(0, 400);
  Tensor(5, 0, 399);
  Segment(400, 500);
  Tensor(7, 650, 2);
  trace_.Oom(trace_.Line(9, {0}), 300 * kMiB, 900 * kMiB, 100 * kMiB);
  const CardOom oom = Process().ooms.at(0).cuda.value();
  EXPECT_EQ(oom.map->pinning.at(0).site.line, 7);
  EXPECT_EQ(oom.map->pinning.at(0).pinned_free_bytes, 498 * kMiB);
  EXPECT_THAT(AdviseOn(Process().ooms.at(0)), HasSubstr("train.py:7"));
}

TEST_F(Cards, FragmentsOnANearlyFullCardAlsoPointToTheLargestHolder) {
  Segment(0, 880);
  Tensor(5, 0, 880);
  Segment(880, 110);
  Tensor(7, 930, 10);
  trace_.Oom(trace_.Line(9, {0}), 80 * kMiB, 990 * kMiB, 10 * kMiB);
  const CardOom oom = Process().ooms.at(0).cuda.value();
  EXPECT_EQ(oom.verdict, OomDiagnosis::kFragmented);
  EXPECT_THAT(AdviseOn(Process().ooms.at(0)),
              HasSubstr("tensors take 89% of what this process could get. Start with train.py:5"));
}

TEST_F(Cards, ACardFilledByOtherProcessesPointsToThem) {
  Segment(0, 100);
  Tensor(5, 0, 100);
  DriverSays(990);
  trace_.Oom(trace_.Line(9, {0}), 50 * kMiB, 100 * kMiB, 10 * kMiB);
  const CardOom oom = Process().ooms.at(0).cuda.value();
  EXPECT_EQ(oom.verdict, OomDiagnosis::kFull);
  EXPECT_THAT(AdviseOn(Process().ooms.at(0)), HasSubstr("890 MiB is held outside"));
}

TEST_F(Cards, ADriverFigureIsNotSplitByLaterSegments) {
  Segment(0, 100);
  DriverSays(150);
  Tensor(5, 0, 80);
  Segment(100, 200);
  Tensor(5, 100, 200);
  const CardBreakdown parts = Process().FindDevice(0)->cuda->breakdown.value();
  EXPECT_EQ(parts.tensors, 80 * kMiB);
  EXPECT_EQ(parts.cached, 20 * kMiB);
  EXPECT_EQ(parts.unexplained, 50 * kMiB);
}

}  // namespace
}  // namespace memtrace
