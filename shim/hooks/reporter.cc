#include "shim/hooks/reporter.h"

#include <utility>

#include "shim/base/symbols.h"
#include "shim/core/cuda_listener.h"
#include "shim/core/record.h"

namespace memtrace::shim {

constinit thread_local Reporter reporter;

namespace {

// Out of line, so that a report for the CPU need not keep these arguments.
[[gnu::noinline, gnu::hot]] void ReportOnDevice(void* pointer, std::int64_t size, std::size_t total_allocated,
                                                std::size_t total_reserved, torch::Device device) {
  const std::optional<int> ordinal = torch::OrdinalOf(device);
  if (!ordinal) {
    RecordProblem(format::Severity::kUnseen, "Memory on devices other than the CPU and CUDA cards is not traced.");
  } else if (size < 0) {
    RecordFree(Gauge::kTensors, pointer);
  } else {
    RecordAlloc(Kind::kOwned, *ordinal, pointer, static_cast<std::uint64_t>(size));
    cuda_listener::OnCachedAlloc(*ordinal, total_allocated, total_reserved);
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
[[gnu::hot]] void Reporter::reportMemoryUsage(void* pointer, std::int64_t size, std::size_t total_allocated,
                                              std::size_t total_reserved, torch::Device device) {
  if (device.type != torch::DeviceType::kCpu) [[unlikely]] {
    ReportOnDevice(pointer, size, total_allocated, total_reserved, device);
  } else if (size < 0) {
    RecordFree(Gauge::kTensors, pointer);
  } else if (mapping != nullptr) {
    mapping->address = pointer;
    RecordShared(mapping->kind, pointer, static_cast<std::uint64_t>(size), mapping->identity);
  } else {
    refused = !RecordCpuAlloc(pointer, static_cast<std::uint64_t>(size));
  }
}

// NOLINTNEXTLINE(readability-identifier-naming)
void Reporter::reportOutOfMemory(std::int64_t size, std::size_t /*total_allocated*/, std::size_t total_reserved,
                                 torch::Device device) {
  const std::optional<int> ordinal = torch::OrdinalOf(device);
  if (!ordinal || size < 0) return;
  const auto requested = static_cast<std::uint64_t>(size);
  if (device.type == torch::DeviceType::kCuda) {
    cuda_listener::OnOom(*ordinal, requested, total_reserved);
  } else {
    RecordOom({.requested = requested,
               .cause = std::exchange(refused, false) ? format::OomCause::kLimit : format::OomCause::kAllocator,
               .tensor = DescribeRequest(format::kCpuDevice)});
  }
}

#define REPORT_USAGE "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
#define REPORT_OOM "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE"

namespace {

MEMTRACE_SYMBOL Symbol<void(void*, std::int64_t, std::size_t, std::size_t, torch::Device)> real_usage(REPORT_USAGE);
MEMTRACE_SYMBOL Symbol<void(std::int64_t, std::size_t, std::size_t, torch::Device)> real_oom(REPORT_OOM);

}  // namespace

MEMTRACE_EXPORT void ReportUsage(void*, std::int64_t, std::size_t, std::size_t, torch::Device) asm(REPORT_USAGE);
MEMTRACE_EXPORT void ReportOom(std::int64_t, std::size_t, std::size_t, torch::Device) asm(REPORT_OOM);

// c10 reports ordinary CPU blocks only while a profiler is on. The allocator's hooks always see them, so those reports
// are only passed on.
void ReportUsage(void* pointer, std::int64_t size, std::size_t total_allocated, std::size_t total_reserved,
                 torch::Device device) {
  if (device.type != torch::DeviceType::kCpu || (reporter.mapping != nullptr && size > 0)) {
    reporter.reportMemoryUsage(pointer, size, total_allocated, total_reserved, device);
  } else if (size > 0 && !reporter.allocating && !FindBlock(Gauge::kTensors, pointer)) {
    RecordProblem(
        format::Severity::kUnseen,
        "PyTorch reported CPU storage that no hook of memtrace saw, probably shared memory or a mapped file.");
  }
  real_usage(pointer, size, total_allocated, total_reserved, device);
}

void ReportOom(std::int64_t size, std::size_t total_allocated, std::size_t total_reserved, torch::Device device) {
  if (device.type != torch::DeviceType::kCpu) reporter.reportOutOfMemory(size, total_allocated, total_reserved, device);
  real_oom(size, total_allocated, total_reserved, device);
}

}  // namespace memtrace::shim
