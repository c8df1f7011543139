// Decodes a stack the first time that it is seen, and recognises it cheaply after that.
#pragma once

#include <cstdint>
#include <span>

#include "shim/base/flat_map.h"
#include "shim/base/modules.h"
#include "shim/stacks/python.h"
#include "shim/stacks/sources.h"
#include "shim/trace/catalog.h"

namespace memtrace::shim {

// Turns the calling thread's frames into the catalog's stacks, and remembers the result by the digest of their
// addresses for as long as those addresses keep their meaning. Not thread-safe.
class StackBuilder {
 public:
  // `folder` completes relative paths.
  void SetFolder(std::string_view folder) { folder_ = Path::Of(folder); }

  Id Recall(const Digest& key) {
    const Id* context = contexts_.Find(key);
    return context != nullptr ? *context : 0;
  }
  void Remember(const Digest& key, Id context);

  // A code object is about to be freed, so its addresses may soon mean other code. Forgets every stack that was
  // remembered since it was first seen. Older stacks cannot contain it, and stay.
  void ForgetCode(const void* code);

  // The thread's Python frames, on top of `base`.
  Id BuildPython(const Python& python, Catalog& catalog, Id base);

  // The frames of the last BuildPython and native ones, in call order, without the interpreter's or the shim's.
  Id BuildMerged(const Python& python, Catalog& catalog, Id base, std::span<const std::uintptr_t> addresses,
                 std::span<const LoadedModule> modules);

 private:
  struct Code {
    Id file;
    Id function;
    std::uint64_t first_entry;  // the value of `entry_count_` when it was first seen
  };
  struct Entry {
    Digest key;
    std::uint64_t number;
  };

  Id InternFrame(const Python& python, Catalog& catalog, const PythonFrame& frame);
  Id InternModule(Catalog& catalog, const LoadedModule& module) const;
  Path Absolute(std::string_view path) const;

  FlatMap<Digest, Id> contexts_;
  PageVector<Entry> entries_;  // the keys of `contexts_`, oldest first
  std::uint64_t entry_count_ = 0;
  FlatMap<std::uint64_t, Code> codes_;
  Sources sources_;
  PageVector<PythonFrame> frames_;
  PageVector<Id> python_ids_;
  PageVector<Id> merged_ids_;
  Path folder_;
};

}  // namespace memtrace::shim
