// Which of the user's corrections of own code have any effect, so that a mistyped one does not pass in silence.
#pragma once

#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "reporting/replay/process_state.h"
#include "reporting/sites/own_code.h"

namespace memtrace {

class RuleUse {
 public:
  explicit RuleUse(const OwnCodeRules& rules) : rules_(rules) {}

  // For each process once it is replayed, on any thread.
  void Try(const ProcessState& state);
  [[nodiscard]] std::vector<std::string> NotesOnUnused() const;

 private:
  const OwnCodeRules& rules_;
  std::mutex mutex_;
  std::set<std::string> used_own_;
  std::set<std::string> used_not_own_;
};

}  // namespace memtrace
