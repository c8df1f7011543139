// The search behind FindOomCauses. Each function that is named Add... looks for one cause.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "reporting/analyses/oom_causes.h"
#include "reporting/facts/holders.h"

namespace memtrace {

class OomCauses {
 public:
  OomCauses(const Peak& moment, const OomHistory::Failure& failure);

  std::vector<FixCandidate> Find() &&;

 private:
  using Parts = std::vector<HeldPart>;

  // In oom_causes.cc: what all causes use, and the settings that would help.
  static std::vector<std::int64_t> SizesOf(const format::Description& tensor);
  void FindStep();
  [[nodiscard]] bool IsModelState(const LabelledBlock& block) const;
  [[nodiscard]] const std::string& LineOf(const LabelledBlock& block) const;
  [[nodiscard]] bool HasFound(Cause cause) const;
  [[nodiscard]] LayerId ModelOf(LayerId layer) const;
  [[nodiscard]] std::int64_t Counted(std::string_view name) const;
  Saving* Add(Advice advice, double weight, BlockChange change = {});
  Saving* AddWithRequest(Cause cause, Selection part, double scale, double weight);
  void AddSavings();
  void AddModelState();
  [[nodiscard]] std::set<std::vector<std::int64_t>> WeightShapes() const;

  // In oom_kept.cc: memory that the program keeps, and need not.
  [[nodiscard]] std::map<std::string, Parts> PartsByHolder() const;
  template <typename Accept>
  [[nodiscard]] Selection BlocksOf(const Parts& parts, Accept accept) const;
  [[nodiscard]] std::optional<Holder> HolderOf(const Selection& part) const;
  void AddLeaks();
  [[nodiscard]] std::int64_t StepsOf(const Selection& part) const;
  [[nodiscard]] bool IsCopyOfWeights(const Selection& part) const;
  void AddWhatHoldersKeep();
  void AddFailedAttempt();
  void AddStaleGradients();
  void AddIdleModel();
  void AddUntrainedModel();
  void AddLayerOutputs();
  void AddDataOnCard();
  [[nodiscard]] std::map<ContextId, std::vector<const LabelledBlock*>> BlocksByContext() const;

  // In oom_request.cc: a request or a step that is larger than it need be.
  void AddLargerStep();
  bool AddMathAttention();
  bool AddConvertedCopy();
  bool AddLargeIntermediate();
  [[nodiscard]] bool IsWideProjection() const;
  void AddLargeBatch();
  void AddFirstTemporaryOfUpdate();

  const Peak& moment_;
  const OomHistory::Failure& failure_;
  const Oom& oom_;
  ProcessFacts& facts_;
  const Definitions& definitions_;
  const Look* look_;  // null if there was none
  const std::map<std::string, Parts> by_holder_ = PartsByHolder();
  const std::map<ContextId, std::vector<const LabelledBlock*>> by_context_ = BlocksByContext();  // oldest first
  const std::set<std::vector<std::int64_t>> weight_shapes_ = WeightShapes();
  // Of the step that failed and of the one before it. They are 0 before the loop.
  Instant step_start_;
  Nanos previous_start_ = 0;
  std::vector<FixCandidate> found_;
};

}  // namespace memtrace
