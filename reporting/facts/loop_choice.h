// Picks, from the call tree, the line whose visits are a loop's steps.
#pragma once

#include <functional>
#include <limits>
#include <optional>

#include "reporting/facts/call_tree.h"

namespace memtrace {

struct LoopChoice {
  LoopKind kind = LoopKind::kPlain;
  CallTree::NodeId head = CallTree::kRoot;  // the first line of an iteration
  Nanos end = 0;                            // just after its last allocation
};

struct Window {
  Nanos begin = std::numeric_limits<Nanos>::min();
  Nanos end = std::numeric_limits<Nanos>::max();
};

// The busiest loop among the stacks that ran only within `window`. A plain loop is taken only if nothing ran a module
// or backward, and `accept_plain` agrees to its head.
std::optional<LoopChoice> ChooseLoop(const CallTree& tree, const Definitions& definitions, Window window,
                                     const std::function<bool(const CallTree::Node&)>& accept_plain);

}  // namespace memtrace
