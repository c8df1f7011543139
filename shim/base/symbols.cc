#include "shim/base/symbols.h"

#include <elf.h>
#include <link.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <span>

#include "shim/base/modules.h"
#include "shim/base/notice.h"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,modernize-avoid-c-arrays): the linker's names
extern "C" [[gnu::weak, gnu::visibility("hidden")]] memtrace::shim::SymbolEntry __start_memtrace_symbols[];
extern "C" [[gnu::weak, gnu::visibility("hidden")]] memtrace::shim::SymbolEntry __stop_memtrace_symbols[];
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,modernize-avoid-c-arrays)

namespace memtrace::shim {
namespace {

// One binary's dynamic symbols.
class SymbolTable {
 public:
  SymbolTable(std::uintptr_t base, const Elf64_Dyn* entry) : base_(base) {
    for (; entry->d_tag != DT_NULL; ++entry) {
      // The loader has made these absolute, except in a read-only table such as the vDSO's.
      const std::uintptr_t value = entry->d_un.d_ptr;
      const auto* address = reinterpret_cast<const void*>(value < base ? base + value : value);
      if (entry->d_tag == DT_SYMTAB) symbols_ = static_cast<const Elf64_Sym*>(address);
      if (entry->d_tag == DT_STRTAB) names_ = static_cast<const char*>(address);
      if (entry->d_tag == DT_VERSYM) versions_ = static_cast<const Elf64_Half*>(address);
      if (entry->d_tag == DT_GNU_HASH) gnu_hash_ = static_cast<const std::uint32_t*>(address);
      if (entry->d_tag == DT_HASH) hash_ = static_cast<const std::uint32_t*>(address);
    }
  }

  Definition Find(const char* name) const {
    if (symbols_ == nullptr || names_ == nullptr) return {};
    if (gnu_hash_ != nullptr) return FindByGnuHash(name);
    return hash_ != nullptr ? FindByElfHash(name) : Definition{};
  }

  // Every definition is in one of the hash table's chains.
  template <typename Visit>
  void ForEach(std::string_view prefix, Visit visit) const {
    if (symbols_ == nullptr || names_ == nullptr || gnu_hash_ == nullptr) return;
    const std::uint32_t first_symbol = gnu_hash_[1];
    const std::span buckets(gnu_hash_ + 4 + (std::size_t{gnu_hash_[2]} * 2), gnu_hash_[0]);
    const std::uint32_t* chain = buckets.data() + buckets.size();
    for (const std::uint32_t first : buckets) {
      for (std::uint32_t index = first; index != 0 && index >= first_symbol; ++index) {
        const char* name = names_ + symbols_[index].st_name;
        if (symbols_[index].st_shndx != SHN_UNDEF && std::strncmp(name, prefix.data(), prefix.size()) == 0) {
          visit(name, At(index));
        }
        if ((chain[index - first_symbol] & 1) != 0) break;
      }
    }
  }

 private:
  Definition FindByGnuHash(const char* name) const {
    std::uint32_t hash = 5381;
    for (const char* c = name; *c != 0; ++c) hash = (hash * 33) + static_cast<unsigned char>(*c);
    const std::uint32_t bucket_count = gnu_hash_[0];
    const std::uint32_t first_symbol = gnu_hash_[1];
    if (bucket_count == 0) return {};
    const std::uint32_t* buckets = gnu_hash_ + 4 + (std::size_t{gnu_hash_[2]} * 2);
    const std::uint32_t* chain = buckets + bucket_count;
    for (std::uint32_t index = buckets[hash % bucket_count]; index != 0 && index >= first_symbol; ++index) {
      const std::uint32_t link = chain[index - first_symbol];
      if ((link | 1) == (hash | 1) && Defines(index, name)) return At(index);
      if ((link & 1) != 0) break;
    }
    return {};
  }

  Definition FindByElfHash(const char* name) const {
    std::uint32_t hash = 0;
    for (const char* c = name; *c != 0; ++c) {
      hash = (hash << 4) + static_cast<unsigned char>(*c);
      hash = (hash ^ ((hash >> 24) & 0xf0)) & 0x0fffffff;
    }
    if (hash_[0] == 0) return {};
    const std::uint32_t* chain = hash_ + 2 + hash_[0];
    for (std::uint32_t index = hash_[2 + (hash % hash_[0])]; index != 0; index = chain[index]) {
      if (Defines(index, name)) return At(index);
    }
    return {};
  }

  bool Defines(std::uint32_t index, const char* name) const {
    constexpr Elf64_Half kOldVersion = 0x8000;
    const Elf64_Sym& symbol = symbols_[index];
    return symbol.st_shndx != SHN_UNDEF && (versions_ == nullptr || (versions_[index] & kOldVersion) == 0) &&
           std::strcmp(names_ + symbol.st_name, name) == 0;
  }

  Definition At(std::uint32_t index) const {
    const Elf64_Sym& symbol = symbols_[index];
    const std::uintptr_t address = base_ + symbol.st_value;
    if (ELF64_ST_TYPE(symbol.st_info) == STT_GNU_IFUNC) return {reinterpret_cast<void* (*)()>(address)(), 0};
    return {reinterpret_cast<void*>(address), symbol.st_size};
  }

  std::uintptr_t base_;
  const Elf64_Sym* symbols_ = nullptr;
  const char* names_ = nullptr;
  const Elf64_Half* versions_ = nullptr;
  const std::uint32_t* gnu_hash_ = nullptr;
  const std::uint32_t* hash_ = nullptr;
};

// Every version of this library defines it.
constexpr const char* kOwnMark = "memtrace_trace_prefix";

struct Search {
  const char* name;
  bool started;
  bool skips_memtrace;
  Definition found;
};

int SearchBinary(dl_phdr_info* binary, std::size_t /*size*/, void* argument) {
  Search& search = *static_cast<Search*>(argument);
  for (const Elf64_Phdr& header : std::span(binary->dlpi_phdr, binary->dlpi_phnum)) {
    if (header.p_type != PT_DYNAMIC) continue;
    const auto* dynamic = reinterpret_cast<const Elf64_Dyn*>(binary->dlpi_addr + header.p_vaddr);
    if (search.started) {
      const SymbolTable table(binary->dlpi_addr, dynamic);
      search.found = table.Find(search.name);
      if (search.found.address != nullptr && search.skips_memtrace && table.Find(kOwnMark).address != nullptr) {
        search.found = {};
      }
    }
    search.started = search.started || dynamic == _DYNAMIC;
  }
  return search.found.address != nullptr ? 1 : 0;
}

Definition Find(const char* name, bool from_first) {
  Search search{.name = name, .started = from_first, .skips_memtrace = !from_first, .found = {}};
  dl_iterate_phdr(SearchBinary, &search);
  return search.found;
}

}  // namespace

Definition FindSymbol(const char* name) { return Find(name, true); }

void* FindNextSymbol(const char* name) { return Find(name, false).address; }

void* FindSymbolIn(const dl_phdr_info& binary, const char* name) {
  Search search{.name = name, .started = true, .skips_memtrace = true, .found = {}};
  dl_phdr_info copy = binary;
  SearchBinary(&copy, sizeof copy, &search);
  return search.found.address;
}

void ForEachSymbol(const void* address, std::string_view prefix, void* argument,
                   void (*visit)(void* argument, const char* name, Definition definition)) {
  struct Wanted {
    std::uintptr_t base;
    const Elf64_Dyn* dynamic;
  } wanted{ModuleOf(address).base, nullptr};
  dl_iterate_phdr(
      [](dl_phdr_info* binary, std::size_t /*size*/, void* data) {
        Wanted& search = *static_cast<Wanted*>(data);
        for (const Elf64_Phdr& header : std::span(binary->dlpi_phdr, binary->dlpi_phnum)) {
          if (binary->dlpi_addr != search.base || header.p_type != PT_DYNAMIC) continue;
          search.dynamic = reinterpret_cast<const Elf64_Dyn*>(binary->dlpi_addr + header.p_vaddr);
        }
        return search.dynamic != nullptr ? 1 : 0;
      },
      &wanted);
  if (wanted.dynamic == nullptr) return;
  SymbolTable(wanted.base, wanted.dynamic).ForEach(prefix, [&](const char* name, Definition definition) {
    visit(argument, name, definition);
  });
}

bool IsSecondCopy() {
  const void* first = FindSymbol(kOwnMark).address;
  return first != nullptr && !ModuleOf(first).Holds(kOwnMark);
}

void ResolveSymbols() {
  for (SymbolEntry* entry = __start_memtrace_symbols; entry != __stop_memtrace_symbols; ++entry) {
    if (entry->address.load(std::memory_order_relaxed) == nullptr) entry->address = FindNextSymbol(entry->name);
  }
}

void* RequireSymbol(SymbolEntry& entry) {
  void* address = FindNextSymbol(entry.name);
  if (address == nullptr) {
    Notice("the program called ", entry.name, ", which no loaded library defines");
    std::abort();
  }
  entry.address = address;
  return address;
}

}  // namespace memtrace::shim
