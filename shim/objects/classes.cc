#include "shim/objects/classes.h"

#include "shim/objects/frames.h"
#include "shim/stacks/python_code.h"

namespace memtrace::shim {
namespace {

constexpr std::size_t kLargestSource = 4 << 20;
// Each may mean reading a file.
constexpr std::size_t kMostStatements = 16;

// Before 3.13 a class does not know its line, so this takes the nearest `class` statement above one of its methods.
std::uint32_t StatementAbove(OwnClasses::Place method) {
  PageVector<char> source;
  if (!AppendFile(StringOf(interpreter.layout, method.file).c_str(), kLargestSource, source)) return method.line;
  std::string_view rest(source.begin(), source.size());
  std::uint32_t found = method.line;
  for (std::uint32_t line = 1; line < method.line && !rest.empty(); ++line) {
    if (Strip(TakeUntil(rest, '\n')).starts_with("class ")) found = line;
  }
  return found;
}

}  // namespace

OwnClasses::Place OwnClasses::FirstMethodOf(Object type) {
  const auto key = reinterpret_cast<std::uintptr_t>(type);
  if (const Place* known = first_methods_.Find(key)) return *known;
  Place place;
  ForEachItem(DictOf(type), [&place](Object /*name*/, Object value) {
    if (TypeOf(value) != interpreter.function_type) return true;
    const auto code = Load<Object>(value, FunctionCode(interpreter.layout));
    if (code == nullptr || !IsOwnFile(Load<Object>(code, interpreter.layout.filename))) return true;
    place = {Load<Object>(code, interpreter.layout.filename), Load<std::uint32_t>(code, interpreter.layout.first_line)};
    return false;
  });
  first_methods_.Insert(key, place);
  return place;
}

OwnClasses::Place OwnClasses::PlaceOf(Object type) {
  const auto key = reinterpret_cast<std::uintptr_t>(type);
  if (const Place* known = statements_.Find(key)) return *known;
  Place place = FirstMethodOf(type);
  if (place.file == nullptr || statements_.size() >= kMostStatements) return place;
  place.line = StatementAbove(place);
  statements_.Insert(key, place);
  return place;
}

}  // namespace memtrace::shim
