// How much of its caller's stack the recording interface uses, on its rarest paths as well.
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <vector>

#include "shim/base/own_stack.h"
#include "shim/core/record.h"
#include "shim/core/record_graph.h"
#include "tests/shim/trace_files.h"

namespace memtrace::shim {
namespace {

// Runs `work` on a painted stack, and returns how deep the paint was disturbed.
std::size_t StackUseOf(void (*work)()) {
  constexpr char kPaint = 0x5a;
  std::vector<char> stack(256 << 10, kPaint);
  ucontext_t caller;
  ucontext_t callee;
  getcontext(&callee);
  callee.uc_stack = {.ss_sp = stack.data(), .ss_flags = 0, .ss_size = stack.size()};
  callee.uc_link = &caller;
  makecontext(&callee, work, 0);
  swapcontext(&caller, &callee);
  return stack.end() - std::ranges::find_if(stack, [](char c) { return c != kPaint; });
}

const void* Address(std::uintptr_t number) { return reinterpret_cast<const void*>(number * 64); }

void FillSeveralFiles() {
  for (std::uintptr_t i = 1; i < 30'000; ++i) {
    RecordAlloc(Kind::kOwned, format::kCpuDevice, Address(i), 64);
    if (i % 4 != 0) RecordFree(Gauge::kTensors, Address(i));
  }
}

TEST(StackUse, TheMeasureSeesALargeFrame) {
  EXPECT_GT(StackUseOf([] {
              std::array<volatile char, kMostStackUse> frame;
              frame[0] = 0;
            }),
            kMostStackUse);
}

TEST(StackUse, StaysUnderItsStatedBound) {
  static const test::TemporaryFolder folder;
  setenv("MEMTRACE_OUT", folder.path().c_str(), 1);
  setenv("MEMTRACE_MAX_SIZE", "1MiB", 1);
  setenv("MEMTRACE_NATIVE", "always", 1);
  const std::pair<const char*, void (*)()> paths[] = {
      {"attaching", [] { AttachTorch(Address(1)); }},
      {"a heap sample", [] { RecordHeapSample(Address(1), 1 << 16); }},
      {"the first tensor", [] { RecordAlloc(Kind::kOwned, format::kCpuDevice, Address(1), 1 << 20); }},
      {"new files", FillSeveralFiles},
      {"an OOM", [] { RecordOom({.requested = 1 << 30, .tensor = DescribeRequest(format::kCpuDevice)}); }},
      {"notes",
       [] {
         RecordDevice(0, "GPU-0", "a card", 1 << 30);
         RecordFact("name", "value");
         RecordProblem(format::Severity::kUnseen, "A sentence.");
       }},
      {"marks",
       [] {
         RecordStepMark();
         RecordRegionEnd(RecordRegionBegin("region"), {});
         FlushAndNameTrace({});
       }},
      {"backward",
       [] {
         RecordNode(1);
         const BackwardCall call(Address(1));
       }},
      {"a fork",
       [] {
         if (fork() == 0) _exit(0);
         wait(nullptr);
       }},
      {"a failure and the recovery",
       [] {
         OnOwnStack([] { std::filesystem::rename(folder.path(), folder.path().native() + ".away"); });
         FillSeveralFiles();
         OnOwnStack([] { std::filesystem::rename(folder.path().native() + ".away", folder.path()); });
         FlushAndNameTrace({});
       }},
      {"the exit", [] { FinishTrace(0, format::ExitWay::kExit); }},
  };
  // Part of the bound is for the frames of the hook that calls the interface.
  constexpr std::size_t kForTheHook = 512;
  for (const auto& [name, path] : paths) {
    const std::size_t used = StackUseOf(path);
    RecordProperty(name, static_cast<int>(used));
    EXPECT_LE(used, kMostStackUse - kForTheHook) << name;
  }
}

}  // namespace
}  // namespace memtrace::shim
