#include "shim/core/record.h"

#include "shim/base/own_stack.h"
#include "shim/core/context.h"
#include "shim/core/description.h"
#include "shim/core/growth.h"
#include "shim/core/lifecycle.h"
#include "shim/core/oom_messages.h"
#include "shim/core/record_looks.h"
#include "shim/core/record_steps.h"
#include "shim/core/tracer.h"
#include "shim/process/messages.h"

namespace memtrace::shim {
namespace {

using format::Row;

bool IsDevice(int device) { return device >= format::kCpuDevice && device < format::kMaxCudaDevices; }

bool Fits(const Section& section, std::uint64_t size) {
  const std::optional<std::uint64_t>& limit = CurrentSettings().limit;
  return !limit || section.recorder().ledger().TotalsOf(format::kCpuDevice, Gauge::kTensors).live + size <= *limit;
}

// Gives the context a flag if the new block shows that its line has started over. That is how a report counts the turns
// of a loop in which only one line allocates. Modules, optimizers and backward have rows of their own for that.
[[gnu::always_inline]] inline Id WithTurnFlag(Recorder& recorder, Id id) {
  Catalog& catalog = recorder.catalog();
  const Context& context = catalog.ContextOf(id);
  const bool is_new_operator = std::exchange(operator_has_returned, false);
  if (!is_new_operator && context.stack == this_thread.blocks.stack()) return id;
  this_thread.before_operator = recorder.last_time();
  if (this_thread.blocks.MoveTo(context.stack, this_thread.instructions) != LineTurn::Move::kStartsOver ||
      context.surroundings.module || context.surroundings.optimizer || this_thread.node.type != nullptr ||
      catalog.IsFull()) [[likely]] {
    return id;
  }
  Context flagged = context;
  flagged.flags |= format::kContextStartsOver;
  return catalog.InternContext(flagged);
}

// Records the block if `admit(section)` agrees, and returns false if it does not. The lock is held from that decision
// to the record, so no other thread can come between them.
template <typename Admit>
[[gnu::always_inline]] inline bool Record(const BlockInfo& info, std::uint8_t flags, std::uint64_t identity,
                                          Admit admit) {
  const Section section;
  if (!section || info.address == 0 || info.size == 0 || this_thread.unrecorded) return true;
  section.recorder().ledger().Prefetch(info.address);
  NoteShutdown(section);
  const NativeNeed native = info.kind == Kind::kForeign ? NativeNeed::kAlways : NativeNeed::kBlock;
  Id context = CurrentContextInline(section, {info.device, info.kind, flags, native, info.size});
  section.recorder().catalog().Prefetch(context);
  if (context != 0 && format::IsStorage(info.kind)) context = WithTurnFlag(section.recorder(), context);
  const Description description = info.kind == Kind::kOwned    ? DescribeNewBlock(section, context, info.device)
                                  : info.kind == Kind::kPinned ? DescribePinnedBlock()
                                                               : Description{};
  if (!admit(section)) return false;
  StartTrace(section, context);
  section.recorder().Alloc(section.thread(), context, info, identity, description);
  NoteAllocation(section, context, info);
  if (section.recorder().last_time() >= tracer->progress.next_sample) [[unlikely]] {
    SampleMemory(section, Sampling::kWhatIsDue);
  }
  return true;
}

void Record(const BlockInfo& info, std::uint8_t flags, std::uint64_t identity) {
  Record(info, flags, identity, [](const Section&) { return true; });
}

BlockInfo InfoOf(const Section& section, const Block& block) {
  const std::uint8_t flags = block.context != 0 ? section.recorder().catalog().ContextOf(block.context).flags : 0;
  return {block.address, block.size, block.device, block.kind, block.context, flags};
}

// `make()` gives the note, which is too large for the program's stack.
template <typename Make>
void AddNote(Make make) {
  if (const Section section; section) OnOwnStack([&] { section.recorder().AddNote(make()); });
}

}  // namespace

void RecordAlloc(Kind kind, int device, const void* address, std::uint64_t size, std::uint8_t flags) {
  if (!IsDevice(device) || size > format::kLargestInteger) {
    RecordProblem(format::Severity::kUnseen, "A block with an impossible size or device number was left out.");
    return;
  }
  Record({reinterpret_cast<std::uintptr_t>(address), size, device, kind}, flags, 0);
}

void RecordSegment(const BlockInfo& segment, const format::Placement& placement) {
  const Section section;
  if (!section) return;
  NoteShutdown(section);
  const Id context = section.recorder().catalog().InternPlaced(
      CurrentContext(section, {segment.device, Kind::kSegment, segment.flags, NativeNeed::kBlock, segment.size}),
      placement);
  StartTrace(section, context);
  section.recorder().Alloc(section.thread(), context, segment);
}

void RecordShared(Kind kind, const void* address, std::uint64_t size, std::uint64_t identity) {
  Record({reinterpret_cast<std::uintptr_t>(address), size, format::kCpuDevice, kind}, 0, identity);
}

void RecordMappingOwner(const void* owner, Gauge gauge, const void* address) {
  if (const Section section; section)
    tracer->mappings.Insert(reinterpret_cast<std::uintptr_t>(owner), {address, gauge});
}

void RecordMappingClosed(const void* owner) {
  const auto key = reinterpret_cast<std::uintptr_t>(owner);
  OpenMapping mapping{};
  if (const Section section; section) {
    if (const OpenMapping* found = tracer->mappings.Find(key)) mapping = *found;
    tracer->mappings.Erase(key);
  }
  if (mapping.address != nullptr) RecordFree(mapping.gauge, mapping.address);
}

bool RecordHeapSample(const void* address, std::uint64_t size) {
  const Section section;
  if (!section) return false;
  // A C++ stack takes the loader's lock, and malloc's caller may hold any lock. So one is taken only without Python.
  const NativeNeed native = tracer->python.readable() ? NativeNeed::kNone : NativeNeed::kBlock;
  const Id context = CurrentContext(section, {.kind = Kind::kHeapSample, .native = native});
  section.recorder().Alloc(
      section.thread(), context,
      {.address = reinterpret_cast<std::uintptr_t>(address), .size = size, .kind = Kind::kHeapSample});
  return true;
}

void WaitForFrameReaders() {
  if (tracer->python.IsShuttingDown()) const Section readers_hold_the_lock;
}

void RecordBorrow(int device, const void* address, std::uint64_t size) {
  const auto key = reinterpret_cast<std::uintptr_t>(address);
  Record({key, size, device, Kind::kBorrowed}, 0, 0, [&](const Section& section) {
    const std::uint64_t* borrowers = tracer->borrowers.Find(key);
    if (tracer->borrowers.Insert(key, borrowers != nullptr ? *borrowers + 1 : 1) == nullptr) return false;
    const Block* known = section.recorder().FindStorage(key);
    return known == nullptr || (known->kind == Kind::kBorrowed && known->size < size);
  });
}

void RecordReturn(const void* address) {
  const auto key = reinterpret_cast<std::uintptr_t>(address);
  const Section section;
  if (!section) return;
  NoteShutdown(section);
  std::uint64_t* borrowers = tracer->borrowers.Find(key);
  if (borrowers == nullptr || --*borrowers != 0) return;
  tracer->borrowers.Erase(key);
  Block* block = section.recorder().ledger().Find(Gauge::kBorrowed, key);
  if (block == nullptr || block->kind != Kind::kBorrowed) return;
  NoteFree(section, *block);
  section.recorder().Free(section.thread(), *block);
}

[[gnu::hot]] bool RecordCpuAlloc(const void* address, std::uint64_t size) {
  return Record({reinterpret_cast<std::uintptr_t>(address), size, format::kCpuDevice, Kind::kOwned}, 0, 0,
                [size](const Section& section) { return Fits(section, size); });
}

bool FitsCpuLimit(std::uint64_t size) {
  if (!CurrentSettings().limit || size == 0) return true;
  const Section section;
  return !section || Fits(section, size);
}

[[gnu::hot]] std::uint64_t RecordFree(Gauge gauge, const void* address) {
  const Section section;
  if (!section) return 0;
  section.recorder().ledger().Prefetch(reinterpret_cast<std::uintptr_t>(address));
  if (gauge != Gauge::kHeap) NoteShutdown(section);
  Block* block = section.recorder().ledger().Find(gauge, reinterpret_cast<std::uintptr_t>(address));
  if (block == nullptr) return 0;
  const std::uint64_t size = block->size;
  NoteFree(section, *block);
  section.recorder().Free(section.thread(), *block);
  return size;
}

Description DescribeRequest(int device) {
  const Section section;
  if (!section || !IsDevice(device)) return {};
  return DescribeNewBlock(section, CurrentContext(section, {.device = device}), device);
}

void RecordOom(const Oom& reported) {
  const Section section;
  if (!section || !IsDevice(reported.device)) return;
  Oom oom = reported;
  oom.requested = std::min(oom.requested, format::kLargestInteger);
  Recorder& recorder = section.recorder();
  const Id context = recorder.catalog().InternPlaced(
      CurrentContext(section, {.device = oom.device, .native = NativeNeed::kAlways}), oom.placement);
  StartTrace(section, context);
  recorder.StopPacking();
  SampleMemory(section, Sampling::kWhatIsDue);
  recorder.OutOfMemory(section.thread(), context, oom);
  const bool look_follows = NoteOom(section);
  OnOwnStack([&] { BeginOomMessage(section, context, oom, look_follows); });
  // Only now, or another thread's look could come before there is a message to finish.
  if (look_follows) AskForLook(Look::kOom);
}

void RecordDevice(int device, std::string_view uuid, std::string_view name, std::int64_t capacity) {
  if (IsDevice(device))
    AddNote([&] { return Recorder::Note{Row::kDevice, device, capacity, Text<128>::Of(uuid), Text<768>::Of(name)}; });
}

void RecordCardContext(int device, std::string_view uuid, bool made_earlier) {
  const Section section;
  const Id context = section && IsDevice(device) ? CurrentContext(section, {}) : 0;
  if (context == 0) return;
  section.recorder().AddNote({.type = Row::kCardContext,
                              .number = device,
                              .name = Text<128>::Of(uuid),
                              .context = context,
                              .made_earlier = made_earlier});
}

void RecordFact(std::string_view name, std::int64_t value) {
  AddNote([&] { return Recorder::Note{.type = Row::kFact, .number = value, .name = Text<128>::Of(name)}; });
}

void RecordFact(std::string_view name, std::string_view value) {
  AddNote(
      [&] { return Recorder::Note{.type = Row::kFact, .name = Text<128>::Of(name), .text = Text<768>::Of(value)}; });
}

void RecordProblem(format::Severity severity, std::string_view sentence) {
  if (const Section section; section) section.recorder().AddProblem(severity, sentence);
}

void RecordDeviceMemory(int device, std::uint64_t used, std::uint64_t capacity, const format::Unmapped& unmapped) {
  const Section section;
  if (!section || !IsDevice(device)) return;
  section.recorder().DeviceMemory(section.thread(), device, used, capacity, unmapped);
}

std::optional<BlockInfo> FindBlock(Gauge gauge, const void* address) {
  const Section section;
  if (!section) return std::nullopt;
  const Block* block = section.recorder().ledger().Find(gauge, reinterpret_cast<std::uintptr_t>(address));
  return block != nullptr ? std::optional(InfoOf(section, *block)) : std::nullopt;
}

PageVector<BlockInfo> LiveBlocks(int device) {
  PageVector<BlockInfo> blocks;
  if (const Section section; section) {
    section.recorder().ledger().ForEachBlock([&](const Block& block) {
      if (block.device == device) blocks.Push(InfoOf(section, block));
    });
  }
  return blocks;
}

format::Placement PlacementOf(std::uint32_t context) {
  const Section section;
  return section ? section.recorder().catalog().PlacementOf(context) : format::Placement{};
}

std::uint32_t CurrentPythonStack() {
  const Section section;
  const Id context = section ? CurrentContext(section, {}) : 0;
  return context != 0 ? section.recorder().catalog().ContextOf(context).stack : 0;
}

std::string_view DescribeSite(std::uint32_t context, PageVector<char>& buffer) {
  Id stack = 0;
  if (const Section section; section && context != 0) stack = section.recorder().catalog().ContextOf(context).stack;
  return DescribeStack(stack, buffer);
}

std::string_view DescribeStack(std::uint32_t stack, PageVector<char>& buffer) {
  buffer.Clear();
  if (const Section section; section) {
    OnOwnStack([&] { buffer.Append(SiteName(section.recorder().catalog(), stack, tracer->identity).view()); });
  }
  return {buffer.begin(), buffer.size()};
}

}  // namespace memtrace::shim
