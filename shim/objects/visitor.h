#pragma once

#include <type_traits>

namespace memtrace::shim {

// Refers to a lambda for the length of a call. std::function would use malloc.
template <typename Signature>
class Visitor;

template <typename Result, typename... Arguments>
class Visitor<Result(Arguments...)> {
 public:
  template <typename Function>
  // NOLINTNEXTLINE(google-explicit-constructor)
  requires std::is_invocable_r_v<Result, const Function&, Arguments...> Visitor(const Function& function)
      : function_(&function), call_([](const void* callee, Arguments... arguments) -> Result {
          return (*static_cast<const Function*>(callee))(arguments...);
        }) {}

  Result operator()(Arguments... arguments) const { return call_(function_, arguments...); }

 private:
  const void* function_;
  Result (*call_)(const void*, Arguments...);
};

}  // namespace memtrace::shim
