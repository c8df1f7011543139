#include "shim/trace/catalog.h"

namespace memtrace::shim {

using format::Row;

Id Catalog::InternText(std::string_view text) {
  if (text.empty() || !characters_.Reserve(characters_.size() + text.size())) return 0;
  const Span span{static_cast<std::uint32_t>(characters_.size()), static_cast<std::uint32_t>(text.size())};
  const std::size_t before = texts_.size();
  const Id id = Intern(texts_, Digest().Add('t').Add(text), span);
  if (texts_.size() != before) {
    characters_.Append(text);
    text_bytes_in_rows_ += MostEncodedBytes(text);
  }
  return id;
}

Id Catalog::InternFile(std::string_view path) {
  const Id text = InternText(path.empty() ? "<unknown>" : path);
  return text == 0 ? 0 : Intern(files_, Digest().Add('f').Add(text), text);
}

Id Catalog::InternModule(std::string_view path, std::string_view build_id) {
  const Module module{InternText(path), InternText(build_id)};
  return Intern(modules_, Digest().Add('m').Add(module.path).Add(module.build_id), module);
}

Id Catalog::InternNativeFrame(Id module, std::uint64_t address) {
  return Intern(frames_, Digest().Add('n').Add(module).Add(address),
                Frame{.place = module, .native = true, .position = address});
}

Id Catalog::InternStack(Id parent, Id frame) {
  if (frame == 0) return parent;
  const Id id = Intern(stacks_, Digest().Add('s').Add(parent).Add(frame), Stack{parent, frame});
  return id != 0 ? id : parent;
}

Id Catalog::InternContext(const Context& context) {
  const auto intern = [this](const Context& value, bool even_if_full) {
    Digest key;
    key.Add('c').Add(static_cast<std::uint64_t>(value.device)).Add(static_cast<std::uint64_t>(value.kind));
    key.Add(value.flags).Add(value.stack).Add(value.native).Add(value.origin).Add(value.node).Add(value.placement);
    return Intern(contexts_, key, CountedContext{value, 0}, even_if_full);
  };
  const Id id = intern(context, false);
  return id != 0 ? id : intern({.device = context.device, .kind = context.kind}, true);
}

Id Catalog::InternPlaced(Id context, const format::Placement& placement) {
  if (context == 0 || placement == format::Placement{}) return context;
  Digest key;
  key.Add('l').Add(placement.stream).Add(placement.pool.first).Add(placement.pool.second).Add(placement.pool_stack);
  Context placed = ContextOf(context);
  placed.placement = Intern(placements_, key, placement);
  return InternContext(placed);
}

format::Placement Catalog::PlacementOf(Id context) const {
  const Id placement = context != 0 ? ContextOf(context).placement : 0;
  return placement != 0 ? placements_[placement - 1].value : format::Placement{};
}

std::string_view Catalog::TextOf(Id text) const {
  if (text == 0) return {};
  const Span span = texts_[text - 1].value;
  return {characters_.begin() + span.start, span.size};
}

void Catalog::ForgetCounts() {
  for (Entry<CountedContext>& entry : contexts_) entry.value.blocks = 0;
}

void Catalog::NoteTexts(const Frame& frame) {
  for (const Id text : {frame.function, frame.class_name, frame.source}) {
    text_bytes_in_rows_ += MostEncodedBytes(TextOf(text));
  }
}

void Catalog::NoteTexts(const CountedContext& context) {
  constexpr std::size_t kMostPlacementBytes = 96;
  text_bytes_in_rows_ += MostEncodedBytes(TextOf(context.node)) + (context.placement != 0 ? kMostPlacementBytes : 0);
}

void Catalog::DefineThoseOfLastFile(Output& output, std::uint64_t budget) {
  for (Id context = 1; context <= contexts_.size() && output.size() < budget; ++context) {
    if (contexts_[context - 1].defined_in == file_ - 1) DefineSlow(context, output);
  }
}

void Catalog::DefineSlow(Id context, Output& output) {
  contexts_[context - 1].defined_in = file_;
  const CountedContext& value = contexts_[context - 1].value;
  for (const Id stack : {value.stack, value.native, value.origin}) DefineStack(stack, output);
  DefineStandIns(output);
  output.Write<Row::kContext>(context, value.device, value.kind, value.stack, value.native, value.origin, value.flags,
                              TextOf(value.node), value.blocks);
  if (value.placement == 0) return;
  const format::Placement placement = PlacementOf(context);
  DefineStack(placement.pool_stack, output);
  output.Write<Row::kPlacement>(context, placement.stream, placement.pool.first, placement.pool.second,
                                placement.pool_kind, placement.pool_stack);
}

void Catalog::DefineStack(Id stack, Output& output) {
  undefined_stacks_.Clear();
  for (; IsNewInFile(stacks_, stack); stack = ParentOf(stack)) {
    if (!undefined_stacks_.Push(stack)) output.Fail("the trace", ENOMEM);
  }
  for (; !undefined_stacks_.empty(); undefined_stacks_.Pop()) {
    const Id id = undefined_stacks_.back();
    DefineFrame(InnermostFrame(id), output);
    output.Write<Row::kStack>(id, ParentOf(id), InnermostFrame(id));
  }
}

void Catalog::DefineFrame(Id id, Output& output) {
  if (!IsNewInFile(frames_, id)) return;
  const Frame& frame = FrameOf(id);
  if (frame.native) {
    if (IsNewInFile(modules_, frame.place)) {
      const Module module = modules_[frame.place - 1].value;
      output.Write<Row::kModule>(frame.place, TextOf(module.path), TextOf(module.build_id));
    }
    output.Write<Row::kNativeFrame>(id, frame.place, frame.position);
  } else {
    if (IsNewInFile(files_, frame.place)) output.Write<Row::kFile>(frame.place, PathOf(frame.place));
    output.Write<Row::kPythonFrame>(id, frame.place, frame.position, TextOf(frame.function), TextOf(frame.class_name),
                                    TextOf(frame.source), frame.scope);
    if (frame.stand_in != 0) undefined_stand_ins_.Push(id);
  }
}

}  // namespace memtrace::shim
