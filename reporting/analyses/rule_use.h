// Which of the user's corrections of own code have any effect, so that a mistyped one does not pass in silence.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "reporting/facts/sites/own_code.h"
#include "reporting/replay/process_state.h"

namespace memtrace {

class RuleUse {
 public:
  explicit RuleUse(const OwnCodeRules& rules) : rules_(rules) {}

  // For each process once it is replayed.
  void Try(const ProcessState& state);
  void NoteUnused(std::vector<Problem>& notes) const;

 private:
  const OwnCodeRules& rules_;

  std::set<std::string> used_own_;
  std::set<std::string> used_not_own_;
};

}  // namespace memtrace
