#include "shim/context.h"

#include <bit>

#include "shim/hooks/torch_abi.h"
#include "shim/stacks/modules.h"

namespace memtrace::shim {
namespace {

// From this size on, `auto` takes a C++ stack once for each Python stack and power of two.
constexpr std::uint64_t kLargeBlock = 256 << 10;

MEMTRACE_SYMBOL Symbol<bool()> grad_mode_is_enabled("_ZN3c108GradMode10is_enabledEv");

[[gnu::noinline]] void CaptureNative(const Section& section, NativeStack& stack) {
  if (tracer->steps.Walk(CallerRegisters(), this_thread.stack_top, stack)) return;
  section.Unlocked([&stack] {
    const std::uintptr_t top = Unwind(stack);
    // A thread that switches stacks has several tops.
    const bool same_stack = this_thread.stack_top - top < kLargestStack;
    if (!same_stack) this_thread.stack_top = top;
  });
  tracer->steps.Learn(stack);
}

Context BuildContext(const Section& section, const ContextRequest& request) {
  Catalog& catalog = section.recorder().catalog();
  const RunningNode& node = this_thread.node;
  return {.device = request.device,
          .kind = request.kind,
          .flags = request.flags,
          .stack = tracer->stacks.BuildPython(tracer->python, catalog, node.backward_stack),
          .origin = node.origin,
          .node = node.type != nullptr ? catalog.InternText(torch::TypeNameOf(node.type)) : 0};
}

Id Intern(const Section& section, const Context& context) {
  Catalog& catalog = section.recorder().catalog();
  const Id id = catalog.InternContext(context);
  if (catalog.IsFull()) {
    section.recorder().AddProblem(format::Severity::kUnseen,
                                  "The program has too many distinct stacks to keep, so later new ones are missing.");
  }
  return id;
}

Context BuildWithNative(const Section& section, const ContextRequest& request, const NativeStack& stack) {
  PageVector<LoadedModule> modules;
  if (!modules.Resize(stack.depth)) return BuildContext(section, request);
  section.Unlocked([&] { FindModules(stack.addresses(), modules); });
  Context context = BuildContext(section, request);
  context.native = tracer->stacks.BuildMerged(tracer->python, section.recorder().catalog(),
                                              this_thread.node.backward_stack, stack.addresses(), modules);
  return context;
}

// The context of a block that has a C++ stack of its own.
[[gnu::noinline]] Id ContextWithNative(const Section& section, const ContextRequest& request, Digest key) {
  NativeStack stack;
  CaptureNative(section, stack);
  for (const std::uintptr_t address : stack.addresses()) key.Add(address);
  Id context = tracer->stacks.Recall(key.Add(stack.depth));
  if (context == 0) {
    context = Intern(section, BuildWithNative(section, request, stack));
    tracer->stacks.Remember(key, context);
  }
  return context;
}

[[gnu::noinline]] Id FirstContext(const Section& section, const ContextRequest& request, const Digest& key,
                                  bool large) {
  if (!large) {
    const Id context = Intern(section, BuildContext(section, request));
    tracer->stacks.Remember(key, context);
    return context;
  }
  NativeStack stack;
  CaptureNative(section, stack);
  const Context first = BuildWithNative(section, request, stack);
  Context later = first;
  later.flags |= format::kContextEarlierNative;
  tracer->stacks.Remember(key, Intern(section, later));
  return Intern(section, first);
}

}  // namespace

Id CurrentContext(const Section& section, const ContextRequest& wanted) {
  ContextRequest request = wanted;
  const RunningNode& node = this_thread.node;
  if (node.type != nullptr) request.flags |= format::kContextInBackward;
  if (request.kind != Kind::kHeapSample) {
    const auto is_enabled = grad_mode_is_enabled.IfResolved();
    if (is_enabled != nullptr && is_enabled()) request.flags |= format::kContextGradEnabled;
  }
  const bool may_unwind = request.native != NativeNeed::kNone && tracer->can_unwind;
  const bool large = may_unwind && request.size >= kLargeBlock;
  const std::uint64_t size_class = large ? std::bit_width(request.size) : 0;

  Digest key;
  key.Add(DeviceIndex(request.device) | static_cast<std::uint64_t>(request.kind) << 8 |
          std::uint64_t{request.flags} << 16 | size_class << 24 | std::uint64_t{node.origin} << 32);
  if (node.type != nullptr) key.Add(reinterpret_cast<std::uintptr_t>(node.type)).Add(node.backward_stack);
  const bool has_python = tracer->python.AddFramesTo(key) || node.backward_stack != 0;
  if (may_unwind &&
      (request.native == NativeNeed::kAlways || tracer->settings.native == NativeStacks::kAlways || !has_python)) {
    return ContextWithNative(section, request, key);
  }
  const Id context = tracer->stacks.Recall(key);
  return context != 0 ? context : FirstContext(section, request, key, large);
}

}  // namespace memtrace::shim
