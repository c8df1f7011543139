// Hooks on autograd: the making of nodes, the tensors that they save, and the engine that runs them.
#include <cstdint>

#include "shim/abi/torch.h"
#include "shim/base/symbols.h"
#include "shim/core/record_graph.h"

#define NEXT_SEQUENCE "_ZN2at15sequence_number17get_and_incrementEv"
#define GRADIENT_EDGE "_ZN5torch8autograd4impl13gradient_edgeERKN2at6TensorE"
#define SAVE_VARIABLE(variant) "_ZN5torch8autograd13SavedVariable" variant "ERKN2at6TensorEbb"
#define EVALUATE_NODE                                                                                       \
  "_ZN5torch8autograd6Engine17evaluate_functionERSt10shared_ptrINS0_9GraphTaskEEPNS0_4NodeERNS0_11InputBuf" \
  "ferERKS2_INS0_10ReadyQueueEE"
#define EXECUTE_TASK(root) \
  "_ZN5torch8autograd6Engine23execute_with_graph_taskERKSt10shared_ptrINS0_9GraphTaskEE" root "ONS0_11InputBufferE"
#define EXECUTE_SHARED EXECUTE_TASK("S2_INS0_4NodeEE")
#define EXECUTE_INTRUSIVE \
  EXECUTE_TASK("N3c1013intrusive_ptrINS0_4NodeENS7_6detail34intrusive_target_default_null_typeIS9_EEEE")

namespace memtrace::shim {
namespace {

// A Tensor is a pointer to its TensorImpl, and a shared_ptr or an Edge starts with the pointer that matters here.
using Handle = const void* const*;
using Execute = void*(void*, void*, Handle, void*, void*);
using Save = void(void*, Handle, bool, bool);

MEMTRACE_SYMBOL Symbol<std::uint64_t()> real_next_sequence(NEXT_SEQUENCE);
MEMTRACE_SYMBOL Symbol<Handle(Handle, Handle)> real_gradient_edge(GRADIENT_EDGE);
MEMTRACE_SYMBOL Symbol<Save> real_save_complete(SAVE_VARIABLE("C1"));
MEMTRACE_SYMBOL Symbol<Save> real_save_base(SAVE_VARIABLE("C2"));
MEMTRACE_SYMBOL Symbol<void(void*, Handle, void*, void*, void*)> real_evaluate(EVALUATE_NODE);
MEMTRACE_SYMBOL Symbol<Execute> real_execute_shared(EXECUTE_SHARED);
MEMTRACE_SYMBOL Symbol<Execute> real_execute_intrusive(EXECUTE_INTRUSIVE);

NodeName NameOf(const void* node) {
  const bool intrusive = real_execute_intrusive.IfResolved() != nullptr;
  return {Load<std::uint64_t>(node, torch::NodeThreadOffset(intrusive)),
          Load<std::uint64_t>(node, torch::NodeSequenceOffset(intrusive))};
}

}  // namespace

MEMTRACE_EXPORT std::uint64_t NextSequence() asm(NEXT_SEQUENCE);
MEMTRACE_EXPORT Handle GradientEdge(Handle, Handle) asm(GRADIENT_EDGE);
MEMTRACE_EXPORT Save SaveComplete asm(SAVE_VARIABLE("C1"));
MEMTRACE_EXPORT Save SaveBase asm(SAVE_VARIABLE("C2"));
MEMTRACE_EXPORT void EvaluateNode(void*, Handle, void*, void*, void*) asm(EVALUATE_NODE);
MEMTRACE_EXPORT Execute ExecuteShared asm(EXECUTE_SHARED);
MEMTRACE_EXPORT Execute ExecuteIntrusive asm(EXECUTE_INTRUSIVE);

// Every node's constructor calls this.
[[gnu::hot]] std::uint64_t NextSequence() {
  const std::uint64_t sequence = real_next_sequence();
  RecordNode(sequence);
  return sequence;
}

// Called for each input of a new node.
[[gnu::hot]] Handle GradientEdge(Handle edge, Handle tensor) {
  real_gradient_edge(edge, tensor);
  if (*edge == nullptr) return edge;
  const NodeName input = NameOf(*edge);
  if (input.sequence == torch::kAccumulateGradSequence) {
    RecordLeaf(*tensor, *edge);
  } else {
    RecordNodeInput(input);
  }
  return edge;
}

[[gnu::hot]] void SaveComplete(void* saved, Handle tensor, bool is_output, bool is_inplace_on_view) {
  real_save_complete(saved, tensor, is_output, is_inplace_on_view);
  RecordSaved(*tensor, Load<const void*>(saved), is_output);
}

[[gnu::hot]] void SaveBase(void* saved, Handle tensor, bool is_output, bool is_inplace_on_view) {
  real_save_base(saved, tensor, is_output, is_inplace_on_view);
  RecordSaved(*tensor, Load<const void*>(saved), is_output);
}

[[gnu::hot]] void EvaluateNode(void* engine, Handle task, void* node, void* inputs, void* queue) {
  const NodeName name = NameOf(node);
  std::uint32_t layer = 0;
  // The inputs start with a vector of tensors.
  if (name.sequence == torch::kAccumulateGradSequence && Load<Handle>(inputs) != Load<Handle>(inputs, sizeof(Handle))) {
    layer = RecordAccumulation(node, *Load<Handle>(inputs));
  }
  const NodeRun run(*task, Load<const void*>(node), name, layer);
  real_evaluate(engine, task, node, inputs, queue);
}

void* ExecuteShared(void* future, void* engine, Handle task, void* root, void* inputs) {
  const BackwardCall call(*task);
  return real_execute_shared(future, engine, task, root, inputs);
}

void* ExecuteIntrusive(void* future, void* engine, Handle task, void* root, void* inputs) {
  const BackwardCall call(*task);
  return real_execute_intrusive(future, engine, task, root, inputs);
}

}  // namespace memtrace::shim
