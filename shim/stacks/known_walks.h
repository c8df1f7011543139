// Recognises a C++ stack that has been walked before, without walking it again.
//
// A walk depends only on the registers that it starts with and on the words of the stack that it reads. If all of those
// are as they were, it would find the same stack. Comparing them is quicker, since no load has to wait for another.
#pragma once

#include <cstdint>

#include "shim/base/digest.h"
#include "shim/base/flat_map.h"
#include "shim/base/pages.h"
#include "shim/stacks/unwinder.h"

namespace memtrace::shim {

// Not thread-safe.
class KnownWalks {
 public:
  // The digest of the stack that starts at `from`, or null. Nothing at or above `top` is read. `hint` is anything that
  // tends to come with the same stack, such as the Python stack. It only shortens the search.
  const Digest* Recall(const Digest& hint, Registers from, std::uintptr_t top);

  // `stack` is what UnwindCache::Walk has just found from `from`.
  void Remember(const Digest& hint, Registers from, const NativeStack& stack);

 private:
  struct Walk {
    Digest digest;
    std::uintptr_t bp;   // 0 if the walk did not use it
    std::uintptr_t end;  // of the last word
    std::uint32_t first_word;
    std::uint32_t word_count;
    std::uint32_t earlier;  // one more than the index of the walk that had this key before, or 0
    std::uint32_t rank;     // how many had
  };

  FlatMap<Digest, std::uint32_t> latest_;  // one more than an index into `walks_`
  PageVector<Walk> walks_;
  PageVector<std::uint64_t> words_;  // each has its value above 16 bits that say how far up the stack it lies
};

}  // namespace memtrace::shim
