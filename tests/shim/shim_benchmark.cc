// The parts of the path that every allocation takes. Each case is one allocation and its free, or one stack.
#include <benchmark/benchmark.h>

#include <cstdlib>
#include <memory>
#include <vector>

#include "shim/core/lifecycle.h"
#include "shim/core/record.h"
#include "tests/shim/trace_files.h"

namespace memtrace::shim {
namespace {

std::uintptr_t AddressOf(std::uint64_t number) { return 0x7f0000000000 + (number * 64); }

// Without Python every block takes a C++ stack, so MEMTRACE_NATIVE=never leaves the lock, the ledger and the writer.
void Hook(benchmark::State& state) {
  const auto* address = reinterpret_cast<const void*>(AddressOf(state.thread_index()));
  for ([[maybe_unused]] auto iteration : state) {
    benchmark::DoNotOptimize(RecordCpuAlloc(address, 64));
    RecordFree(Gauge::kTensors, address);
  }
}
BENCHMARK(Hook)->Threads(1)->Threads(2)->UseRealTime();

void LedgerWithLiveBlocks(benchmark::State& state) {
  const auto ledger = std::make_unique<Ledger>();
  Block block{};
  block.size = 64;
  block.device = format::kCpuDevice;
  const auto live = static_cast<std::uint64_t>(state.range(0));
  std::uint64_t next = 0;
  const auto add = [&] {
    block.address = AddressOf(next++);
    ledger->Add(block);
  };
  while (next < live) add();
  for ([[maybe_unused]] auto iteration : state) {
    ledger->Remove(*ledger->Find(Gauge::kTensors, AddressOf(next - live)));
    add();
  }
}
BENCHMARK(LedgerWithLiveBlocks)->Arg(1000)->Arg(1'000'000);

void Writer(benchmark::State& state, WriteMode mode) {
  constexpr std::uint64_t kFileSize = 16 << 20;
  const test::TemporaryFolder folder;
  const Path path = Path::Of(folder.path().native(), "/trace.json");
  const auto output = std::make_unique<Output>();
  std::uint64_t count = 0;
  for ([[maybe_unused]] auto iteration : state) {
    if (!output->is_open() || output->size() > kFileSize) {
      output->Close();
      output->Open(path, R"({"rows":[[39])", mode);
    }
    ++count;
    output->Write<format::Row::kAlloc>(count % 5000, count % 900, 4096, count % 300);
    output->Write<format::Row::kFree>(count % 700, count % 900);
  }
  output->Close();
}
BENCHMARK_CAPTURE(Writer, mapped, WriteMode::kMapped);
BENCHMARK_CAPTURE(Writer, buffered, WriteMode::kBuffered);

// Twenty frames laid out as in CPython 3.13, which the walk reads two words of.
void PythonStackWalk(benchmark::State& state) {
  const PythonLayout& layout = *std::ranges::find(kPythonLayouts, 13, &PythonLayout::minor);
  std::vector<std::array<std::uintptr_t, 16>> frames(20);
  for (std::size_t i = 0; i < frames.size(); ++i) {
    frames[i][layout.instruction / 8] = AddressOf(i);
    frames[i][layout.previous / 8] = i == 0 ? 0 : reinterpret_cast<std::uintptr_t>(&frames[i - 1]);
  }
  for ([[maybe_unused]] auto iteration : state) {
    const void* top = &frames.back();
    benchmark::DoNotOptimize(top);
    benchmark::DoNotOptimize(WithFrames(Digest(), layout, top));
  }
}
BENCHMARK(PythonStackWalk);

[[gnu::noinline]] void TakeNativeStack(UnwindCache* cache, std::uintptr_t& top) {
  NativeStack stack;
  if (cache != nullptr && cache->Walk(CallerRegisters(), top, stack)) return;
  top = Unwind(stack);
  if (cache != nullptr) cache->Learn(stack);
}

// NOLINTNEXTLINE(misc-no-recursion)
[[gnu::noinline]] void NativeStackWalk(benchmark::State& state, bool remember_steps, int depth = 40) {
  if (depth > 0) {
    NativeStackWalk(state, remember_steps, depth - 1);
    benchmark::ClobberMemory();
    return;
  }
  if (!LoadUnwinder()) return state.SkipWithError("libunwind.so.8 could not be loaded");
  UnwindCache cache;
  std::uintptr_t top = 0;
  for ([[maybe_unused]] auto iteration : state) TakeNativeStack(remember_steps ? &cache : nullptr, top);
}
BENCHMARK_CAPTURE(NativeStackWalk, remembered_steps, true);
BENCHMARK_CAPTURE(NativeStackWalk, first_time, false);

}  // namespace
}  // namespace memtrace::shim

int main(int argc, char** argv) {
  const memtrace::test::TemporaryFolder folder;
  setenv("MEMTRACE_OUT", folder.path().c_str(), 1);
  setenv("MEMTRACE_NATIVE", "never", 1);
  setenv("MEMTRACE_QUIET", "1", 1);
  memtrace::shim::AttachTorch(reinterpret_cast<const void*>(&memtrace::shim::AttachTorch));
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
  memtrace::shim::FinishTrace(0, memtrace::format::ExitWay::kExit);
}
