#include "reporting/analyses/oom_causes.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <variant>

#include "absl/strings/numbers.h"
#include "format/oom_diagnosis.h"
#include "reporting/analyses/analyses.h"
#include "reporting/analyses/oom_cause_finder.h"
#include "reporting/facts/tensors.h"

namespace memtrace {

OomCauses::OomCauses(const Peak& moment, const OomHistory::Failure& failure)
    : moment_(moment),
      failure_(failure),
      oom_(*moment.oom),
      facts_(moment.facts),
      definitions_(facts_.state.definitions),
      look_(LookAfter(oom_, facts_, moment.process)) {
  FindStep();
}

std::vector<FixCandidate> OomCauses::Find() && {
  AddLeaks();
  AddWhatHoldersKeep();
  AddFailedAttempt();
  AddStaleGradients();
  AddIdleModel();
  AddUntrainedModel();
  AddLargerStep();
  const bool is_attention = AddMathAttention();
  AddSavings();
  AddLayerOutputs();
  AddDataOnCard();
  if (!is_attention && !AddConvertedCopy() && !AddLargeIntermediate()) AddLargeBatch();
  AddFirstTemporaryOfUpdate();
  AddModelState();
  return std::move(found_);
}

// Empty if they are not known.
std::vector<std::int64_t> OomCauses::SizesOf(const format::Description& tensor) {
  std::vector<std::int64_t> sizes;
  tensor.shape.ForEachSize([&sizes](std::uint64_t size) { sizes.push_back(static_cast<std::int64_t>(size)); });
  return sizes;
}

// Work after the loop counts as one more step, and so does an evaluation that follows an update.
void OomCauses::FindStep() {
  if (facts_.loops.empty() || oom_.time < facts_.loops.front().times.start()) return;
  const Loop& loop = facts_.loops.front();
  const std::int64_t step = oom_.live->step.value_or(loop.times.steps());
  step_start_ = {.time = loop.times.StartOf(step), .event = loop.clock.StartOf(step)};
  previous_start_ = step > 0 ? loop.times.StartOf(step - 1) : step_start_.time;
  if (oom_.live->phase == Phase::kEvaluation && failure_.before.update.time > step_start_.time)
    previous_start_ = std::exchange(step_start_, failure_.before.update).time;
}

bool OomCauses::IsModelState(const LabelledBlock& block) const {
  return moment_.Is(block, Category::kParameters) || moment_.Is(block, Category::kGradients) ||
         moment_.Is(block, Category::kOptimizer) || block.description.use == format::Use::kBuffer;
}

const std::string& OomCauses::LineOf(const LabelledBlock& block) const { return facts_.sites.Of(block.context).id; }

bool OomCauses::HasFound(Cause cause) const {
  return std::ranges::any_of(found_, [cause](const FixCandidate& other) { return other.finding.cause == cause; });
}

LayerId OomCauses::ModelOf(LayerId layer) const {
  const std::vector<LayerId> lineage = layer != 0 ? LineageOf(layer, definitions_) : std::vector<LayerId>();
  return lineage.empty() ? 0 : lineage.front();
}

// The library records these at the latest OOM. -1 if it did not.
std::int64_t OomCauses::Counted(std::string_view name) const {
  const auto fact = facts_.state.facts.find(std::string(name));
  std::int64_t count = 0;
  const bool is_latest = look_ != nullptr && &oom_ == &moment_.process.ooms.back();
  return is_latest && fact != facts_.state.facts.end() && absl::SimpleAtoi(fact->second, &count) ? count : -1;
}

// Null if there is nothing to free.
Saving* OomCauses::Add(Advice advice, double weight, BlockChange change) {
  if (advice.part.site == nullptr) return nullptr;
  if (advice.figures.saving_bytes == 0) advice.figures.saving_bytes = advice.part.bytes;
  change.blocks = advice.part.blocks;
  change.saves_bytes = advice.figures.saving_bytes;
  found_.push_back({FindingOf(std::move(advice), moment_), std::move(change), weight});
  return &std::get<Saving>(found_.back().finding.figures);
}

// For a change that shrinks the failed request too. It is put at the request's line.
Saving* OomCauses::AddWithRequest(Cause cause, Selection part, double scale, double weight) {
  part.site = &oom_.site;
  part.bytes += oom_.requested_bytes;
  const Saving figures{.saving_bytes = std::llround(static_cast<double>(part.bytes) * (1 - scale))};
  Saving* saving = Add({cause, part, figures, std::nullopt}, weight, {.scale = scale, .request_scale = scale});
  saving->tensor = oom_.tensor;
  return saving;
}

void OomCauses::AddSavings() {
  const std::int64_t modules = Counted(format::kModulesRunFact);
  const bool in_eval_mode = modules > 0 && Counted(format::kModulesInEvalModeFact) == modules;
  const bool has_trained = failure_.before.backward.time != 0;
  const bool will_train = !has_trained && Counted(format::kOptimizersFact) != 0 && oom_.live->step.value_or(0) < 2;
  for (Advice& advice : AdviceAt(moment_)) {
    if (advice.figures.saving_bytes <= 0) continue;
    double weight = kTradeOff;
    BlockChange change;
    advice.figures.in_eval_mode = in_eval_mode;
    if (advice.cause == Cause::kNoGrad) {
      if (will_train || oom_.live->phase == Phase::kBackward || oom_.live->phase == Phase::kOptimizer) continue;
      const bool follows_training = has_trained && oom_.live->step.value_or(moment_.process.steps.count) >= 2;
      if (in_eval_mode || follows_training || oom_.live->step.value_or(0) >= 2) weight = kMistake;
    } else if (advice.cause == Cause::kActivationCheckpointing) {
      advice.figures.switched_on = Counted(format::kModulesWithCheckpointingFact) > 0;
      if (advice.figures.switched_on && will_train) weight = kMistake;
    } else if (advice.cause == Cause::kGatheredResults) {
      weight = kMistake;
      advice.holder = HolderOf(advice.part);
      change.request_scale = Joins(oom_.tensor) ? 0 : 1;
    } else if (advice.cause == Cause::kCheckpointLoad) {
      weight = kWaste;
    } else if (advice.cause == Cause::kOptimizerTemporaries) {
      const bool removes_request = advice.figures.can_fuse && oom_.tensor.category == Category::kTemporaries;
      weight = removes_request ? kMistake : kSetting;
      change.request_scale = removes_request ? 0 : 1;
    } else {
      weight = kSetting;
    }
    Add(std::move(advice), weight, change);
  }
}

// Where the model's own state is most of the memory, no change to the batch can help.
void OomCauses::AddModelState() {
  const Selection all = Select(moment_, [this](const LabelledBlock& block) { return IsModelState(block); });
  if (2 * all.bytes <= oom_.live_bytes + oom_.requested_bytes) return;
  const Selection state =
      Select(moment_, [this](const LabelledBlock& block) { return moment_.Is(block, Category::kOptimizer); });
  const bool of_optimizer = 4 * state.bytes >= all.bytes;
  const Selection& part = of_optimizer ? state : all;
  const double scale = of_optimizer ? 0.25 : 0.5;
  const Saving figures{.saving_bytes = std::llround(static_cast<double>(part.bytes) * (1 - scale))};
  Saving* saving = Add({Cause::kModelState, part, figures, std::nullopt}, kLastResort, {.scale = scale});
  if (saving == nullptr) return;
  saving->part_bytes = all.bytes;
  saving->tensor.category = of_optimizer ? Category::kOptimizer : Category::kParameters;
}

std::set<std::vector<std::int64_t>> OomCauses::WeightShapes() const {
  std::set<std::vector<std::int64_t>> shapes;
  for (const LabelledBlock& block : moment_.snapshot.blocks) {
    if (block.description.shape.known() && moment_.Is(block, Category::kParameters))
      shapes.insert(SizesOf(block.description));
  }
  return shapes;
}

std::vector<FixCandidate> FindOomCauses(const Peak& moment, const OomHistory::Failure& failure) {
  return OomCauses(moment, failure).Find();
}

}  // namespace memtrace
