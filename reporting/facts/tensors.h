// From the descriptions that blocks carry to tensors and layers with names.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "reporting/model/tensor.h"
#include "reporting/replay/definitions.h"

namespace memtrace {

// Blocks of one context and category that are described alike.
struct Part {
  ContextId context = 0;
  format::Description description;
  Category category = Category::kOther;
  std::int64_t bytes = 0;
  std::int64_t count = 0;
};

// The module with a name that a block counts towards, or 0. One without a name counts towards the module that called
// it. Compiled code runs as a single module, but may say which module inside that one each line stands for.
LayerId NamedLayerOf(const format::Description& description, ContextId context, const Definitions& definitions);

// A named layer and those around it, the outermost first.
std::vector<LayerId> LineageOf(LayerId layer, const Definitions& definitions);

// Without its category, bytes and count.
TensorUsage TensorOf(const format::Description& description, const Definitions& definitions, ContextId context = 0);
TensorUsage TensorOf(const Part& part, const Definitions& definitions);

// In the order of MergeLayers.
std::vector<LayerUsage> SumByLayer(std::span<const Part> parts, const Definitions& definitions);

}  // namespace memtrace
