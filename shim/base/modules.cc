#include "shim/base/modules.h"

#include <elf.h>
#include <link.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>

#include "shim/base/symbols.h"
#include "shim/base/system.h"

namespace memtrace::shim {
namespace {

std::string_view BuildIdIn(const char* notes, std::size_t size, std::size_t alignment) {
  const auto aligned = [alignment](std::size_t offset) { return (offset + alignment - 1) / alignment * alignment; };
  for (std::size_t offset = 0; offset + sizeof(Elf64_Nhdr) <= size;) {
    const auto note = Load<Elf64_Nhdr>(notes, offset);
    const std::size_t name = offset + sizeof note;
    const std::size_t data = aligned(name + note.n_namesz);
    offset = aligned(data + note.n_descsz);
    if (data + note.n_descsz <= size && note.n_type == NT_GNU_BUILD_ID &&
        std::string_view(notes + name, note.n_namesz) == std::string_view("GNU\0", 4)) {
      return {notes + data, note.n_descsz};
    }
  }
  return {};
}

std::string_view BuildIdOf(const dl_phdr_info& binary) {
  const std::span headers(binary.dlpi_phdr, binary.dlpi_phnum);
  for (const Elf64_Phdr& notes : headers) {
    // Tools that rewrite binaries can leave a note outside every loaded segment.
    const auto holds_notes = [&notes](const Elf64_Phdr& segment) {
      return segment.p_type == PT_LOAD && (segment.p_flags & PF_R) != 0 && notes.p_vaddr >= segment.p_vaddr &&
             notes.p_vaddr + notes.p_filesz <= segment.p_vaddr + segment.p_filesz;
    };
    if (notes.p_type != PT_NOTE || std::ranges::none_of(headers, holds_notes)) continue;
    const std::string_view id = BuildIdIn(reinterpret_cast<const char*>(binary.dlpi_addr + notes.p_vaddr),
                                          notes.p_filesz, notes.p_align == 8 ? 8 : 4);
    if (!id.empty()) return id;
  }
  return {};
}

struct Query {
  std::span<const std::uintptr_t> addresses;
  std::span<LoadedModule> modules;
};

int VisitBinary(dl_phdr_info* binary, std::size_t /*size*/, void* argument) {
  const Query& query = *static_cast<Query*>(argument);
  LoadedModule module{.base = binary->dlpi_addr, .start = ~std::uintptr_t{0}};
  for (const Elf64_Phdr& header : std::span(binary->dlpi_phdr, binary->dlpi_phnum)) {
    if (header.p_type != PT_LOAD) continue;
    module.start = std::min(module.start, module.base + header.p_vaddr);
    module.end = std::max(module.end, module.base + header.p_vaddr + header.p_memsz);
  }
  for (std::size_t i = 0; i < query.addresses.size(); ++i) {
    if (query.addresses[i] < module.start || query.addresses[i] >= module.end) continue;
    if (!module.known) {
      module.known = true;
      module.path = binary->dlpi_name != nullptr ? binary->dlpi_name : "";
      module.build_id = BuildIdOf(*binary);
    }
    query.modules[i] = module;
  }
  return 0;
}

}  // namespace

void FindModules(std::span<const std::uintptr_t> addresses, std::span<LoadedModule> modules) {
  Query query{addresses, modules};
  dl_iterate_phdr(VisitBinary, &query);
}

LoadedModule ModuleOf(const void* address) {
  const auto number = reinterpret_cast<std::uintptr_t>(address);
  LoadedModule module;
  FindModules({&number, 1}, {&module, 1});
  return module;
}

// Its place in the loader's state differs between versions. It is the one recursive mutex there that this thread holds
// during a walk of the list, and not afterwards.
const int* FindLoaderLock() {
  static constexpr auto kHeldHere = [](const Definition& state) {
    PageVector<const pthread_mutex_t*> held;
    const auto thread = static_cast<int>(syscall(SYS_gettid));
    for (std::size_t at = 0; at + sizeof(pthread_mutex_t) <= state.size; at += alignof(pthread_mutex_t)) {
      const auto* mutex = reinterpret_cast<const pthread_mutex_t*>(static_cast<const char*>(state.address) + at);
      const auto data = Load<__pthread_mutex_s>(mutex);
      if (data.__lock != 0 && data.__owner == thread && data.__kind == PTHREAD_MUTEX_RECURSIVE) held.Push(mutex);
    }
    return held;
  };
  struct Walk {
    Definition state;
    PageVector<const pthread_mutex_t*> held;
  } walk{FindSymbol("_rtld_global"), {}};
  dl_iterate_phdr(
      [](dl_phdr_info* /*binary*/, std::size_t /*size*/, void* argument) {
        Walk& during = *static_cast<Walk*>(argument);
        during.held = kHeldHere(during.state);
        return 1;
      },
      &walk);
  const PageVector<const pthread_mutex_t*> after = kHeldHere(walk.state);
  if (walk.held.size() != after.size() + 1) return nullptr;
  return reinterpret_cast<const int*>(*std::ranges::mismatch(walk.held, after).in1);
}

}  // namespace memtrace::shim
