#include "shim/core/context.h"

#include "shim/abi/torch.h"
#include "shim/base/modules.h"

namespace memtrace::shim {

MEMTRACE_SYMBOL Symbol<bool()> grad_mode_is_enabled("_ZN3c108GradMode10is_enabledEv");

namespace {

[[gnu::noinline]] void CaptureNative(const Section& section, NativeStack& stack) {
  if (tracer->unwind_cache.Walk(CallerRegisters(), this_thread.stack_top, stack)) return;
  section.Unlocked([&stack] {
    const std::uintptr_t top = Unwind(stack);
    // A thread that switches stacks has several tops.
    const bool same_stack = this_thread.stack_top - top < kLargestStack;
    if (!same_stack) this_thread.stack_top = top;
  });
  tracer->unwind_cache.Learn(stack);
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

}  // namespace

Id ContextWithNative(const Section& section, ContextRequest request, Digest key) {
  NativeStack stack;
  CaptureNative(section, stack);
  Id context = tracer->stacks.Recall(key.Add(stack.digest.low).Add(stack.digest.high));
  if (context == 0) {
    context = Intern(section, BuildWithNative(section, request, stack));
    tracer->stacks.Remember(key, context);
  }
  return context;
}

Id FirstContext(const Section& section, ContextRequest request, Digest key, bool large) {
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

[[gnu::hot]] Id CurrentContext(const Section& section, ContextRequest request) {
  return CurrentContextInline(section, request);
}

}  // namespace memtrace::shim
