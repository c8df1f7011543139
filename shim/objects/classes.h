// Which classes are the user's own, and where they are written.
#pragma once

#include <cstdint>

#include "shim/base/flat_map.h"
#include "shim/objects/readers.h"

namespace memtrace::shim {

// Remembers its answers, so it must not outlive the look.
class OwnClasses {
 public:
  struct Place {
    Object file = nullptr;  // a str; null if the class is not the user's
    std::uint32_t line = 0;
  };

  bool Has(Object type) { return FirstMethodOf(type).file != nullptr; }
  // The line is that of the `class` statement, or if that cannot be found, of the first method.
  Place PlaceOf(Object type);

 private:
  Place FirstMethodOf(Object type);

  FlatMap<std::uint64_t, Place> first_methods_;
  FlatMap<std::uint64_t, Place> statements_;
};

}  // namespace memtrace::shim
