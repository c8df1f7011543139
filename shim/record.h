// What hooks call to record something. Every function here may be called from any thread at any time, keeps errno
// and never throws. Each does nothing when the thread is already inside memtrace.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "format/trace_format.h"
#include "shim/base/pages.h"

namespace memtrace::shim {

using format::Gauge;
using format::Kind;

struct BlockInfo {
  std::uintptr_t address = 0;
  std::uint64_t size = 0;
  int device = format::kCpuDevice;
  Kind kind = Kind::kOwned;
  std::uint32_t context = 0;  // filled in by the queries below
  std::uint8_t flags = 0;     // the context's; filled in by LiveBlocks
};

// Records a block with the calling thread's stack. A block is known by its address and its kind's gauge, so a segment
// and its first tensor may share an address. A live block with the same two is freed first.
// `flags` are added to its context's.
void RecordAlloc(Kind kind, int device, const void* address, std::uint64_t size, std::uint8_t flags = 0);
void RecordShared(Kind kind, const void* address, std::uint64_t size, std::uint64_t identity);

// Storage over another owner's memory. Several at one address are one block, as large as the largest.
void RecordBorrow(int device, const void* address, std::uint64_t size);
void RecordReturn(const void* address);

// Records CPU storage, unless it would pass MEMTRACE_LIMIT.
[[nodiscard]] bool RecordCpuAlloc(const void* address, std::uint64_t size);
[[nodiscard]] bool FitsCpuLimit(std::uint64_t size);

// Call before the memory is released. Returns the block's size, or 0 if it is not known.
std::uint64_t RecordFree(Gauge gauge, const void* address);

struct Oom {
  int device = format::kCpuDevice;
  std::uint64_t requested = 0;
  format::OomCause cause = format::OomCause::kAllocator;
  std::int64_t reserved = -1;
  std::int64_t device_free = -1;
  std::string_view explanation{};  // whole lines, shown on stderr after the largest holders
};
void RecordOom(const Oom& oom);

// These four do not start a trace: they are kept until there is one, and repeated in each file.
void RecordDevice(int device, std::string_view uuid, std::string_view name, std::int64_t capacity);
void RecordFact(std::string_view name, std::int64_t value);
void RecordFact(std::string_view name, std::string_view value);
void RecordProblem(format::Severity severity, std::string_view sentence);  // once per distinct sentence

void RecordDeviceMemory(int device, std::uint64_t used, std::uint64_t capacity);

std::optional<BlockInfo> FindBlock(Gauge gauge, const void* address);

// A copy of a device's live blocks of every kind, in no order.
PageVector<BlockInfo> LiveBlocks(int device);

// "file:line" of the user's own frame in a block's context, safe for a terminal. The text lives in `buffer`.
std::string_view DescribeSite(std::uint32_t context, PageVector<char>& buffer);

}  // namespace memtrace::shim
