#include "shim/core/record_graph.h"

#include <algorithm>

#include "shim/abi/torch.h"
#include "shim/core/context.h"
#include "shim/core/description.h"
#include "shim/core/growth.h"
#include "shim/core/layers.h"
#include "shim/core/lifecycle.h"
#include "shim/core/ties.h"

namespace memtrace::shim {

constinit thread_local graph_internal::ThreadGraph graph_internal::graph;
constinit Immortal<Ties> ties;

namespace {

using graph_internal::graph;

MEMTRACE_SYMBOL Symbol<std::uint64_t()> current_torch_thread("_ZN2at14RecordFunction15currentThreadIdEv");
MEMTRACE_SYMBOL Symbol<bool(const void*)> requires_grad("_ZNK3c1010TensorImpl13requires_gradEv");

// The latest nodes, in a ring. In a larger graph the oldest lose their forward line.
class NodeRing {
 public:
  struct Entry {
    std::uint32_t tag;
    Id context;
    Id layer;
    std::uint32_t position;
    std::uint64_t time;
  };

  void Add(NodeName name, Id context, Id layer, Moment now) {
    if (entries_.empty() && !entries_.Resize(kSize)) return;
    entries_[Place(name) % kSize] = {Tag(name), context, layer, now.position, now.time};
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

// The last two times that a context made nodes. One operator can make several in a row, which count as one visit.
// Sequence numbers here are one higher than PyTorch's, so that 0 means none.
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

RunningNode DescribeNode(const void* task, const void* type, NodeName name, Id layer) {
  RunningNode running{.type = type, .backward_stack = this_thread.node.backward_stack, .layer = layer};
  const Section section;
  if (!section) return running;
  if (const NodeRing::Entry* made = graphs->nodes.Find(name)) {
    running.origin = section.recorder().catalog().ContextOf(made->context).stack;
    running.layer = made->layer;
  }
  // A thread that waits inside a nested backward() has that call among its own frames.
  if (graph.own_task == nullptr) {
    const RunningTask* caller = std::ranges::find(graphs->tasks, task, &RunningTask::task);
    running.backward_stack = caller != graphs->tasks.end() ? caller->stack : 0;
  }
  return running;
}

}  // namespace

[[gnu::hot]] void RecordNode(std::uint64_t sequence) {
  if (graph.torch_thread == 0 && current_torch_thread.IfResolved() != nullptr)
    graph.torch_thread = current_torch_thread();
  const Section section;
  if (!section) return;
  const Id context = CurrentContext(section, {});
  graph.carry_before = 0;
  if (context == 0 || (context >= graphs->visits.size() && !graphs->visits.Resize(context + 1))) return;
  graphs->nodes.Add({graph.torch_thread, sequence}, context, CurrentLayer(section, context), section.recorder().now());
  Visits& visits = graphs->visits[context];
  if (visits.thread != graph.torch_thread) visits = {graph.torch_thread, 0, 0};
  if (context != graph.last_context) visits.end_of_previous = visits.end_of_latest;
  visits.end_of_latest = sequence + 1;
  graph.last_context = context;
  graph.last_node = NodeKey(graph.torch_thread, sequence);
  graph.carry_before = visits.end_of_previous;
}

void graph_internal::RecordCarry(NodeName input) {
  const Section section;
  if (!section) return;
  // A custom function collects its inputs before it makes its node, so the newest node may be another line's.
  if (CurrentContext(section, {}) != graph.last_context) return;
  graph.carry_before = 0;
  if (const NodeRing::Entry* node = graphs->nodes.Find(input)) {
    section.recorder().Carry(section.thread(), graph.last_context, {node->time, node->position});
  }
}

// The cache keeps the source too, through the cast's `grad_fn`.
void RecordCast(const void* source_impl, const void* cast_impl, bool cached) {
  ties->autocast_was_used.store(true, std::memory_order_relaxed);
  if (!cached) return;
  const Section section;
  if (!section) return;
  for (const void* tensor_impl : {source_impl, cast_impl}) {
    const Block* block = section.recorder().FindStorage(torch::AddressOf(tensor_impl));
    BlockTies* tied = block != nullptr ? ties->Of(section.recorder().ledger(), *block) : nullptr;
    if (tied != nullptr) tied->cached_until = ties->cache_clearings + 1;
  }
}

void RecordCastsCleared() {
  if (const Section section; section) ++ties->cache_clearings;
}

[[gnu::hot]] void RecordSaved(const void* tensor_impl, const void* stored, bool is_output) {
  const std::uintptr_t address = torch::AddressOf(tensor_impl);
  const Section section;
  Block* block = section ? section.recorder().FindStorage(address) : nullptr;
  if (block == nullptr) return;
  ties->TieToNode(section.recorder().ledger(), *block, graph.last_node, /*packed=*/torch::StorageOf(stored) == nullptr);
  if ((block->marks & format::kMarkSaved) != 0) return;
  if (block->kind != Kind::kMapped && block->marks == 0 &&
      (block->description.layer == 0 || !block->description.shape.known())) {
    Description description = WithShapeOf(tensor_impl, block->description);
    const auto needs_gradient = requires_grad.IfResolved();
    if (description.layer == 0 && description.use == format::Use::kUnknown && !is_output && needs_gradient != nullptr &&
        !needs_gradient(tensor_impl)) {
      description.use = format::Use::kConstant;
    }
    section.recorder().Describe(*block, description);
  }
  section.recorder().MarkSaved(*block, graph.last_context);
}

[[gnu::hot]] NodeRun::NodeRun(const void* task, const void* type, NodeName name, std::uint32_t layer)
    : running_(this_thread.node, DescribeNode(task, type, name, layer)) {}

BackwardCall::BackwardCall(const void* task) : own_task_(graph.own_task, task) {
  graph.last_context = 0;
  const Section section;
  if (!section) return;
  const Id context = CurrentContext(section, {});
  graphs->tasks.Push({task, context != 0 ? section.recorder().catalog().ContextOf(context).stack : 0});
  StartTrace(section, context);
  section.recorder().BeginBackward(section.thread(), context, /*nested=*/this_thread.node.type != nullptr);
  if (this_thread.node.type == nullptr) NoteBackward(section);
  // Memory samples are dense only at first, and building the model has used that time up. They matter most in the
  // training loop, so the first backward call makes them dense again.
  if (!std::exchange(tracer->progress.backward_has_run, true) && !tracer->progress.sampling) {
    tracer->sampler.RenewCredit();
  }
}

BackwardCall::~BackwardCall() {
  const Section section;
  if (!section) return;
  RunningTask* entry = std::ranges::find(graphs->tasks, graph.own_task, &RunningTask::task);
  if (entry != graphs->tasks.end()) graphs->tasks.Erase(entry);
  section.recorder().EndBackward(section.thread());
}

}  // namespace memtrace::shim
