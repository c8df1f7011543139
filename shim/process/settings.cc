#include "shim/process/settings.h"

#include <algorithm>
#include <cstdlib>
#include <initializer_list>
#include <utility>

#include "format/size.h"
#include "shim/base/notice.h"

namespace memtrace::shim {
namespace {

constexpr std::uint64_t kSmallestCap = 1 << 20;
constexpr std::size_t kLongestRunName = 200;
constexpr std::size_t kLongestFolder = 3500;

template <typename Value>
using Words = std::initializer_list<std::pair<std::string_view, Value>>;

// Each of these leaves `setting` alone and returns false if it does not accept the text.
template <typename Value>
bool Choose(std::string_view text, Value& setting, Words<Value> words) {
  const auto same_letter = [](char typed, char wanted) { return format::size_internal::Lower(typed) == wanted; };
  for (const auto& [word, value] : words) {
    if (!std::ranges::equal(Strip(text), word, same_letter)) continue;
    setting = value;
    return true;
  }
  return false;
}

bool Switch(std::string_view text, bool& setting) {
  return Choose(text, setting, {{"1", true}, {"true", true}, {"on", true}, {"yes", true}}) ||
         Choose(text, setting, {{"0", false}, {"false", false}, {"off", false}, {"no", false}});
}

template <typename Value>
bool Size(std::string_view text, Value& setting, std::uint64_t least) {
  const std::optional<std::uint64_t> size = format::ParseSize(text);
  if (!size || *size < least) return false;
  setting = *size;  // NOLINT(bugprone-optional-value-conversion): only some settings are optional
  return true;
}

}  // namespace

std::string_view Variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): read before the program has threads
  return value != nullptr ? value : "";
}

Settings ReadSettings(bool unset_bad) {
  Settings settings;
  const auto read = [unset_bad](const char* name, std::string_view accepted, auto parse) {
    const std::string_view text = Variable(name);
    if (text.empty() || parse(text)) return;
    Notice("ignoring ", name, "=", Text<200>::Of(Printable{text}), ": it accepts ", accepted, '.');
    if (unset_bad) unsetenv(name);  // NOLINT(concurrency-mt-unsafe)
  };
  read("MEMTRACE_OUT", "a folder's path", [&](std::string_view text) {
    if (text.size() <= kLongestFolder) settings.out.Add(text);
    return !settings.out.empty();
  });
  read("MEMTRACE_RUN", "a folder's name, without a slash", [&](std::string_view text) {
    if (text.size() <= kLongestRunName && !Contains(text, "/") && text != "." && text != "..") settings.run.Add(text);
    return !settings.run.empty();
  });
  read("MEMTRACE_NATIVE", "auto, always or never", [&](std::string_view text) {
    using enum NativeStacks;
    return Choose(text, settings.native, {{"auto", kAuto}, {"always", kAlways}, {"never", kNever}});
  });
  read("MEMTRACE_LIMIT", format::kSizeExamples, [&](std::string_view text) {
    return Choose(text, settings.limit, {{"none", std::nullopt}, {"off", std::nullopt}}) ||
           Size(text, settings.limit, 1);
  });
  read("MEMTRACE_MAX_SIZE", Text<128>::Of(format::kSizeExamples, ", and at least 1MiB").view(),
       [&](std::string_view text) { return Size(text, settings.max_size, kSmallestCap); });
  read("MEMTRACE_HEAP", "1 or 0", [&](std::string_view text) { return Switch(text, settings.heap); });
  read("MEMTRACE_FILL", "zero, nan or off", [&](std::string_view text) {
    return Choose(text, settings.fill, {{"zero", Fill::kZero}, {"nan", Fill::kNan}, {"off", Fill::kOff}});
  });
  read("MEMTRACE_CUPTI", "1 or 0", [&](std::string_view text) { return Switch(text, settings.cupti); });
  read("MEMTRACE_QUIET", "1 or 0", [&](std::string_view text) { return Switch(text, settings.quiet); });
  if (settings.out.empty()) settings.out.Add("memtrace-out");
  return settings;
}

}  // namespace memtrace::shim
