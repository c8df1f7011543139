#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "shim/base/text.h"

namespace memtrace::shim {

enum class NativeStacks : std::uint8_t { kAuto, kAlways, kNever };
enum class Fill : std::uint8_t { kOff, kZero, kNan };

struct Settings {
  Path out;
  Text<256> run;
  NativeStacks native = NativeStacks::kAuto;
  std::optional<std::uint64_t> limit;
  std::uint64_t max_size = std::uint64_t{256} << 20;
  bool heap = false;
  Fill fill = Fill::kOff;
  bool cupti = true;
  bool quiet = false;
};

// Empty if the variable is not set.
std::string_view Variable(const char* name);

// Reads the MEMTRACE_ variables. A bad value gets one line on stderr and the default. With `unset_bad` it is also taken
// out of the environment, so that child processes do not repeat the line.
Settings ReadSettings(bool unset_bad);

}  // namespace memtrace::shim
