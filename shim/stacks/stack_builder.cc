#include "shim/stacks/stack_builder.h"

#include <array>

#include "shim/stacks/python_code.h"

namespace memtrace::shim {
namespace {

constexpr std::size_t kMostRemembered = 340'000;  // just below a doubling of the table

// `frames` has the innermost first.
Id PushFrames(Catalog& catalog, Id stack, const PageVector<Id>& frames) {
  for (std::size_t i = frames.size(); i > 0; --i) stack = catalog.InternStack(stack, frames[i - 1]);
  return stack;
}

}  // namespace

void StackBuilder::Remember(const Digest& key, Id context) {
  if (entries_.size() == kMostRemembered) {
    contexts_ = {};
    entries_.Clear();
  }
  if (entries_.Push({key, entry_count_++})) contexts_.Insert(key, context);
}

void StackBuilder::ForgetCode(const void* code) {
  const auto address = reinterpret_cast<std::uintptr_t>(code);
  const Code* known = codes_.Find(address);
  if (known == nullptr) return;
  for (; !entries_.empty() && entries_.back().number >= known->first_entry; entries_.Pop()) {
    contexts_.Erase(entries_.back().key);
  }
  codes_.Erase(address);
}

Id StackBuilder::BuildPython(const Python& python, Catalog& catalog, Id base) {
  python.ListFrames(frames_);
  python_ids_.Clear();
  for (const PythonFrame& frame : frames_) python_ids_.Push(InternFrame(python, catalog, frame));
  return PushFrames(catalog, base, python_ids_);
}

Id StackBuilder::InternFrame(const Python& python, Catalog& catalog, const PythonFrame& frame) {
  const PythonLayout& layout = python.layout();
  const auto string_at = [&](std::size_t field) { return StringOf(layout, Load<const void*>(frame.code, field)); };
  const auto address = reinterpret_cast<std::uintptr_t>(frame.code);
  const Code* code = codes_.Find(address);
  if (code == nullptr) {
    code = codes_.Insert(address, {.file = catalog.InternFile(Absolute(string_at(layout.filename).view()).view()),
                                   .function = catalog.InternText(string_at(layout.name).view()),
                                   .first_entry = entry_count_});
    if (code == nullptr) return 0;
  }
  const int line = std::max(LineOf(layout, frame.code, frame.offset), 0);
  const Frame known{
      .place = code->file, .native = false, .position = static_cast<std::uint64_t>(line), .function = code->function};
  return catalog.InternPythonFrame(known, [&](Frame& added) {
    const std::string_view content = sources_.Content(added.place, catalog.PathOf(added.place));
    added.source = catalog.InternText(SourceLine(content, line));
    added.scope = EnclosingScope(content, line);
    added.class_name = layout.qualified_name != kAbsent
                           ? catalog.InternText(ClassInQualifiedName(string_at(layout.qualified_name).view()))
                           : catalog.InternText(EnclosingClass(content, Load<int>(frame.code, layout.first_line)));
  });
}

// Each native frame of the evaluator stands for the Python frames up to one that was called from C.
Id StackBuilder::BuildMerged(const Python& python, Catalog& catalog, Id base, std::span<const std::uintptr_t> addresses,
                             std::span<const LoadedModule> modules) {
  static constexpr char kInThisLibrary = 0;
  const Definition& evaluator = python.evaluator();
  const std::size_t python_count = std::min(frames_.size(), python_ids_.size());
  std::size_t next_python = 0;
  merged_ids_.Clear();
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    const LoadedModule& module = modules[i];
    if (addresses[i] - reinterpret_cast<std::uintptr_t>(evaluator.address) < evaluator.size) {
      for (bool entered = false; !entered && next_python < python_count; ++next_python) {
        merged_ids_.Push(python_ids_[next_python]);
        entered = frames_[next_python].from_native;
      }
    } else if (!module.Holds(evaluator.address) && !module.Holds(&kInThisLibrary) && addresses[i] > module.base) {
      const std::uint64_t address = std::min(addresses[i] - 1 - module.base, format::kLargestInteger);
      merged_ids_.Push(catalog.InternNativeFrame(InternModule(catalog, module), address));
    }
  }
  for (; next_python < python_count; ++next_python) merged_ids_.Push(python_ids_[next_python]);
  return PushFrames(catalog, base, merged_ids_);
}

Id StackBuilder::InternModule(Catalog& catalog, const LoadedModule& module) const {
  if (!module.known) return 0;
  Text<132> build_id;
  for (const char byte : module.build_id) build_id.Add(Padded{static_cast<unsigned char>(byte), 2, 16});
  std::array<char, 4096> program{};
  const std::string_view path = module.path.empty() ? ReadLink("/proc/self/exe", program) : module.path;
  return catalog.InternModule(Absolute(path).view(), build_id.view());
}

Path StackBuilder::Absolute(std::string_view path) const {
  if (path.empty() || path.starts_with('/') || path.starts_with('<')) return Path::Of(path);
  if (path.starts_with("./")) path.remove_prefix(2);
  return Path::Of(folder_, folder_.view().ends_with('/') ? "" : "/", path);
}

}  // namespace memtrace::shim
