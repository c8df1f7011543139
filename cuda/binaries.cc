#include "cuda/binaries.h"

#include <link.h>

#include <cstring>
#include <span>

#include "shim/base/symbols.h"
#include "shim/base/text.h"

namespace memtrace::cuda {
namespace {

// Stops when `visit` returns false.
template <typename Visit>
void ForEachBinary(Visit visit) {
  dl_iterate_phdr(
      [](dl_phdr_info* binary, std::size_t, void* data) { return (*static_cast<Visit*>(data))(*binary) ? 0 : 1; },
      &visit);
}

const Elf64_Phdr* SegmentWith(const dl_phdr_info& binary, const void* address) {
  for (const Elf64_Phdr& header : std::span(binary.dlpi_phdr, binary.dlpi_phnum)) {
    const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(address) - binary.dlpi_addr - header.p_vaddr;
    if (header.p_type == PT_LOAD && offset < header.p_memsz) return &header;
  }
  return nullptr;
}

bool IsNamed(std::string_view path, std::string_view prefix) { return shim::AfterLast(path, '/').starts_with(prefix); }

// 13 for ".../libcudart.so.13.0.96". 0 for another library, and for a name with no version.
std::int64_t MajorVersion(std::string_view path, std::string_view prefix) {
  std::string_view name = shim::AfterLast(path, '/');
  const std::size_t suffix = name.find(".so.");
  if (!name.starts_with(prefix) || suffix == std::string_view::npos) return 0;
  name.remove_prefix(suffix + 4);
  return shim::LeadingInteger(name).value_or(0);
}

// What one binary takes from others.
class Imports {
 public:
  explicit Imports(const dl_phdr_info& binary) : base_(binary.dlpi_addr) {
    for (const Elf64_Phdr& header : std::span(binary.dlpi_phdr, binary.dlpi_phnum)) {
      if (header.p_type != PT_DYNAMIC) continue;
      const auto* first = reinterpret_cast<const Elf64_Dyn*>(base_ + header.p_vaddr);
      std::size_t count = 0;
      while (first[count].d_tag != DT_NULL) ++count;
      entries_ = {first, count};
    }
  }

  [[nodiscard]] std::int64_t NeededVersion(std::string_view prefix) const {
    const char* names = Table<char>(DT_STRTAB);
    for (const Elf64_Dyn& entry : entries_) {
      const std::int64_t version = entry.d_tag == DT_NEEDED ? MajorVersion(names + entry.d_un.d_val, prefix) : 0;
      if (version != 0) return version;
    }
    return 0;
  }

  // Where calls to `name` go. Null if there are none, and an address in this binary until a lazy binding is made.
  [[nodiscard]] const void* TargetOf(const char* name) const {
    if (const void* target = TargetIn(Relocations(DT_JMPREL, DT_PLTRELSZ), name)) return target;
    return TargetIn(Relocations(DT_RELA, DT_RELASZ), name);
  }

 private:
  [[nodiscard]] std::uint64_t Value(Elf64_Sxword tag) const {
    for (const Elf64_Dyn& entry : entries_) {
      if (entry.d_tag == tag) return entry.d_un.d_val;
    }
    return 0;
  }

  // The loader has made these addresses absolute, unless the dynamic section is read-only.
  template <typename T>
  [[nodiscard]] const T* Table(Elf64_Sxword tag) const {
    const std::uintptr_t address = Value(tag);
    return reinterpret_cast<const T*>(address < base_ ? base_ + address : address);
  }

  [[nodiscard]] std::span<const Elf64_Rela> Relocations(Elf64_Sxword table, Elf64_Sxword size) const {
    return {Table<Elf64_Rela>(table), Value(size) / sizeof(Elf64_Rela)};
  }

  [[nodiscard]] const void* TargetIn(std::span<const Elf64_Rela> relocations, const char* name) const {
    const auto* symbols = Table<Elf64_Sym>(DT_SYMTAB);
    const char* names = Table<char>(DT_STRTAB);
    for (const Elf64_Rela& relocation : relocations) {
      const auto type = ELF64_R_TYPE(relocation.r_info);
      if (type != R_X86_64_JUMP_SLOT && type != R_X86_64_GLOB_DAT) continue;
      if (std::strcmp(names + symbols[ELF64_R_SYM(relocation.r_info)].st_name, name) != 0) continue;
      return *reinterpret_cast<const void* const*>(base_ + relocation.r_offset);
    }
    return nullptr;
  }

  std::uintptr_t base_;
  std::span<const Elf64_Dyn> entries_;
};

// What is known of the copy of a library that one caller uses.
struct Binding {
  const void* witness = nullptr;
  std::int64_t version = 0;
};

Binding BindingOf(const Library& library, const void* caller) {
  Binding binding;
  ForEachBinary([&](const dl_phdr_info& binary) {
    if (SegmentWith(binary, caller) == nullptr) return true;
    const Imports imports(binary);
    const void* target = imports.TargetOf(library.witness);
    const bool bound = SegmentWith(binary, target) == nullptr || target == shim::FindSymbolIn(binary, library.witness);
    binding = {bound ? target : nullptr, imports.NeededVersion(library.prefix)};
    return false;
  });
  return binding;
}

// The loader does not tell which libraries are in the global scope, but it shows where it bound the witness.
bool IsOtherCopy(const dl_phdr_info& binary, const Library& library, const Binding& binding) {
  if (binding.witness != nullptr) {
    const void* witness = shim::FindSymbolIn(binary, library.witness);
    return witness != nullptr && witness != binding.witness;
  }
  const std::int64_t version = MajorVersion(binary.dlpi_name, library.prefix);
  return version != 0 && binding.version != 0 && version != binding.version;
}

}  // namespace

std::uint64_t LoaderGeneration() {
  std::uint64_t generation = 0;
  ForEachBinary([&](const dl_phdr_info& binary) {
    generation = binary.dlpi_adds + binary.dlpi_subs;
    return false;
  });
  return generation;
}

std::optional<CodeRange> CodeAround(const char* name) {
  std::optional<CodeRange> range;
  ForEachBinary([&](const dl_phdr_info& binary) {
    const void* function = shim::FindSymbolIn(binary, name);
    if (const Elf64_Phdr* code = function == nullptr ? nullptr : SegmentWith(binary, function)) {
      range = {binary.dlpi_addr + code->p_vaddr, binary.dlpi_addr + code->p_vaddr + code->p_memsz};
    }
    return !range;
  });
  return range;
}

void* FindInLibrary(std::string_view prefix, const char* name, std::int64_t newest) {
  void* function = nullptr;
  ForEachBinary([&](const dl_phdr_info& binary) {
    if (!IsNamed(binary.dlpi_name, prefix) || MajorVersion(binary.dlpi_name, prefix) > newest) return true;
    function = shim::FindSymbolIn(binary, name);
    return false;
  });
  return function;
}

void* FindBoundFunction(const Library& library, const char* name, const void* caller) {
  const Binding binding = BindingOf(library, caller);
  void* function = nullptr;
  bool after_us = false;
  ForEachBinary([&](const dl_phdr_info& binary) {
    if (after_us && !IsOtherCopy(binary, library, binding)) function = shim::FindSymbolIn(binary, name);
    after_us = after_us || SegmentWith(binary, reinterpret_cast<const void*>(&LoaderGeneration)) != nullptr;
    return function == nullptr;
  });
  return function != nullptr ? function : shim::FindNextSymbol(name);
}

}  // namespace memtrace::cuda
