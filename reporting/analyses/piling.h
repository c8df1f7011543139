// Decides whether one stack's blocks pile up with a loop's steps.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "reporting/facts/survivors.h"
#include "reporting/model/step_clock.h"

namespace memtrace {

struct Piling {
  double bytes_per_step = 0;
  std::int64_t bytes = 0;  // born in the loop, and alive in its last step
  std::int64_t blocks = 0;

  double period = 1;       // steps between one addition and the next
  bool lengthens = false;  // it is one block, which a longer one replaces
};

// Whether the block was born in the loop and was alive in its last step.
bool Survived(const Survivors::Life& life, const StepClock& clock);

// Goes by the ages of the survivors. They must come from many steps, up to the end, and either be far older than any
// block that the stack has lost or be more than it ever had.
std::optional<Piling> JudgePiling(const Survivors::Pile& pile, const StepClock& clock);

// For a line such as `history = torch.cat([history, x])`, which leaves no old blocks. Its result must have grown
// through most of the loop, up to the end.
std::optional<Piling> JudgeLengthening(const Survivors::Chain& chain, const StepClock& clock);

// Whether a source line assigns a concatenation to one of its parts.
bool AppendsToItself(std::string_view source);

}  // namespace memtrace
