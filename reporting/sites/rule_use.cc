#include "reporting/sites/rule_use.h"

#include <algorithm>

namespace memtrace {
namespace {

bool Differ(const ProcessState& state, const OwnCodeRules& one, const OwnCodeRules& other) {
  const Definitions& definitions = state.definitions;
  const OwnCode a(state.info, definitions, one);
  const OwnCode b(state.info, definitions, other);
  const auto source = [&](const std::string& path) { return a.OfSource(path).ownership != b.OfSource(path).ownership; };
  const auto binary = [&](const Module& m) { return a.OfBinary(m.path).ownership != b.OfBinary(m.path).ownership; };
  return std::ranges::any_of(definitions.files, source) || std::ranges::any_of(definitions.modules, binary);
}

}  // namespace

void RuleUse::Try(const ProcessState& state) {
  const std::lock_guard lock(mutex_);
  for (const std::string& rule : rules_.own) {
    if (!used_own_.contains(rule) && Differ(state, {}, {{rule}, {}})) used_own_.insert(rule);
  }
  for (const std::string& rule : rules_.not_own) {
    if (!used_not_own_.contains(rule) && Differ(state, {rules_.own, {}}, {rules_.own, {rule}})) {
      used_not_own_.insert(rule);
    }
  }
}

std::vector<std::string> RuleUse::NotesOnUnused() const {
  std::vector<std::string> notes;
  for (const std::string& rule : rules_.own) {
    if (used_own_.contains(rule)) continue;
    notes.push_back("--own " + rule + " changes nothing: it matches no library in this run's stacks.");
  }
  for (const std::string& rule : rules_.not_own) {
    if (used_not_own_.contains(rule)) continue;
    notes.push_back("--not-own " + rule + " changes nothing: it matches none of your own files in this run's stacks.");
  }
  return notes;
}

}  // namespace memtrace
