// Finds the stretches in which a model that is being trained runs without gradients.
#pragma once

#include <cstdint>
#include <vector>

#include "reporting/facts/code_roles.h"
#include "reporting/replay/observer.h"

namespace memtrace {

// A stretch begins when a layer runs without gradients while no graph is waiting for its backward pass. It is an
// evaluation only if backward also goes through its layers at some time. A frozen backbone or a teacher has none.
class Evaluations final : public Observer {
 public:
  Evaluations(const ProcessState& state, CodeRoles& roles) : state_(state), roles_(roles) {}

  void OnAlloc(const Block& block) override {
    if (block.is_tensor()) Note(block.context, block.description.layer);
  }
  void OnOom(const OomEvent& oom) override {
    if (!oom.in_gap) Note(oom.context, oom.tensor.layer);
  }
  void OnBackwardEnd() override { graph_waits_ = open_ = false; }

  // Oldest first. Both ends are in a span.
  [[nodiscard]] std::vector<TimeSpan> Spans() const;

 private:
  struct Stretch : TimeSpan {
    LayerId last_layer = 0;
    bool trained = false;  // one of its layers had been by then
  };

  void Note(ContextId context, LayerId layer);
  void Begin();

  const ProcessState& state_;
  CodeRoles& roles_;
  std::vector<Stretch> stretches_;
  std::int64_t begun_ = 0;  // how many stretches there have been
  bool open_ = false;
  bool graph_waits_ = false;
  SideTable<std::uint8_t> trained_;    // by LayerId
  SideTable<std::int64_t> last_seen_;  // by StackId: the value of `begun_` at its latest allocation
};

bool IsWithin(Nanos time, const std::vector<TimeSpan>& spans);

}  // namespace memtrace
