// The part of the catalog that is learnt after its first use: the names of layers and operators, and the lines behind
// code that has no file of the user's.
#include <algorithm>
#include <limits>

#include "shim/trace/catalog.h"

namespace memtrace::shim {

using format::Row;

void Catalog::NameLayer(Id layer, Id parent, std::string_view name, Output& output) {
  const Id text = InternText(name);
  Entry<Layer>& entry = layers_[layer - 1];
  Layer& value = entry.value;
  if (value.named && value.parent == parent && value.name == text) return;
  value = {value.class_name, value.caller, true, parent, text};
  longest_layer_text_ = std::max(longest_layer_text_, MostEncodedBytes(name));
  // Even one without a block is written, since compiled code can refer to it by its path.
  entry.defined_in = 0;
  DefineLayerSlow(layer, output);
}

// A layer may come before its parent and its caller, which lets the two refer to each other.
void Catalog::DefineLayerSlow(Id layer, Output& output) {
  undefined_layers_.Push(layer);
  while (!undefined_layers_.empty()) {
    const Id id = undefined_layers_.back();
    undefined_layers_.Pop();
    if (!IsNewInFile(layers_, id)) continue;
    const Layer& value = LayerOf(id);
    if (value.named) {
      output.Write<Row::kLayer>(id, TextOf(value.class_name), value.caller, value.parent, TextOf(value.name));
    } else {
      output.Write<Row::kLayer>(id, TextOf(value.class_name), value.caller);
    }
    undefined_layers_.Push(value.parent);
    undefined_layers_.Push(value.caller);
  }
}

std::uint16_t Catalog::InternOperator(std::string_view name, Output& output) {
  const Id text = InternText(name);
  const auto index = static_cast<std::size_t>(std::ranges::find(operators_, text) - operators_.begin());
  if (index == operators_.size()) {
    if (text == 0 || index == std::numeric_limits<std::uint16_t>::max() || !operators_.Push(text)) return 0;
    output.Write<Row::kOperator>(index + 1, name);
  }
  return static_cast<std::uint16_t>(index + 1);
}

void Catalog::DefineOperators(Output& output) const {
  for (std::size_t i = 0; i < operators_.size(); ++i) output.Write<Row::kOperator>(i + 1, TextOf(operators_[i]));
}

void Catalog::SetStandIn(Id frame, Id stack, Id layer_path, Output& output) {
  Entry<Frame>& entry = frames_[frame - 1];
  entry.value.stand_in = stack;
  entry.value.layer_path = layer_path;
  text_bytes_in_rows_ += MostEncodedBytes(TextOf(layer_path));
  if (entry.defined_in == 0) return;
  if (entry.defined_in == file_) undefined_stand_ins_.Push(frame);
  DefineFrame(frame, output);
  DefineStandIns(output);
}

void Catalog::DefineStandIns(Output& output) {
  while (!undefined_stand_ins_.empty()) {
    const Id id = undefined_stand_ins_.back();
    undefined_stand_ins_.Pop();
    const Frame& frame = FrameOf(id);
    DefineStack(frame.stand_in, output);
    output.Write<Row::kStandIn>(id, frame.stand_in, TextOf(frame.layer_path));
  }
}

void Catalog::ReplaceFrame(Id id, const Frame& frame, Output& output) {
  frames_[id - 1].value = frame;
  NoteTexts(frame);
  if (std::exchange(frames_[id - 1].defined_in, 0) != 0) DefineFrame(id, output);
}

}  // namespace memtrace::shim
