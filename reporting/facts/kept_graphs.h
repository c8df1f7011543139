// What the trace shows of autograd graphs that outlive their step.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "reporting/model/step_clock.h"
#include "reporting/replay/observer.h"
#include "reporting/replay/process_state.h"

namespace memtrace {

class KeptGraphs final : public Observer {
 public:
  explicit KeptGraphs(const ProcessState& state) : state_(state) {}

  void OnCarry(ContextId context, Nanos age) override;
  void OnAlloc(const Block& block) override {
    if (undated_ != 0) Date(block);
  }
  void OnBackwardBegin(ContextId context) override;

  // Where a node takes an input from an earlier step's, in the order in which those lines first did so.
  [[nodiscard]] std::vector<ContextId> Extenders(const StepClock& clock) const;
  // Whether backward never ran through what was saved at this context.
  [[nodiscard]] bool NeverBackpropagated(ContextId saved_at) const;
  // Whether a block that was born then and saved at this context can only be held by a graph still.
  [[nodiscard]] bool StillHolds(ContextId saved_at, Nanos born, const StepClock& clock) const;
  [[nodiscard]] bool BackwardFollows(const StepClock& clock) const { return last_backward_call_ >= clock.end(); }
  [[nodiscard]] ContextId latest_call() const { return latest_call_; }
  // In a trace of the first release, which has no holders: a backward call whose line tells it to keep its graph, or 0.
  [[nodiscard]] ContextId retaining_call() const { return retaining_call_; }

 private:
  struct Carry {
    Nanos time = 0;
    Nanos age = 0;
  };

  void Date(const Block& next);

  const ProcessState& state_;
  // By ContextId: each carry that no later one exceeds in age. One from step to step outlasts those of an inner loop.
  SideTable<std::vector<Carry>> carries_;
  std::vector<ContextId> carriers_;
  ContextId undated_ = 0;  // of a carry since the latest allocation
  std::vector<Nanos> first_backward_calls_;
  Nanos last_backward_call_ = 0;
  SideTable<std::uint8_t> examined_;  // by ContextId
  ContextId latest_call_ = 0;
  ContextId retaining_call_ = 0;
  // Which stacks made a node that backward ran, as far as the contexts have been looked at.
  mutable SideTable<std::uint8_t> is_origin_;
  mutable std::size_t contexts_seen_ = 0;
};

}  // namespace memtrace
