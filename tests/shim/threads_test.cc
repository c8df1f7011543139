// The way in from the hooks, with its one lock, under threads that record at once.
#include <gtest/gtest.h>

#include <cstdlib>
#include <numeric>
#include <thread>
#include <vector>

#include "shim/core/record.h"
#include "tests/shim/trace_files.h"

namespace memtrace::shim {
namespace {

constexpr std::uintptr_t kThreads = 6;
constexpr std::uintptr_t kRounds = 4000;
constexpr std::uintptr_t kKept = 16;

// A thread's blocks all have its own size, and it keeps the last kKept of them.
void Churn(std::uintptr_t thread) {
  const auto address = [thread](std::uintptr_t round) {
    return reinterpret_cast<void*>((thread << 32) + (round * 64));
  };
  for (std::uintptr_t round = 0; round < kRounds; ++round) {
    errno = EDOM;
    ASSERT_TRUE(RecordCpuAlloc(address(round), thread));
    ASSERT_TRUE(round < kKept || RecordFree(Gauge::kTensors, address(round - kKept)) == thread);
    if (round % 500 == 0) RecordFact("round", static_cast<std::int64_t>(round));
    ASSERT_EQ(errno, EDOM);
  }
}

TEST(Threads, EveryEventIsWrittenOnceUnderItsOwnThread) {
  const test::TemporaryFolder folder;
  setenv("MEMTRACE_OUT", folder.path().c_str(), 1);
  setenv("MEMTRACE_MAX_SIZE", "2MiB", 1);
  setenv("MEMTRACE_QUIET", "1", 1);
  AttachTorch(&kThreads);
  std::vector<std::thread> threads;
  for (std::uintptr_t thread = 1; thread <= kThreads; ++thread) threads.emplace_back(Churn, thread);
  for (std::thread& thread : threads) thread.join();
  FinishTrace(0, format::ExitWay::kExit);

  const std::vector<test::TraceFile> files = test::ReadTraceFiles(folder.path());
  ASSERT_GT(files.size(), 1U);
  std::map<std::int64_t, std::vector<std::int64_t>> changes;
  for (const test::TraceFile& file : files) {
    for (const test::TraceEvent& event : file.events) changes[event.thread].push_back(event.bytes);
  }
  ASSERT_EQ(changes.size(), kThreads);
  for (const auto& [thread, bytes] : changes) {
    EXPECT_EQ(bytes.size(), (2 * kRounds) - kKept);
    EXPECT_EQ(std::ranges::count(bytes, bytes[0]), kRounds);
    EXPECT_EQ(std::accumulate(bytes.begin(), bytes.end(), std::int64_t{0}), bytes[0] * std::int64_t{kKept});
  }
  const test::GaugeTotals totals = files.back().exit_totals.at({format::kCpuDevice, 0});
  EXPECT_EQ(totals.allocations, kThreads * kRounds);
  EXPECT_EQ(totals.live, kKept * kThreads * (kThreads + 1) / 2);
}

}  // namespace
}  // namespace memtrace::shim
