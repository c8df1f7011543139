// The part of the recording interface for autograd: which line made each node, which backward() call runs it, and which
// blocks are parameters or were saved for backward. The rules at the top of record.h hold here too.
#pragma once

#include <cstdint>

#include "shim/base/scoped.h"

namespace memtrace::shim {

// PyTorch numbers the nodes that each thread makes in order.
struct NodeName {
  std::uint64_t thread;
  std::uint64_t sequence;
};

// The calling thread has made a node.
void RecordNode(std::uint64_t sequence);

// A node has saved one of its inputs or outputs. `stored` is the TensorImpl that the node took, which has no storage if
// a saved-tensor hook took the tensor instead.
void RecordSaved(const void* tensor_impl, const void* stored, bool is_output);

// Autocast has cast a tensor, and may have put the cast in its cache.
void RecordCast(const void* source_impl, const void* cast_impl, bool cached);
void RecordCastsCleared();

// The rest of this group is in record_parameters.cc.
// A tensor's requires_grad was set. In nn.Parameter's own code, that makes it a parameter.
void RecordRequiresGrad(const void* tensor_impl);
bool IsParameter(const void* tensor_impl);
// A parameter has been given other storage.
void RecordMovedParameter(const void* tensor_impl);
// A leaf that requires a gradient is an input of the newest node, and `accumulator` is the node that will get that.
void RecordLeaf(const void* tensor_impl, const void* accumulator);
// The accumulator is about to get its gradient. Returns the layer of its parameter, which the gradient goes to.
std::uint32_t RecordAccumulation(const void* accumulator, const void* gradient_impl);

// The autograd node that a thread is running.
struct RunningNode {
  const void* type = nullptr;        // its virtual table
  std::uint32_t origin = 0;          // the stack that made it
  std::uint32_t backward_stack = 0;  // of the backward() call, if that was on another thread
  std::uint32_t layer = 0;           // the module that made it
};

// Lasts while the engine runs one node of `task`. `type` is the node's virtual table. `layer` is for a node
// that no line made.
class NodeRun {
 public:
  NodeRun(const void* task, const void* type, NodeName name, std::uint32_t layer = 0);

 private:
  Scoped<RunningNode> running_;
};

// Lasts for one call of backward() or grad().
class BackwardCall {
 public:
  explicit BackwardCall(const void* task);
  BackwardCall(const BackwardCall&) = delete;
  BackwardCall& operator=(const BackwardCall&) = delete;
  ~BackwardCall();

 private:
  Scoped<const void*> own_task_;
};

namespace graph_internal {

struct ThreadGraph {
  std::uint64_t torch_thread = 0;
  std::uint32_t last_context = 0;  // of the newest node
  std::uint32_t last_node = 0;     // its NodeKey
  // An input with a lower sequence number was made in the previous turn of the newest node's loop, or earlier.
  std::uint64_t carry_before = 0;
  const void* own_task = nullptr;  // of the innermost backward() call on this thread
};
extern constinit thread_local ThreadGraph graph;

void RecordCarry(NodeName input);

}  // namespace graph_internal

// The newest node takes an input from this one. If that is from an earlier turn of a loop, the graph is being carried
// round the loop, which is recorded. Inline, since it is called for every input and nearly always does nothing.
inline void RecordNodeInput(NodeName input) {
  using graph_internal::graph;
  if (input.sequence < graph.carry_before && input.thread == graph.torch_thread) graph_internal::RecordCarry(input);
}

}  // namespace memtrace::shim
