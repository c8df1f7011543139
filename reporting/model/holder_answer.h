// What one running process said when it was asked who holds its tensors.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "reporting/model/holder.h"

namespace memtrace {

struct HolderAnswer {
  // The first four are format::LookOutcome's.
  enum class Outcome : std::uint8_t { kWhole, kCutShort, kTurnedOff, kUnreadable, kSilent, kEnded };

  struct Device {
    std::string name;
    std::int64_t unheld_bytes = 0;  // of tensors for which no holder was found
    std::vector<Holder> holders;    // largest first
  };

  std::string name;  // as LiveProcess::name
  std::string host;
  std::int64_t pid = 0;
  std::optional<std::int64_t> rank;
  Outcome outcome = Outcome::kSilent;
  std::vector<Device> devices;  // cards first

  [[nodiscard]] bool looked() const { return outcome <= Outcome::kCutShort; }
};

}  // namespace memtrace
