#include "reporting/analyses/rule_use.h"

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
  for (const std::string& rule : rules_.own) {
    if (!used_own_.contains(rule) && Differ(state, {}, {{rule}, {}})) used_own_.insert(rule);
  }
  for (const std::string& rule : rules_.not_own) {
    if (!used_not_own_.contains(rule) && Differ(state, {rules_.own, {}}, {rules_.own, {rule}})) {
      used_not_own_.insert(rule);
    }
  }
}

void RuleUse::NoteUnused(std::vector<Problem>& notes) const {
  for (const std::string& rule : rules_.own) {
    if (!used_own_.contains(rule)) notes.emplace_back(problem::UnusedRule{true, rule});
  }
  for (const std::string& rule : rules_.not_own) {
    if (!used_not_own_.contains(rule)) notes.emplace_back(problem::UnusedRule{false, rule});
  }
}

}  // namespace memtrace
