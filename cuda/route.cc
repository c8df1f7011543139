#include "cuda/route.h"

#include <link.h>
#include <pthread.h>
#include <unwind.h>

#include <array>
#include <span>

#include "shim/base/symbols.h"
#include "shim/base/text.h"

namespace memtrace::cuda {
namespace {

// c10::cuda::device_count(), which every release of libc10_cuda defines.
constexpr const char* kAllocatorMark = "_ZN3c104cuda12device_countEv";

std::atomic<bool> forked_child;
std::atomic<std::uintptr_t> allocator_begin;
std::atomic<std::uintptr_t> allocator_end;

struct CachedRoute {
  const Hooked* hooked;
  const void* return_address;
  std::uint64_t generation;
  void* real;
};
[[gnu::tls_model("initial-exec")]] thread_local std::array<CachedRoute, 4> cached_routes;
[[gnu::tls_model("initial-exec")]] thread_local unsigned next_cached_route;

template <typename Visit>
void ForEachBinary(Visit visit) {
  dl_iterate_phdr(
      [](dl_phdr_info* binary, std::size_t, void* data) { return (*static_cast<Visit*>(data))(*binary) ? 0 : 1; },
      &visit);
}

// Changes whenever a library is loaded or unloaded.
std::uint64_t Generation() {
  std::uint64_t generation = 0;
  ForEachBinary([&](const dl_phdr_info& binary) {
    generation = binary.dlpi_adds + binary.dlpi_subs;
    return false;
  });
  return generation;
}

const Elf64_Phdr* SegmentWith(const dl_phdr_info& binary, const void* address) {
  for (const Elf64_Phdr& header : std::span(binary.dlpi_phdr, binary.dlpi_phnum)) {
    const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(address) - binary.dlpi_addr - header.p_vaddr;
    if (header.p_type == PT_LOAD && offset < header.p_memsz) return &header;
  }
  return nullptr;
}

// 13 for ".../libcudart.so.13.0.96". 0 for another library, and for a name with no version.
std::int64_t MajorVersion(std::string_view path, std::string_view library) {
  std::string_view name = shim::AfterLast(path, '/');
  const std::size_t suffix = name.find(".so.");
  if (!name.starts_with(library) || suffix == std::string_view::npos) return 0;
  name.remove_prefix(suffix + 4);
  return shim::LeadingInteger(name).value_or(0);
}

std::int64_t NeededVersion(const dl_phdr_info& binary, std::string_view library) {
  for (const Elf64_Phdr& header : std::span(binary.dlpi_phdr, binary.dlpi_phnum)) {
    if (header.p_type != PT_DYNAMIC) continue;
    const auto* first = reinterpret_cast<const Elf64_Dyn*>(binary.dlpi_addr + header.p_vaddr);
    std::uintptr_t names = 0;
    for (const Elf64_Dyn* entry = first; entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag == DT_STRTAB) names = entry->d_un.d_ptr;
    }
    if (names < binary.dlpi_addr) names += binary.dlpi_addr;
    for (const Elf64_Dyn* entry = first; entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag != DT_NEEDED) continue;
      const std::int64_t version = MajorVersion(reinterpret_cast<const char*>(names + entry->d_un.d_val), library);
      if (version != 0) return version;
    }
  }
  return 0;
}

void FindAllocator() {
  if (allocator_end != 0) return;
  ForEachBinary([](const dl_phdr_info& binary) {
    const void* mark = shim::FindSymbolIn(binary, kAllocatorMark);
    const Elf64_Phdr* code = mark == nullptr ? nullptr : SegmentWith(binary, mark);
    if (code == nullptr) return true;
    allocator_begin = binary.dlpi_addr + code->p_vaddr;
    allocator_end = allocator_begin + code->p_memsz;
    return false;
  });
}

// The first definition after ours that is not in another major version of the library than the caller needs.
void* FindReal(std::string_view library, const char* name, const void* return_address) {
  std::int64_t needed = 0;
  ForEachBinary([&](const dl_phdr_info& binary) {
    if (SegmentWith(binary, return_address) == nullptr) return true;
    needed = NeededVersion(binary, library);
    return false;
  });
  void* real = nullptr;
  bool after_us = false;
  ForEachBinary([&](const dl_phdr_info& binary) {
    const std::int64_t version = MajorVersion(binary.dlpi_name, library);
    if (after_us && (version == 0 || needed == 0 || version == needed)) real = shim::FindSymbolIn(binary, name);
    after_us = after_us || SegmentWith(binary, &forked_child) != nullptr;
    return real == nullptr;
  });
  return real != nullptr ? real : shim::FindNextSymbol(name);
}

}  // namespace

Route Hooked::RouteFrom(const void* return_address) {
  // Walking the loaded binaries can hang after a fork.
  if (InForkedChild() && latest_ != nullptr) return {latest_, Caller::kUntraced};
  const std::uint64_t generation = Generation();
  for (const CachedRoute& route : cached_routes) {
    if (route.hooked == this && route.return_address == return_address && route.generation == generation) {
      return {route.real, CallerAt(return_address)};
    }
  }
  FindAllocator();
  void* real = FindReal(library_, name_, return_address);
  cached_routes[next_cached_route++ % cached_routes.size()] = {this, return_address, generation, real};
  latest_ = real;
  return {real, CallerAt(return_address)};
}

Caller CallerAt(const void* return_address) {
  const std::uintptr_t end = allocator_end;
  if (end == 0 || InForkedChild()) return Caller::kUntraced;
  const auto address = reinterpret_cast<std::uintptr_t>(return_address);
  return address >= allocator_begin && address < end ? Caller::kAllocator : Caller::kLibrary;
}

bool CalledByAllocator() {
  struct Walk {
    int frames_left = 16;
    bool found = false;
  } walk;
  _Unwind_Backtrace(
      [](_Unwind_Context* frame, void* data) {
        Walk& walk = *static_cast<Walk*>(data);
        walk.found = CallerAt(reinterpret_cast<const void*>(_Unwind_GetIP(frame))) == Caller::kAllocator;
        return walk.found || --walk.frames_left == 0 ? _URC_END_OF_STACK : _URC_NO_REASON;
      },
      &walk);
  return walk.found;
}

void StopTracingInForks() {
  static std::atomic<bool> registered;
  if (!registered.load(std::memory_order_relaxed) && !registered.exchange(true)) {
    pthread_atfork(nullptr, nullptr, [] { forked_child = true; });
  }
}

bool InForkedChild() { return forked_child.load(std::memory_order_relaxed); }

}  // namespace memtrace::cuda
