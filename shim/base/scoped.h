#pragma once

#include <type_traits>
#include <utility>

namespace memtrace::shim {

// Sets a variable until the end of the scope, however that is left.
template <typename T>
class Scoped {
 public:
  Scoped(T& variable, std::type_identity_t<T> value) : variable_(variable), before_(std::exchange(variable, value)) {}
  Scoped(const Scoped&) = delete;
  Scoped& operator=(const Scoped&) = delete;
  ~Scoped() { variable_ = before_; }

 private:
  T& variable_;
  T before_;
};

}  // namespace memtrace::shim
