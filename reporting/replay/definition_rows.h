// Applies the rows that define things, and translates the trace's ids.
#pragma once

#include <cstdint>

#include "reporting/read/row_reader.h"
#include "reporting/replay/id_map.h"
#include "reporting/replay/live_blocks.h"
#include "reporting/replay/process_state.h"

namespace memtrace {

constexpr bool IsDevice(std::int64_t device) {
  return device >= format::kCpuDevice && device < format::kMaxCudaDevices;
}

class DefinitionRows {
 public:
  DefinitionRows(ProcessState& state, LiveBlocks& blocks);

  // For a definition that fits its layout. False if it names what is not defined.
  bool Apply(const RawRow& row);

  // IdMap::kAbsent if it is not defined.
  [[nodiscard]] ContextId FindContext(std::int64_t id) const { return contexts_.Find(id); }

 private:
  bool DefineContext(Fields<format::Row::kContext> row);
  bool Place(Fields<format::Row::kPlacement> row);
  void LearnFact(Fields<format::Row::kFact> row);

  ProcessState& state_;
  LiveBlocks& blocks_;
  IdMap files_;
  IdMap modules_;
  IdMap frames_;
  IdMap stacks_;
  IdMap contexts_;
};

// Once for each problem, and no more than a reader could use.
void AddProblem(ProcessState& state, problem::InProcess problem, bool lost_events);

}  // namespace memtrace
