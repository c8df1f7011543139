// The part of record_graph.h that tells parameters from other tensors, and ties gradients to their layers.
#include "shim/abi/torch.h"
#include "shim/core/context.h"
#include "shim/core/description.h"
#include "shim/core/layers.h"
#include "shim/core/record_graph.h"
#include "shim/core/ties.h"

namespace memtrace::shim {
namespace {

// Addresses come round again, so these tables seldom grow this far. One that does is emptied.
constexpr std::size_t kMostEntries = 340'000;

// A tensor that is an nn.Parameter, or that the graph has taken as a leaf. Its death is not seen, so the addresses of
// two of its parts tell it from a later tensor at the same address.
struct Leaf {
  const void* storage;
  const void* counter;
  bool is_parameter;
  // For one that is not: its block's birth, and the count of its changes in place when the graph first took it.
  std::uint64_t birth = 0;
  std::uint32_t version = 0;
};

// Belongs to the lock.
struct Leaves {
  FlatMap<std::uint64_t, Leaf> tensors;  // by TensorImpl
  FlatMap<std::uint64_t, Id> layers;     // of the parameter behind each accumulator
};
constinit Immortal<Leaves> leaves;

std::uintptr_t KeyOf(const void* object) { return reinterpret_cast<std::uintptr_t>(object); }

template <typename Value>
void Keep(FlatMap<std::uint64_t, Value>& table, const void* object, const Value& value) {
  if (table.size() >= kMostEntries) table = {};
  table.Insert(KeyOf(object), value);
}

const Leaf* FindLeaf(const void* tensor_impl) {
  const Leaf* leaf = leaves->tensors.Find(KeyOf(tensor_impl));
  const bool same = leaf != nullptr && leaf->storage == torch::StorageOf(tensor_impl) &&
                    leaf->counter == torch::VersionOf(tensor_impl);
  return same ? leaf : nullptr;
}

void MarkParameter(Recorder& recorder, const void* tensor_impl) {
  const std::uintptr_t address = torch::AddressOf(tensor_impl);
  if (address == 0) return;
  recorder.MarkParameter(address, torch::StorageOf(tensor_impl)->size);
  if (const Description* known = recorder.DescriptionAt(address)) {
    Description description = WithShapeOf(tensor_impl, *known);
    description.use = format::Use::kUnknown;
    recorder.DescribeAt(address, description);
  }
}

void NoteParameter(const Section& section, const void* tensor_impl) {
  Keep(leaves->tensors, tensor_impl, {torch::StorageOf(tensor_impl), torch::VersionOf(tensor_impl), true});
  MarkParameter(section.recorder(), tensor_impl);
  NoteNewParameters(section);
}

// A leaf that is no nn.Parameter is an input until the program updates it, as a hand-written optimizer does. Without
// Python there is no nn.Parameter to go by, and every leaf counts.
[[gnu::noinline]] void JudgeLeaf(Recorder& recorder, const void* tensor_impl, Block* block) {
  const Leaf* leaf = FindLeaf(tensor_impl);
  const std::uint32_t* counter = torch::VersionOf(tensor_impl);
  const std::uint32_t version = counter != nullptr ? *counter : 0;
  const std::uint64_t birth = block != nullptr ? block->birth : 0;
  const bool seen = leaf != nullptr && (leaf->is_parameter || leaf->birth == birth);
  if (!tracer->python.readable() || (seen && (leaf->is_parameter || leaf->version != version))) {
    return MarkParameter(recorder, tensor_impl);
  }
  if (seen) return;
  Keep(leaves->tensors, tensor_impl, {torch::StorageOf(tensor_impl), counter, false, birth, version});
  if (block == nullptr || block->kind == Kind::kMapped || block->description.layer != 0) return;
  Description description = WithShapeOf(tensor_impl, block->description);
  description.use = format::Use::kLeaf;
  recorder.Describe(*block, description);
}

}  // namespace

void RecordRequiresGrad(const void* tensor_impl) {
  const Section section;
  const Id context = section ? CurrentContext(section, {}) : 0;
  if (context == 0) return;
  const Catalog& catalog = section.recorder().catalog();
  const Id stack = catalog.ContextOf(context).stack;
  if (stack != 0 &&
      catalog.PathOf(catalog.FrameOf(catalog.InnermostFrame(stack)).place).ends_with("/nn/parameter.py")) {
    NoteParameter(section, tensor_impl);
  }
}

bool IsParameter(const void* tensor_impl) {
  const Section section;
  if (!section) return false;
  const std::uintptr_t address = torch::AddressOf(tensor_impl);
  const Leaf* leaf = FindLeaf(tensor_impl);
  const Block* block = section.recorder().FindStorage(address);
  // Giving other storage to a leaf that the graph has taken is an update too.
  return section.recorder().IsParameter(address) ||
         (leaf != nullptr && (leaf->is_parameter || (block != nullptr && block->birth == leaf->birth)));
}

void RecordMovedParameter(const void* tensor_impl) {
  if (const Section section; section) NoteParameter(section, tensor_impl);
}

[[gnu::hot]] void RecordLeaf(const void* tensor_impl, const void* accumulator) {
  const std::uintptr_t address = torch::AddressOf(tensor_impl);
  const Section section;
  if (!section) return;
  Recorder& recorder = section.recorder();
  Block* block = recorder.FindStorage(address);
  const bool marked = block != nullptr && (block->marks & format::kMarkParameter) != 0;
  // In backward, checkpointing makes leaves of activations.
  if (!marked && address != 0 && this_thread.node.type == nullptr && !recorder.IsParameter(address)) {
    JudgeLeaf(recorder, tensor_impl, block);
  }
  if (block != nullptr && this_thread.node.type == nullptr) {
    ties->TieToNode(recorder.ledger(), *block, graph_internal::graph.last_node, /*packed=*/false);
  }
  const bool whole = block != nullptr && block->kind != Kind::kMapped;
  const Description* description = whole ? &block->description : recorder.DescriptionAt(address);
  Keep(leaves->layers, accumulator, description != nullptr ? description->layer : 0);
}

// The gradient has the layer that used the parameter, which need not be the one that owns it.
[[gnu::hot]] std::uint32_t RecordAccumulation(const void* accumulator, const void* gradient_impl) {
  const std::uintptr_t address = torch::AddressOf(gradient_impl);
  const Section section;
  const Id* layer = section ? leaves->layers.Find(KeyOf(accumulator)) : nullptr;
  if (layer == nullptr || *layer == 0) return 0;
  Block* block = section.recorder().ledger().Find(Gauge::kTensors, address);
  if (block != nullptr && block->description.layer != *layer &&
      (section.recorder().catalog().ContextOf(block->context).flags & format::kContextInBackward) != 0) {
    Description description = block->description;
    description.layer = *layer;
    section.recorder().Describe(*block, description);
  }
  return *layer;
}

}  // namespace memtrace::shim
