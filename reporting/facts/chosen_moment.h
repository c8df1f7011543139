// What one process had alive at a moment that the user chose.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "reporting/facts/process_reader.h"
#include "reporting/facts/snapshot.h"

namespace memtrace {

// The replay goes on past the moment, because a block's category depends on what becomes of it.
class ChosenMoment final : public Observer {
 public:
  struct Target {
    Nanos time = 0;  // events at this very time are included
    // A long run's report has the start of only every so many steps. The rest are counted from the one that begins
    // just after `time`.
    CallTree::NodeId loop = CallTree::kRoot;
    std::int64_t further_steps = 0;
    bool before_shutdown = false;  // the moment is the start of Python's shutdown, if that comes first
  };

  ChosenMoment(ProcessReader& reader, Target target) : reader_(reader), target_(target) { reader.guest.Admit(*this); }

  void BeforeBlocksReplaced() override;
  void OnPreamble(const Preamble& preamble) override;
  void LimitRepeats(RepeatLimit& limit) override;
  void OnAlloc(const Block& /*block*/) override { Pass(reader_.state.now.tick - 1); }
  void OnFree(const Block& block) override;
  void OnBackwardBegin(ContextId /*context*/) override { Pass(reader_.state.now.tick); }
  void OnStepMark() override { Pass(reader_.state.now.tick); }
  void OnShutdown() override;

  // These are for when the replay has ended.
  [[nodiscard]] Instant instant() const { return found_.value_or(Instant{target_.time, reader_.state.now.tick}); }
  // False if the events around the moment were dropped, and instant() is the nearest that is known.
  [[nodiscard]] bool exact() const { return exact_; }
  [[nodiscard]] Snapshot TensorsOn(int device) const;

 private:
  // `tick` is the last before the current event.
  void Pass(std::int64_t tick);
  void Keep(const Block& block, Categorizer::Label label);

  ProcessReader& reader_;
  Target target_;
  std::optional<std::int64_t> visits_wanted_;  // of the loop's head
  std::optional<Instant> found_;
  bool exact_ = true;
  bool at_next_preamble_ = false;
  bool has_seen_turns_after_ = false;
  std::vector<Lookback> devices_ = std::vector<Lookback>(format::kMaxCudaDevices + 1);
};

}  // namespace memtrace
