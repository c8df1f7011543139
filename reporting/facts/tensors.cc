#include "reporting/facts/tensors.h"

#include <algorithm>
#include <cstddef>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace memtrace {
namespace {

// A trace can make layers each other's parents.
constexpr std::size_t kDeepestLayer = 64;
// Generated code calls an operator through a few of PyTorch's own frames, and more under a dispatch mode.
constexpr int kFramesBelowGenerated = 16;

LayerId ChildOf(LayerId layer, const std::string& name, const Definitions& definitions) {
  const auto child = definitions.children.find({layer, name});
  return child != definitions.children.end() ? child->second : 0;
}

LayerId Descend(LayerId layer, const std::string& path, const Definitions& definitions) {
  const std::vector<std::string> names = absl::StrSplit(path, '.');
  for (const std::string& name : names) layer = layer != 0 ? ChildOf(layer, name, definitions) : 0;
  return layer;
}

std::string PathOfLayer(LayerId layer, const Definitions& definitions) {
  const std::vector<LayerId> lineage = LineageOf(layer, definitions);
  std::string path;
  for (std::size_t i = 1; i < lineage.size(); ++i)
    absl::StrAppend(&path, i == 1 ? "" : ".", definitions.layers[lineage[i]].name);
  return path;
}

TensorRole RoleOf(format::Use use) {
  switch (use) {
    case format::Use::kScratch:
      return TensorRole::kScratch;
    case format::Use::kWeightCast:
      return TensorRole::kAutocastWeight;
    case format::Use::kBuffer:
      return TensorRole::kBuffer;
    default:
      return TensorRole::kNone;
  }
}

}  // namespace

LayerId NamedLayerOf(const format::Description& description, ContextId context, const Definitions& definitions) {
  LayerId layer = description.layer;
  for (std::size_t depth = 0; layer != 0 && !definitions.layers[layer].named; ++depth) {
    layer = depth < kDeepestLayer ? definitions.layers[layer].caller : 0;
  }
  StackId stack = definitions.contexts[context].stack;
  for (int i = 0; layer != 0 && stack != 0 && i < kFramesBelowGenerated;
       ++i, stack = definitions.stacks[stack].parent) {
    const std::string& path = definitions.frames[definitions.stacks[stack].frame].layer_path;
    if (path.empty()) continue;
    // torch.compile's wrapper may have taken over the call of the module inside it.
    for (const LayerId from : {layer, ChildOf(layer, "_orig_mod", definitions)}) {
      if (const LayerId inner = Descend(from, path, definitions); inner != 0) return inner;
    }
  }
  return layer;
}

std::vector<LayerId> LineageOf(LayerId layer, const Definitions& definitions) {
  std::vector<LayerId> lineage;
  for (; layer != 0 && lineage.size() < kDeepestLayer && std::ranges::count(lineage, layer) == 0;
       layer = definitions.layers[layer].parent) {
    lineage.push_back(layer);
  }
  std::ranges::reverse(lineage);
  return lineage;
}

TensorUsage TensorOf(const format::Description& description, const Definitions& definitions, ContextId context) {
  TensorUsage tensor{.dtype = std::string(format::DtypeOf(description.shape.dtype()).name),
                     .op = definitions.operators[description.op],
                     .role = RoleOf(description.use)};
  if (description.shape.known()) {
    std::vector<std::int64_t>& sizes = tensor.shape.emplace();
    description.shape.ForEachSize([&sizes](std::uint64_t size) { sizes.push_back(static_cast<std::int64_t>(size)); });
  }
  if (const LayerId layer = NamedLayerOf(description, context, definitions); layer != 0) {
    tensor.module = PathOfLayer(layer, definitions);
  }
  return tensor;
}

TensorUsage TensorOf(const Part& part, const Definitions& definitions) {
  TensorUsage tensor = TensorOf(part.description, definitions, part.context);
  tensor.category = part.category;
  tensor.bytes = part.bytes;
  tensor.count = part.count;
  return tensor;
}

std::vector<LayerUsage> SumByLayer(std::span<const Part> parts, const Definitions& definitions) {
  std::vector<LayerUsage> layers;
  std::map<LayerId, std::size_t> places;
  for (const Part& part : parts) {
    std::size_t parent = LayerUsage::kNoParent;
    for (const LayerId id : LineageOf(NamedLayerOf(part.description, part.context, definitions), definitions)) {
      const auto [place, added] = places.try_emplace(id, layers.size());
      if (added) layers.push_back({PathOfLayer(id, definitions), definitions.layers[id].class_name, parent});
      LayerUsage& layer = layers[parent = place->second];
      layer.bytes += part.bytes;
      layer.count += part.count;
      layer.categories[static_cast<std::size_t>(part.category)] += part.bytes;
    }
  }
  std::map<std::string, std::int64_t> namesakes;
  for (LayerId id = 1; !places.empty() && id <= places.rbegin()->first; ++id) {
    const Layer& layer = definitions.layers[id];
    if (!layer.named || layer.parent != 0) continue;
    const std::int64_t ordinal = namesakes[layer.class_name]++;
    if (const auto place = places.find(id); place != places.end()) layers[place->second].ordinal = ordinal;
  }
  MergeLayers(layers);
  return layers;
}

}  // namespace memtrace
