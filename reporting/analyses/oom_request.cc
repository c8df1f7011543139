// The causes of an OOM that lie in a request or a step which is larger than it need be.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>

#include "absl/strings/match.h"
#include "format/oom_diagnosis.h"
#include "reporting/analyses/analyses.h"
#include "reporting/analyses/oom_cause_finder.h"
#include "reporting/facts/tensors.h"

namespace memtrace {

namespace {

std::uint64_t ElementsOf(const format::Description& tensor) {
  return tensor.shape.Bytes() / std::max<std::uint64_t>(format::DtypeOf(tensor.shape.dtype()).bytes, 1);
}

}  // namespace

// Compares each block with the largest that the same operator made in the same layer in earlier steps.
void OomCauses::AddLargerStep() {
  constexpr double kClearlyLarger = 1.25;
  std::map<std::pair<LayerId, std::uint16_t>, std::int64_t> earlier;
  std::set<std::pair<std::uint16_t, std::int64_t>> seen;  // in any layer, since a model may have been made anew
  for (const OomHistory::Life& life : facts_.history.lives()) {
    if (life.device != moment_.device.device || life.born >= step_start_.event || life.op == 0 || life.is_segment)
      continue;
    std::int64_t& most = earlier[{life.layer, life.op}];
    most = std::max(most, life.size);
    seen.emplace(life.op, life.size);
  }
  const auto growth = [&](const format::Description& tensor, std::int64_t size) {
    const auto before = earlier.find({tensor.layer, tensor.op});
    return before == earlier.end() || before->second == 0 || seen.contains({tensor.op, size})
               ? 0
               : static_cast<double>(size) / static_cast<double>(before->second);
  };
  const auto growth_of = [&](const LabelledBlock& block) {
    return block.born.time < step_start_.time || IsModelState(block)
               ? 0
               : growth(block.description, block.size / block.count);
  };
  const Selection larger =
      Select(moment_, [&](const LabelledBlock& block) { return growth_of(block) >= kClearlyLarger; });
  const double of_request = growth(failure_.tensor, oom_.requested_bytes);
  const double times = of_request >= kClearlyLarger ? of_request
                       : larger.largest != nullptr  ? growth_of(*larger.largest)
                                                    : 0;
  if (times < kClearlyLarger) return;
  Saving* saving = AddWithRequest(Cause::kLargerStep, larger, 1 / times, kSetting);
  saving->times = times;
  // The first block that is larger is the nearest to where the size was decided.
  const auto first = std::ranges::min_element(larger.blocks, {}, [](const auto* block) { return block->born.time; });
  if (first == larger.blocks.end()) return;
  saving->tensor = TensorOf((*first)->description, definitions_, (*first)->context);
  found_.back().finding.site = facts_.sites.Of((*first)->context);
}

bool OomCauses::AddMathAttention() {
  const auto is_math = [](const Stack& stack) {
    return std::ranges::any_of(stack.frames, [](const Location& frame) {
      return absl::StrContains(frame.function, "_scaled_dot_product_attention_math");
    });
  };
  // Only the math backend calls this operator. A block has a C++ stack only if it is its line's first large one.
  const auto is_its_softmax = [](const TensorUsage& tensor) { return tensor.op == "aten::_safe_softmax"; };
  const bool is_request = is_math(oom_.stack) || is_its_softmax(oom_.tensor);
  std::set<std::string> lines;
  std::int64_t matrix = is_request ? oom_.requested_bytes : 0;
  if (is_request) lines.insert(oom_.site.id);
  for (const LabelledBlock& block : moment_.snapshot.blocks) {
    if (definitions_.operators[block.description.op] != "aten::_safe_softmax") continue;
    lines.insert(LineOf(block));
    matrix = std::max(matrix, block.size / block.count);
  }
  // A mask of the scores' shape has one byte for their four.
  const Selection scores = Select(moment_, [&](const LabelledBlock& block) {
    return lines.contains(LineOf(block)) && 4 * (block.size / block.count) >= matrix;
  });
  Saving* saving = is_request ? AddWithRequest(Cause::kMathAttention, scores, 0, kMistake)
                              : Add({Cause::kMathAttention, scores, {}, std::nullopt}, kMistake);
  if (saving == nullptr) return false;
  saving->fused_are_off = Counted(format::kFusedAttentionFact) == 0;
  // The backend computes in float32 whatever it is given, so the block before it shows what that was.
  const Nanos begun = scores.blocks.empty() ? oom_.time : scores.largest->born.time;
  const LabelledBlock* input = nullptr;
  for (const LabelledBlock& block : moment_.snapshot.blocks) {
    const bool is_float =
        absl::StrContains(std::string(format::DtypeOf(block.description.shape.dtype()).name), "float");
    if (!is_float || block.born.time > begun || IsModelState(block) || lines.contains(LineOf(block))) continue;
    if (input == nullptr || block.born.time > input->born.time) input = &block;
  }
  if (input != nullptr) saving->input_dtype = format::DtypeOf(input->description.shape.dtype()).name;
  return true;
}

// The request is a large tensor in another dtype, and the two would be much of the memory.
bool OomCauses::AddConvertedCopy() {
  if (oom_.tensor.op != "aten::_to_copy" || HasFound(Cause::kLogitsAndLoss)) return false;
  const Selection twins = Select(moment_, [&](const LabelledBlock& block) {
    return block.description.shape.known() && ElementsOf(block.description) == ElementsOf(failure_.tensor) &&
           block.description.shape.dtype() != failure_.tensor.shape.dtype() && !IsModelState(block);
  });
  if (twins.blocks.empty()) return false;
  const LabelledBlock* source =
      *std::ranges::max_element(twins.blocks, {}, [](const LabelledBlock* block) { return block->youngest; });
  if (3 * (source->size + oom_.requested_bytes) < oom_.live_bytes + oom_.requested_bytes) return false;
  const Selection one = SelectionOf({source}, facts_.sites);
  // It is the wider of the two that can be done without.
  Saving* saving = source->size >= oom_.requested_bytes ? Add({Cause::kConvertedCopy, one, {}, std::nullopt}, kSetting)
                                                        : AddWithRequest(Cause::kConvertedCopy, {}, 0, kSetting);
  saving->tensor = oom_.tensor;
  saving->times =
      static_cast<double>(oom_.requested_bytes) / static_cast<double>(std::max<std::int64_t>(source->size, 1));
  saving->input_dtype = format::DtypeOf(source->description.shape.dtype()).name;
  return true;
}

// The request is computed from tensors that are all far smaller, or from others of its own line and layer.
bool OomCauses::AddLargeIntermediate() {
  constexpr std::int64_t kFarLarger = 8;
  if (!facts_.IsComputed(failure_.tensor) || Joins(oom_.tensor) || oom_.live->phase == Phase::kOptimizer) return false;
  const auto is_alike = [&](const LabelledBlock& block) {
    return 4 * (block.size / block.count) >= oom_.requested_bytes && !IsModelState(block) &&
           LineOf(block) == oom_.site.id && block.description.layer == failure_.tensor.layer;
  };
  const Selection alike = Select(moment_, is_alike);
  const Selection others =
      Select(moment_, [&](const LabelledBlock& block) { return !is_alike(block) && !IsModelState(block); });
  // Many of them are the activations of many layers.
  constexpr std::size_t kMostAlike = 3;
  if (others.blocks.empty() || alike.blocks.size() > kMostAlike) return false;
  const std::int64_t input = std::max<std::int64_t>(others.largest->size / others.largest->count, 1);
  if (oom_.requested_bytes / kFarLarger < input || 3 * (alike.bytes + oom_.requested_bytes) < oom_.live_bytes)
    return false;
  const double times = static_cast<double>(oom_.requested_bytes) / static_cast<double>(input);
  AddWithRequest(IsWideProjection() ? Cause::kAllLogits : Cause::kLargeIntermediate, alike, 1 / times, kSetting)
      ->times = times;
  return true;
}

// Without autograd, a linear layer makes a row for each token that is far wider than its input, as for a vocabulary.
bool OomCauses::IsWideProjection() const {
  constexpr std::int64_t kFarWider = 8;
  const std::vector<std::int64_t> sizes = SizesOf(failure_.tensor);
  if (sizes.empty() || failure_.tensor.layer == 0 || facts_.state.context(failure_.context).grad_enabled())
    return false;
  return absl::StrContains(oom_.tensor.op, "mm") && std::ranges::any_of(weight_shapes_, [&](const auto& weight) {
           return weight.size() == 2 && weight[0] == sizes.back() && weight[0] / kFarWider >= weight[1];
         });
}

// Much of the memory is this step's tensors, and they have a first dimension in common, or a multiple of it.
void OomCauses::AddLargeBatch() {
  // A small tensor's first dimension, such as 2, would divide all others by chance.
  constexpr std::int64_t kLeastShareOfRequest = 256;
  const auto first_size = [](const format::Description& tensor) {
    const std::vector<std::int64_t> sizes = SizesOf(tensor);
    return sizes.size() < 2 ? 0 : sizes.front();
  };
  const std::int64_t of_request = first_size(failure_.tensor);
  if (oom_.live->phase == Phase::kOptimizer || HasFound(Cause::kLargerStep) || Joins(oom_.tensor)) return;
  const Selection work = Select(moment_, [&](const LabelledBlock& block) {
    const Zone zone = facts_.RoleOf(block.context).zone;
    return !IsModelState(block) && block.description.use != format::Use::kWeightCast && zone != Zone::kLoad &&
           zone != Zone::kBuild && block.youngest >= std::max(step_start_.time, failure_.before.update.time) &&
           block.size / block.count >= oom_.requested_bytes / kLeastShareOfRequest && first_size(block.description) > 0;
  });
  const bool is_batched = of_request > 0 && !weight_shapes_.contains(SizesOf(failure_.tensor));
  std::map<std::int64_t, std::int64_t> by_first_size;
  for (const LabelledBlock* block : work.blocks) by_first_size[first_size(block->description)] += block->size;
  if (is_batched) by_first_size[of_request] += oom_.requested_bytes;
  std::int64_t batch = 0;
  std::int64_t bytes = 0;
  for (const auto& [size, unused] : by_first_size) {
    if (size == 1 || (is_batched && of_request % size != 0)) continue;
    std::int64_t sum = 0;
    for (const auto& [other, held] : by_first_size) sum += other % size == 0 ? held : 0;
    if (sum > bytes) std::tie(batch, bytes) = std::pair(size, sum);
  }
  if (!oom_.tensor.module && oom_.live->phase == Phase::kUnknown && !facts_.IsComputed(failure_.tensor)) return;
  if (4 * bytes < oom_.live_bytes + oom_.requested_bytes) return;
  std::int64_t pieces = 2;
  while (pieces < batch && bytes - bytes / pieces < oom_.missing_bytes().value_or(0)) pieces *= 2;
  pieces = std::min(pieces, batch);
  std::vector<const LabelledBlock*> blocks = work.blocks;
  std::erase_if(blocks, [&](const LabelledBlock* block) { return first_size(block->description) % batch != 0; });
  const Selection part = SelectionOf(std::move(blocks), facts_.sites);
  const double scale = 1 / static_cast<double>(pieces);
  // Anything else that explains the same tensors says more.
  Saving* saving = is_batched ? AddWithRequest(Cause::kLargeBatch, part, scale, kAlwaysPossible)
                              : Add({Cause::kLargeBatch, part, {.saving_bytes = bytes - bytes / pieces}, std::nullopt},
                                    kAlwaysPossible, {.scale = scale});
  saving->batch = batch;
  saving->copies = pieces;
  saving->had_backward = std::ranges::any_of(part.blocks, &LabelledBlock::saved);
}

// The update failed before it had any temporary, so the blocks that are alive show none.
void OomCauses::AddFirstTemporaryOfUpdate() {
  const auto is_adam = [](const Location& frame) { return frame.function == "adam"; };
  if (oom_.live->phase != Phase::kOptimizer || oom_.tensor.category != Category::kTemporaries ||
      HasFound(Cause::kOptimizerTemporaries) || std::ranges::none_of(oom_.stack.frames, is_adam)) {
    return;
  }
  AddWithRequest(Cause::kOptimizerTemporaries, {}, 0, kMistake)->can_fuse = true;
}

}  // namespace memtrace
