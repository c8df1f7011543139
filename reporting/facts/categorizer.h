// Sorts tensor storage into parameters, gradients, optimizer state, activations, inputs, temporaries and other.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "reporting/facts/category_timeline.h"
#include "reporting/facts/code_roles.h"
#include "reporting/model/report.h"
#include "reporting/replay/observer.h"
#include "reporting/replay/process_state.h"

namespace memtrace {

// A block's category depends on its fate: whether it is saved for backward, and whether it outlives the backward call
// or optimizer step that made it. So its label is final once this has seen the block's free, or the replay has ended.
class Categorizer final : public Observer {
 public:
  enum class Label : std::uint8_t {
    kOther,
    kParameter,
    kGradient,
    kOptimizerState,
    kActivation,
    kInput,
    kTemporary,
    kLoaded,       // read from a checkpoint, and not made a parameter
    kWeightCast,   // autocast's copy of a parameter
    kAccumulated,  // replaces a smaller block from the same line, as `x = torch.cat([x, new])` does
    // These may still change.
    kScratch,  // a temporary, unless its library keeps it
    kMadeInModule,
    kMadeInPlainCode,
    kMadeBlank,
    kMadeInBackward,
    kMadeInOptimizer,
  };

  // Of one device's tensors, over the detail that was replayed.
  struct Highs {
    CategoryBytes by_category{};                              // exact for parameters, gradients and optimizer state
    std::array<std::int64_t, kPhaseNames.size()> by_phase{};  // all tensors, at an allocation of that phase
    std::int64_t without_loaded = 0;                          // all tensors but unused ones from a checkpoint
  };

  Categorizer(const ProcessState& state, CodeRoles& roles)
      : state_(state), roles_(roles), devices_(format::kMaxCudaDevices + 1) {}

  // Of a live block.
  [[nodiscard]] Label LabelOf(const Block& block) const {
    return block.is_tensor() ? labels_.Get(block.index) : Label::kOther;
  }
  // Of the block of the latest OnFree.
  [[nodiscard]] Label label_of_freed() const { return label_of_freed_; }
  [[nodiscard]] Category CategoryOf(const Block& block, Label label) const;
  // Of a block that was asked for and refused.
  [[nodiscard]] Category CategoryOf(const OomEvent& oom) const;
  [[nodiscard]] bool IsParameterSize(std::int64_t size) const { return parameter_sizes_.contains(size); }
  // The most parameters of this size that were alive at once.
  [[nodiscard]] std::int64_t ParametersOfSize(std::int64_t size) const;
  [[nodiscard]] const Highs& highs(int device) const { return devices_[device + 1].highs; }
  [[nodiscard]] const CategoryTimeline& timeline() const { return timeline_; }

  void OnPreamble(const Preamble& preamble) override;
  void OnRepeats(const Repeats& repeats) override;
  void OnAlloc(const Block& block) override;
  void OnFree(const Block& block) override;
  void OnSaved(const Block& block) override;
  void OnParameter(const Block& block, std::int64_t offset, std::int64_t size) override;
  void OnDescribed(const Block& block, std::int64_t offset, const format::Description& description) override;
  void OnBackwardBegin(ContextId context) override;
  void OnBackwardEnd() override;
  void OnShutdown() override;

 private:
  struct Device {
    CategoryBytes live{};
    std::int64_t loaded = 0;
    Highs highs;
  };
  // Blocks whose category is settled by surviving. An index is listed once, whichever block has it by then.
  struct Waiting {
    std::vector<std::uint32_t> indexes;
    SideTable<std::uint8_t> listed;
  };
  struct Census {
    std::int64_t live = 0;
    std::int64_t most = 0;
  };
  // When a stack's latest two runs of allocations began.
  struct LatestTicks {
    std::int64_t last = 0;
    std::int64_t before_last = 0;
  };

  // A stack's largest live block, and how many times in a row a larger one has taken its place.
  struct Largest {
    std::uint32_t index = 0;
    std::int64_t tick = -1;
    int replacements = 0;
  };

  [[nodiscard]] Label FirstLabel(const Block& block, const Role& role) const;
  bool Accumulates(const Block& block, StackId stack);

  static Category CategoryOf(Label label);
  [[nodiscard]] bool WasShortLived(const Block& block);
  void CountParameters(std::int64_t size, std::int64_t count);
  void Admit(const Block& block, Label label);
  void Count(const Block& block, std::int64_t bytes);
  void Relabel(const Block& block, Label label);
  void Promote(Waiting& waiting, Label from, Label to);
  void EndOptimizerStep();
  void Sample();

  const ProcessState& state_;
  CodeRoles& roles_;
  SideTable<Label> labels_;  // by Block::index
  Label label_of_freed_ = Label::kOther;
  std::vector<Device> devices_;
  CategoryTimeline timeline_;
  Waiting gradients_;
  Waiting optimizer_state_;
  std::int32_t optimizer_thread_ = 0;
  absl::flat_hash_map<std::int64_t, Census> parameter_sizes_;
  SideTable<LatestTicks> plain_allocations_;  // by StackId
  SideTable<Largest> largest_;                // by StackId
  StackId stack_ = 0;                         // of the latest allocation
  std::int64_t stack_since_ = 0;              // the tick of the first allocation in a row there
  std::int64_t model_since_ = 0;              // the tick of the first allocation in forward, backward or an optimizer
};

}  // namespace memtrace
