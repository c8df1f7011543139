// From the paths of a look to holders that a person would recognise.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "reporting/facts/sites/sites.h"
#include "reporting/model/holder.h"
#include "reporting/replay/looks.h"

namespace memtrace {

// Blocks at the end of one path. It points into its look.
struct HeldPart {
  std::vector<const Look::Path*> steps;  // the root first
  Look::Held held;
};

// Those of the look's blocks that have a holder, and that `accept` agrees to.
std::vector<HeldPart> HeldParts(const Look& look, const std::function<bool(const Look::Held&)>& accept);

// Is the same for all paths into one container, in whichever look. One container is one holder, whatever its members
// hold in turn.
std::string HolderKey(const HeldPart& part);

// One holder for parts that have the same root. Its path goes as far as nearly all of their bytes go together.
Holder DescribeHolder(std::span<const HeldPart> parts, Sites& sites);

// The holders of the tensors on one device, or on all, largest first.
std::vector<Holder> HoldersOf(const Look& look, Sites& sites, std::optional<int> device = std::nullopt);

}  // namespace memtrace
