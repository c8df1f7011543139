// The judgements behind growth findings, on numbers alone.
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <random>
#include <vector>

#include "reporting/analyses/piling.h"
#include "reporting/analyses/run_analyses.h"
#include "reporting/analyses/trend.h"
#include "reporting/facts/memory_samples.h"
#include "reporting/facts/sites/grouping.h"
#include "reporting/model/step_clock.h"

namespace memtrace {
namespace {

constexpr std::int64_t kStep = 1000;

StepClock EvenClock(int steps) { return StepClock({{kStep, 0}, {kStep * (steps + 1), static_cast<double>(steps)}}); }

// A stack that makes a block of 100 bytes in each step, and keeps those that `keeps` names.
Survivors::Pile Keeping(int steps, const std::function<bool(int)>& keeps) {
  Survivors::Pile pile;
  pile.long_lives[0] = {kStep, kStep + 1};
  for (int step = 0; step < steps; ++step) {
    const EventNumber born = kStep * (step + 1) + 1;
    if (keeps(step)) pile.lives.push_back({.born = born, .youngest = born, .bytes = 100});
  }
  return pile;
}

Trend TrendOf(const std::function<double(int)>& bytes_at) {
  std::vector<Reading> readings;
  for (int step = 0; step < 60; ++step) readings.push_back({static_cast<double>(step), bytes_at(step)});
  return FitTrend(readings, 60);
}

TEST(StepClock, IsExactAtKnotsAndInterpolatesBetweenThem) {
  const StepClock clock({{100, 0}, {110, 1}, {210, 11}});
  EXPECT_EQ(clock.StepAt(99), -1);
  EXPECT_EQ(clock.StepAt(109), 0);
  EXPECT_EQ(clock.StepAt(110), 1);
  EXPECT_EQ(clock.StepAt(165), 6);
  EXPECT_EQ(clock.StepAt(210), 11);
  EXPECT_EQ(clock.StartOf(6), 160);
}

TEST(Piling, HasTheRateOfEveryPeriodAndOffset) {
  for (int period = 1; period <= 8; ++period) {
    for (int offset = 0; offset < period; ++offset) {
      const auto piling = JudgePiling(Keeping(40, [&](int step) { return step % period == offset; }), EvenClock(40));
      ASSERT_TRUE(piling) << period << " " << offset;
      EXPECT_DOUBLE_EQ(piling->bytes_per_step, 100.0 / period);
    }
  }
}

TEST(Piling, FindsALeakOnRandomSteps) {
  for (unsigned seed = 0; seed < 50; ++seed) {
    std::mt19937 random(seed);
    const Survivors::Pile pile = Keeping(200, [&](int) { return random() % 4 == 0; });
    const auto piling = JudgePiling(pile, EvenClock(200));
    ASSERT_TRUE(piling) << seed;
    const double mean = 100.0 * static_cast<double>(pile.lives.size()) / 200;
    EXPECT_NEAR(piling->bytes_per_step, mean, 0.05 * mean) << seed;
  }
}

TEST(Piling, IsQuietOnWarmUpOnAFullBufferAndOnACacheThatLevelsOff) {
  EXPECT_FALSE(JudgePiling(Keeping(40, [](int step) { return step < 5 || step == 39; }), EvenClock(40)));
  EXPECT_FALSE(JudgePiling(Keeping(40, [](int step) { return step < 35; }), EvenClock(40)));
  EXPECT_FALSE(JudgePiling(Keeping(40, [](int step) { return (step & (step - 1)) == 0; }), EvenClock(40)));
}

TEST(Piling, SpreadsAGroupOverItsAges) {
  Survivors::Pile pile;
  pile.lives.push_back({.born = kStep, .youngest = kStep * 100'000, .bytes = 6'400'000, .count = 100'000});
  const auto piling = JudgePiling(pile, EvenClock(100'000));
  ASSERT_TRUE(piling);
  EXPECT_NEAR(piling->bytes_per_step, 64, 1);
}

TEST(Trend, FindsASlopeUnderNoise) {
  std::mt19937 random(1);
  const Trend trend = TrendOf([&](int step) { return 1000.0 * step + static_cast<double>(random() % 4000); });
  EXPECT_TRUE(trend.steady);
  EXPECT_NEAR(trend.bytes_per_step, 1000, 50);
}

TEST(Trend, IsNotSteadyForWarmUpAJumpAPlateauOrASawTooth) {
  EXPECT_FALSE(TrendOf([](int step) { return step < 5 ? step : 5; }).steady);
  EXPECT_FALSE(TrendOf([](int step) { return step < 30 ? 0 : 1e9; }).steady);
  EXPECT_FALSE(TrendOf([](int step) { return step < 35 ? step : 35; }).steady);
  EXPECT_FALSE(TrendOf([](int step) { return step % 16; }).steady);
}

TEST(Trend, IsUnknownWithTooFewReadings) { EXPECT_FALSE(FitTrend({{0, 0}, {10, 1e9}, {20, 2e9}}, 20).known); }

TEST(Trend, ThreeReadingsThatHardlyScatterTellGrowthFromWarmUp) {
  EXPECT_TRUE(FitTrend({{2, 2e6}, {13, 13e6}, {30, 30e6}}, 30, Scatter::kSlight).steady);
  EXPECT_FALSE(FitTrend({{2, 2e6}, {13, 29e6}, {30, 30e6}}, 30, Scatter::kSlight).steady);
}

TEST(Trend, OneJumpIsNotSteadyWhereverItFallsAmongFewReadings) {
  for (unsigned seed = 0; seed < 500; ++seed) {
    std::mt19937 random(seed);
    std::vector<Reading> readings(4 + (random() % 6));
    const std::size_t jump = random() % readings.size();
    double step = 0;
    for (std::size_t i = 0; i < readings.size(); ++i) {
      step += static_cast<double>(1 + (random() % 12));
      readings[i] = {step, (i > jump ? 64e6 : 0) + (1e3 * step)};
    }
    const Trend trend = FitTrend(readings, step, Scatter::kSlight);
    EXPECT_FALSE(trend.steady && trend.growth > 1e6) << seed;
  }
}

TEST(Trend, IsUnknownIfTheReadingsStopEarly) {
  std::vector<Reading> readings(30);
  for (int step = 0; step < 30; ++step) readings[step] = {1.0 * step, 1e6 * step};
  EXPECT_TRUE(FitTrend(readings, 31).steady);
  EXPECT_FALSE(FitTrend(readings, 60).known);
}

TEST(Trend, IsJudgedFromTheFirstAndLastStepsOfACappedTrace) {
  const auto fit = [](const std::function<double(int)>& bytes_at) {
    std::vector<Reading> readings;
    for (int step = 0; step < 10'000; step += 10) {
      if (step < 500 || step >= 9500) readings.push_back({1.0 * step, bytes_at(step)});
    }
    return FitTrend(readings, 10'000);
  };
  const Trend leak = fit([](int step) { return 1000.0 * step; });
  EXPECT_TRUE(leak.steady);
  EXPECT_NEAR(leak.bytes_per_step, 1000, 1);
  EXPECT_FALSE(fit([](int step) { return 1000.0 * std::min(step, 5000); }).steady);
  // The last tooth of a saw must not be drawn out over the whole run.
  EXPECT_LT(fit([](int step) { return 1000.0 * (step % 1000); }).growth, 1000.0 * 1000);
}

// The findings of a forked process whose private pages were counted at these steps.
std::vector<Finding> FindingsOfPrivatePages(const std::vector<Reading>& readings, bool pages_are_new = false,
                                            std::int64_t steps = 12) {
  Report report;
  ProcessReport& process = report.processes.emplace_back();
  process.info.forked = true;
  process.steps.count = steps;
  process.steps.rows.emplace_back();
  process.steps.end = process.end_time = process.steps.count * kStep;
  for (const Reading& reading : readings) {
    process.memory.points.push_back({.time = static_cast<Nanos>(reading.step * kStep),
                                     .anon = pages_are_new ? static_cast<std::int64_t>(reading.bytes) : 0,
                                     .private_bytes = static_cast<std::int64_t>(reading.bytes)});
  }
  FindGrowthOutsideTensors(report);
  return process.findings;
}

TEST(CopiedPages, WarmUpAndOneJumpAreNoGrowth) {
  EXPECT_TRUE(FindingsOfPrivatePages({{0.5, 6e6}, {4, 10e6}, {10, 18e6}}).empty());
  const std::vector<Finding> steady = FindingsOfPrivatePages({{0.5, 6e6}, {4, 10e6}, {7, 13e6}, {11, 17e6}});
  ASSERT_EQ(steady.size(), 1);
  EXPECT_EQ(steady[0].cause, Cause::kCopiedPages);
  EXPECT_EQ(steady[0].bytes_per_step, 1'000'000);
}

TEST(CopiedPages, ALateReadingCountsOnlyIfTheEarlyOnesShowGrowthToo) {
  const auto findings = [](double scale) {
    std::vector<Reading> readings = {{1, 5e6}, {5, 6e6}, {10, 7e6}, {16, 8e6}, {22, 9e6}, {28, 10e6}, {99, 21e6}};
    for (Reading& reading : readings) reading.bytes *= scale;
    return FindingsOfPrivatePages(readings, /*pages_are_new=*/false, /*steps=*/100).size();
  };
  EXPECT_EQ(findings(1), 0);
  EXPECT_EQ(findings(4), 1);
}

TEST(CopiedPages, AJumpInTheMiddleOfAWarmUpThatFadesIsNoGrowth) {
  const auto findings = [](double last) {
    return FindingsOfPrivatePages({{1, 10.4e6}, {2, 12.2e6}, {12, 20.9e6}, {23, last}}, /*pages_are_new=*/false,
                                  /*steps=*/36)
        .size();
  };
  EXPECT_EQ(findings(23.1e6), 0);
  EXPECT_EQ(findings(30e6), 1);
}

TEST(CopiedPages, NewPagesAreNotCopiesEvenIfTheReadingsEndEarly) {
  const std::vector<Reading> readings = {{1, 10e6}, {2.5, 25e6}, {5, 50e6}, {8, 80e6}};
  EXPECT_EQ(FindingsOfPrivatePages(readings).size(), 1);
  EXPECT_TRUE(FindingsOfPrivatePages(readings, /*pages_are_new=*/true).empty());
}

TEST(SplitMemory, CutsMallocsUntouchedPagesToWhatIsResident) {
  const MemorySplit split = SplitMemory({.tensors = 40, .anon = 100, .file = 7, .malloc_used = 90, .malloc_free = 500});
  EXPECT_EQ(split.rss, 107);
  EXPECT_EQ(split.other_heap, 50);
  EXPECT_EQ(split.kept_by_malloc, 10);
  EXPECT_EQ(split.rest, 0);
}

TEST(SplitMemory, DoesNotTrustGlibcUnderAnotherAllocator) {
  const MemorySplit split = SplitMemory({.tensors = 40, .anon = 100, .malloc_used = 1, .malloc_free = 1});
  EXPECT_FALSE(split.heap_known);
  EXPECT_EQ(split.rest, 60);
}

TEST(OperatorOfFunction, DropsTheOverload) {
  EXPECT_EQ(OperatorOfFunction("at::_ops::addmm::call(at::Tensor const&)"), "aten::addmm");
  EXPECT_EQ(OperatorOfFunction("at::_ops::add__Tensor::redispatch(c10::DispatchKeySet)"), "aten::add_");
  EXPECT_EQ(OperatorOfFunction("at::_ops::empty_memory_format::call()"), "aten::empty");
  EXPECT_EQ(OperatorOfFunction("at::native::addmm()"), "");
}

}  // namespace
}  // namespace memtrace
