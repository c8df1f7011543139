// Shared memory and mapped files, which all come from at::MapAllocator.
#include <array>
#include <cstddef>
#include <string_view>

#include "shim/base/digest.h"
#include "shim/base/scoped.h"
#include "shim/base/symbols.h"
#include "shim/base/text.h"
#include "shim/core/record.h"
#include "shim/hooks/cpu_request.h"

namespace memtrace::shim {
namespace {

// PyTorch gives each piece of shared memory a unique name. A process that is sent only a descriptor finds it in /proc,
// also after it was unlinked.
std::uint64_t IdentityOf(std::string_view name, int descriptor, int flags) {
  const KeepErrno keep;
  std::array<char, 512> buffer{};
  if ((flags & torch::kMapFromDescriptor) != 0) {
    name = ReadLink(Text<64>::Of("/proc/self/fd/", descriptor).c_str(), buffer);
    if (name.ends_with(" (deleted)")) name = BeforeLast(name, ' ');
  }
  return name.empty() ? 0 : (Digest().Add(AfterLast(name, '/')).low & format::kLargestInteger) | 1;
}

template <typename Construct>
void Map(void* allocator, std::string_view name, int descriptor, int flags, std::size_t size, Construct construct) {
  if (reporter.mapping != nullptr) return construct();
  Mapping mapping{.kind = Kind::kMapped, .identity = 0};
  if ((flags & torch::kMapSharedMemory) != 0) {
    mapping.kind = (flags & torch::kMapNoCreate) != 0 ? Kind::kSharedReceived : Kind::kSharedCreated;
    mapping.identity = IdentityOf(name, descriptor, flags);
  }
  if (mapping.kind == Kind::kSharedCreated) CheckLimit(size);
  const Scoped scope(reporter.mapping, &mapping);
  construct();
  if (mapping.address != nullptr) RecordMappingOwner(allocator, format::GaugeOf(mapping.kind), mapping.address);
}

}  // namespace

// How each version passes the file's name.
struct StdView {
  std::size_t size;
  const char* data;
};
struct C10View {
  const char* data;
  std::size_t size;
};
using StdString = const char* const*;  // in both of libstdc++'s ABIs it starts with its characters' address

inline std::string_view TextOf(StdView name) { return {name.data, name.size}; }
inline std::string_view TextOf(C10View name) { return {name.data, name.size}; }
inline std::string_view TextOf(StdString name) { return *name; }

// MapAllocator(WithFd, name, descriptor, flags, size). The other constructors call this one.
#define CONSTRUCTOR_HOOK(Hook, Name, mangled)                                                   \
  MEMTRACE_SYMBOL Symbol<void(void*, int, Name, int, int, std::size_t)> real_##Hook(mangled);   \
  MEMTRACE_EXPORT void Hook(void*, int, Name, int, int, std::size_t) asm(mangled);              \
  void Hook(void* allocator, int tag, Name name, int descriptor, int flags, std::size_t size) { \
    Map(allocator, TextOf(name), descriptor, flags, size,                                       \
        [&] { real_##Hook(allocator, tag, name, descriptor, flags, size); });                   \
  }
#define CONSTRUCTOR_HOOKS(Hook, Name, type)                                               \
  CONSTRUCTOR_HOOK(Hook##Complete, Name, "_ZN2at12MapAllocatorC1ENS_6WithFdE" type "iim") \
  CONSTRUCTOR_HOOK(Hook##Base, Name, "_ZN2at12MapAllocatorC2ENS_6WithFdE" type "iim")

CONSTRUCTOR_HOOKS(MapWithStdView, StdView, "St17basic_string_viewIcSt11char_traitsIcEE")
CONSTRUCTOR_HOOKS(MapWithC10View, C10View, "N3c1017basic_string_viewIcEE")
CONSTRUCTOR_HOOKS(MapWithString, StdString, "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE")
CONSTRUCTOR_HOOKS(MapWithOldString, StdString, "Ss")

// c10 reports the free only after the unmapping. By then another thread may have the address, so it is recorded here.
#define CLOSE_HOOK(Hook, mangled)                           \
  MEMTRACE_SYMBOL Symbol<void(void*)> real_##Hook(mangled); \
  MEMTRACE_EXPORT void Hook(void*) asm(mangled);            \
  void Hook(void* allocator) {                              \
    RecordMappingClosed(allocator);                         \
    real_##Hook(allocator);                                 \
  }

CLOSE_HOOK(CloseMapping, "_ZN2at12MapAllocator5closeEv")
CLOSE_HOOK(CloseRefcountedMapping, "_ZN2at22RefcountedMapAllocator5closeEv")

}  // namespace memtrace::shim
