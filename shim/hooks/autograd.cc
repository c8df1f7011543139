// Autograd's graph: which line made each node, and which backward() call runs it.
#include <algorithm>
#include <cstdint>

#include "shim/base/symbols.h"
#include "shim/context.h"
#include "shim/hooks/reporter.h"
#include "shim/hooks/storage_marks.h"
#include "shim/lifecycle.h"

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
MEMTRACE_SYMBOL Symbol<std::uint64_t()> current_torch_thread("_ZN2at14RecordFunction15currentThreadIdEv");
MEMTRACE_SYMBOL Symbol<Handle(Handle, Handle)> real_gradient_edge(GRADIENT_EDGE);
MEMTRACE_SYMBOL Symbol<Save> real_save_complete(SAVE_VARIABLE("C1"));
MEMTRACE_SYMBOL Symbol<Save> real_save_base(SAVE_VARIABLE("C2"));
MEMTRACE_SYMBOL Symbol<void(void*, Handle, void*, void*, void*)> real_evaluate(EVALUATE_NODE);
MEMTRACE_SYMBOL Symbol<Execute> real_execute_shared(EXECUTE_SHARED);
MEMTRACE_SYMBOL Symbol<Execute> real_execute_intrusive(EXECUTE_INTRUSIVE);

// PyTorch numbers each thread's nodes in order.
struct NodeName {
  static NodeName Of(const void* node) {
    const bool intrusive = real_execute_intrusive.IfResolved() != nullptr;
    return {Load<std::uint64_t>(node, torch::NodeThreadOffset(intrusive)),
            Load<std::uint64_t>(node, torch::NodeSequenceOffset(intrusive))};
  }

  std::uint64_t thread;
  std::uint64_t sequence;
};

// The latest nodes, in a ring. In a larger graph the oldest lose their forward line.
class NodeRing {
 public:
  struct Entry {
    std::uint32_t tag;
    Id context;
    std::uint64_t time;
  };

  void Add(NodeName name, Id context, std::uint64_t time) {
    if (entries_.empty() && !entries_.Resize(kSize)) return;
    entries_[Place(name) % kSize] = {Tag(name), context, time};
  }

  const Entry* Find(NodeName name) const {
    if (entries_.empty()) return nullptr;
    const Entry& entry = entries_[Place(name) % kSize];
    return entry.context != 0 && entry.tag == Tag(name) ? &entry : nullptr;
  }

 private:
  static constexpr std::size_t kSize = 1 << 17;

  static std::uint64_t Place(NodeName name) { return name.sequence + Mix(name.thread); }
  static std::uint32_t Tag(NodeName name) { return static_cast<std::uint32_t>(Place(name) / kSize); }

  PageVector<Entry> entries_;
};

// A visit is a run of nodes made at one context, as one operator can make several. Sequence numbers here are one
// higher than PyTorch's, so that 0 means none.
struct Visits {
  std::uint64_t thread;
  std::uint64_t end_of_latest;
  std::uint64_t end_of_previous;
};

struct RunningTask {
  const void* task;
  Id stack;
};

// Belongs to the lock.
struct Graphs {
  NodeRing nodes;
  PageVector<Visits> visits;  // by context
  PageVector<RunningTask> tasks;
};
constinit Immortal<Graphs> graphs;

struct ThreadGraph {
  std::uint64_t torch_thread = 0;
  Id last_context = 0;             // of the newest node
  std::uint64_t carry_before = 0;  // an input with a lower number dates from the previous visit or before
  const void* own_task = nullptr;  // of the innermost backward() call on this thread
};
constinit thread_local ThreadGraph graph;

void NoteNode(std::uint64_t sequence) {
  if (graph.torch_thread == 0 && current_torch_thread.IfResolved() != nullptr)
    graph.torch_thread = current_torch_thread();
  const Section section;
  if (!section) return;
  const Id context = CurrentContext(section, {});
  graph.carry_before = 0;
  if (context == 0 || (context >= graphs->visits.size() && !graphs->visits.Resize(context + 1))) return;
  graphs->nodes.Add({graph.torch_thread, sequence}, context, section.recorder().last_time());
  Visits& visits = graphs->visits[context];
  if (visits.thread != graph.torch_thread) visits = {graph.torch_thread, 0, 0};
  if (context != graph.last_context) visits.end_of_previous = visits.end_of_latest;
  visits.end_of_latest = sequence + 1;
  graph.last_context = context;
  graph.carry_before = visits.end_of_previous;
}

[[gnu::noinline]] void NoteCarry(NodeName input) {
  const Section section;
  if (!section) return;
  // A custom function collects its inputs before it makes its node, so the newest node may be another line's.
  if (CurrentContext(section, {}) != graph.last_context) return;
  graph.carry_before = 0;
  if (const NodeRing::Entry* node = graphs->nodes.Find(input)) {
    section.recorder().Carry(section.thread(), graph.last_context, node->time);
  }
}

RunningNode DescribeNode(const void* task, const void* node) {
  RunningNode running{.type = Load<const void*>(node), .backward_stack = this_thread.node.backward_stack};
  const Section section;
  if (!section) return running;
  if (const NodeRing::Entry* made = graphs->nodes.Find(NodeName::Of(node))) {
    running.origin = section.recorder().catalog().ContextOf(made->context).stack;
  }
  // A thread that waits inside a nested backward() has that call among its own frames.
  if (graph.own_task == nullptr) {
    const RunningTask* caller = std::ranges::find(graphs->tasks, task, &RunningTask::task);
    running.backward_stack = caller != graphs->tasks.end() ? caller->stack : 0;
  }
  return running;
}

class BackwardCall {
 public:
  explicit BackwardCall(const void* task) : nested_(this_thread.node.type != nullptr), own_task_(graph.own_task, task) {
    graph.last_context = 0;
    const Section section;
    if (!section) return;
    const Id context = CurrentContext(section, {});
    graphs->tasks.Push({task, context != 0 ? section.recorder().catalog().ContextOf(context).stack : 0});
    StartTrace(section, context);
    section.recorder().BeginBackward(section.thread(), context, nested_);
    // Building the model has spent the credit for samples, and the loop is where they matter.
    if (!std::exchange(tracer->progress.backward_has_run, true) && !tracer->progress.sampling) {
      tracer->sampler.RenewCredit();
    }
  }
  BackwardCall(const BackwardCall&) = delete;
  BackwardCall& operator=(const BackwardCall&) = delete;

  ~BackwardCall() {
    const Section section;
    if (!section) return;
    RunningTask* entry = std::ranges::find(graphs->tasks, graph.own_task, &RunningTask::task);
    if (entry != graphs->tasks.end()) graphs->tasks.Erase(entry);
    section.recorder().Event<format::Row::kBackwardEnd>(section.thread());
  }

 private:
  bool nested_;
  Scoped<const void*> own_task_;
};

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
  NoteNode(sequence);
  return sequence;
}

// Called for each input of a new node.
[[gnu::hot]] Handle GradientEdge(Handle edge, Handle tensor) {
  real_gradient_edge(edge, tensor);
  if (*edge == nullptr) return edge;
  const NodeName input = NodeName::Of(*edge);
  if (input.sequence == torch::kAccumulateGradSequence) {
    // Checkpointing makes leaves of activations while it recomputes them.
    if (this_thread.node.type == nullptr) MarkParameter(*tensor);
  } else if (input.sequence < graph.carry_before && input.thread == graph.torch_thread) {
    NoteCarry(input);
  }
  return edge;
}

[[gnu::hot]] void SaveComplete(void* saved, Handle tensor, bool is_output, bool is_inplace_on_view) {
  real_save_complete(saved, tensor, is_output, is_inplace_on_view);
  MarkSaved(*tensor, graph.last_context);
}

[[gnu::hot]] void SaveBase(void* saved, Handle tensor, bool is_output, bool is_inplace_on_view) {
  real_save_base(saved, tensor, is_output, is_inplace_on_view);
  MarkSaved(*tensor, graph.last_context);
}

[[gnu::hot]] void EvaluateNode(void* engine, Handle task, void* node, void* inputs, void* queue) {
  const Scoped running(this_thread.node, DescribeNode(*task, node));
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
