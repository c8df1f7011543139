#include "shim/objects/roots.h"

#include "shim/objects/at_exit.h"

namespace memtrace::shim {
namespace {

using format::PathStep;

// An outer function's name for something is preferred to an inner one's, unless its path is longer by this much.
constexpr std::uint32_t kLevelsPerFrame = 4;

// Visits the (name, dictionary) of each imported module.
void ForEachModule(Visitor<void(Object, Object)> visit) {
  ForEachItem(interpreter.modules(), [&](Object name, Object module) {
    if (IsInstance(module, interpreter.module_type)) visit(name, DictOf(module));
    return true;
  });
}

// `module` is null for the main program, whose names need no prefix.
void AddGlobals(Walk& walk, Object module, Object globals) {
  for (const bool hidden : {false, true}) {
    ForEachItem(globals, [&](Object name, Object value) {
      if (AsciiOf(name).starts_with('_') == hidden) walk.AddRoot({PathStep::kGlobal, name, module}, value);
      return !walk.IsOver();
    });
  }
}

// `self` says less than any other name.
void AddVariables(Walk& walk, FrameView frame, bool self) {
  ForEachVariable(frame, [&](Object name, Object value) {
    if ((AsciiOf(name) == "self") == self) walk.AddRoot({PathStep::kLocal, name, frame.code}, value);
  });
}

bool IsOwn(FrameView frame) { return IsOwnFile(Load<Object>(frame.code, interpreter.layout.filename)); }

void SpreadFromFrames(Walk& walk, std::span<const FrameView> frames, bool own) {
  for (const bool self : {false, true}) {
    for (const FrameView& frame : frames) {
      if (walk.IsOver() || IsOwn(frame) != own) continue;
      const std::size_t before = walk.nodes().size();
      AddVariables(walk, frame, self);
      if (walk.nodes().size() != before) walk.Spread(kLevelsPerFrame);
    }
    walk.Spread(2 * kLevelsPerFrame);
  }
  walk.Spread();
}

}  // namespace

void SpreadFromOwnCode(Walk& walk, std::span<const FrameView> frames) {
  walk.Fence(interpreter.modules());
  ForEachItem(interpreter.modules(), [&walk](Object /*name*/, Object module) {
    if (!IsInstance(module, interpreter.module_type)) return true;
    walk.Fence(module);
    walk.Fence(DictOf(module));
    return true;
  });
  AddGlobals(walk, nullptr, DictOf(ItemOf(interpreter.modules(), "__main__")));
  for (const FrameView& frame : frames) {
    // Code that exec() runs has globals of no module.
    if (walk.HasSeen(GlobalsOf(frame)) || !IsOwn(frame)) continue;
    walk.Fence(GlobalsOf(frame));
    AddGlobals(walk, nullptr, GlobalsOf(frame));
  }
  ForEachModule([&walk](Object name, Object globals) {
    if (!walk.IsOver() && IsOwnFile(ItemOf(globals, "__file__"))) AddGlobals(walk, name, globals);
  });
  SpreadFromFrames(walk, frames, /*own=*/true);
}

void SpreadFromLibraryFrames(Walk& walk, std::span<const FrameView> frames) {
  SpreadFromFrames(walk, frames, /*own=*/false);
}

void SpreadFromLibraries(Walk& walk) {
  const Walk::NodeId at_exit = walk.AddNativeOwner(format::kAtExitRoot);
  if (at_exit != 0) ForEachAtExitObject([&](Object kept) { walk.AddChild(at_exit, kept); });
  ForEachModule([&walk](Object name, Object globals) { AddGlobals(walk, name, globals); });
  walk.Spread();
}

}  // namespace memtrace::shim
