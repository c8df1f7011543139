#include "cuda/native_allocator.h"

#include <elf.h>

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "shim/base/modules.h"
#include "shim/base/pages.h"
#include "shim/base/symbols.h"
#include "shim/base/system.h"
#include "shim/base/text.h"

namespace memtrace::cuda::native_allocator {
namespace {

constexpr std::string_view kMethodPrefix = "_ZN3c104cuda20CUDACachingAllocator6Native22NativeCachingAllocator";
constexpr std::string_view kVtable = "_ZTVN3c104cuda20CUDACachingAllocator6Native22NativeCachingAllocatorE";
// An object points this many words into its vtable, past the offset to its top and its type.
constexpr std::size_t kVtableHeader = 2;
// libc10_cuda takes about 1 MiB, and some tens with debug information.
constexpr std::size_t kLargestFile = 128 << 20;

constinit shim::Immortal<shim::PageVector<void*>> hooked_vtable;

// Empty unless all of it is inside the file.
template <typename T>
std::span<const T> ArrayIn(std::string_view file, std::uint64_t offset, std::uint64_t bytes) {
  if (offset > file.size() || bytes > file.size() - offset || offset % alignof(T) != 0) return {};
  return {reinterpret_cast<const T*>(file.data() + offset), bytes / sizeof(T)};
}

template <typename Visit>
void ForEachSymbol(std::string_view file, Visit visit) {
  const auto header = ArrayIn<Elf64_Ehdr>(file, 0, sizeof(Elf64_Ehdr));
  if (header.empty()) return;
  const auto sections = ArrayIn<Elf64_Shdr>(file, header[0].e_shoff, header[0].e_shnum * sizeof(Elf64_Shdr));
  for (const Elf64_Shdr& table : sections) {
    if (table.sh_type != SHT_SYMTAB || table.sh_link >= sections.size()) continue;
    const auto names = ArrayIn<char>(file, sections[table.sh_link].sh_offset, sections[table.sh_link].sh_size);
    for (const Elf64_Sym& symbol : ArrayIn<Elf64_Sym>(file, table.sh_offset, table.sh_size)) {
      std::string_view rest = shim::Tail({names.data(), names.size()}, symbol.st_name);
      visit(shim::TakeUntil(rest, '\0'), symbol);
    }
  }
}

// False for a vtable that the allocator does not point to: it is of another class, or the file has been replaced.
bool CopyVtable(void* allocator, std::string_view file, std::uintptr_t base) {
  ForEachSymbol(file, [&](std::string_view name, const Elf64_Sym& symbol) {
    auto* const* vtable = reinterpret_cast<void* const*>(base + symbol.st_value);
    if (name == kVtable && *static_cast<void* const**>(allocator) == vtable + kVtableHeader) {
      hooked_vtable->Append({vtable, symbol.st_size / sizeof(void*)});
    }
  });
  return !hooked_vtable->empty();
}

}  // namespace

void* Current() {
  static std::atomic<const std::atomic<void*>*> variable;
  if (variable == nullptr) {
    variable =
        static_cast<std::atomic<void*>*>(shim::FindSymbol("_ZN3c104cuda20CUDACachingAllocator9allocatorE").address);
  }
  return variable != nullptr ? variable.load()->load() : nullptr;
}

bool Attach(std::span<Method* const> methods) {
  void* allocator = Current();
  if (allocator == nullptr) return false;
  const shim::LoadedModule library = shim::ModuleOf(*static_cast<void**>(allocator));
  shim::PageVector<char> content;
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the loader's paths end in a zero byte
  if (!library.known || !shim::AppendFile(library.path.data(), kLargestFile, content)) return false;
  const std::string_view file(content.begin(), content.size());
  if (!CopyVtable(allocator, file, library.base)) return false;

  ForEachSymbol(file, [&](std::string_view name, const Elf64_Sym& symbol) {
    if (!name.starts_with(kMethodPrefix)) return;
    void** slot = std::ranges::find(*hooked_vtable, reinterpret_cast<void*>(library.base + symbol.st_value));
    if (slot == hooked_vtable->end()) return;
    for (Method* method : methods) {
      if (!shim::Tail(name, kMethodPrefix.size()).starts_with(method->name)) continue;
      method->real = *slot;
      if (method->hook != nullptr) *slot = method->hook;
    }
  });
  std::atomic_ref(*static_cast<void***>(allocator)).store(hooked_vtable->begin() + kVtableHeader);
  return true;
}

}  // namespace memtrace::cuda::native_allocator
