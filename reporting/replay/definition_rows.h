// Applies the rows that define things, and translates the trace's ids.
#pragma once

#include <cstdint>
#include <optional>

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

  // For rows 20 to 28. False if a field is missing, of the wrong type, or names what is not defined.
  bool Apply(const RawRow& row);

  // IdMap::kAbsent if it is not defined.
  [[nodiscard]] ContextId FindContext(std::int64_t id) const { return contexts_.Find(id); }

 private:
  bool DefineFrame(const RawRow& row);
  bool DefineStack(const RawRow& row);
  bool DefineContext(const RawRow& row);
  bool LearnFact(const RawRow& row);
  bool NoteProblem(const RawRow& row);

  ProcessState& state_;
  LiveBlocks& blocks_;
  IdMap files_;
  IdMap modules_;
  IdMap frames_;
  IdMap stacks_;
  IdMap contexts_;
};

// Once for each sentence, and no more than a reader could use.
void AddProblem(ProcessState& state, Problem problem);

}  // namespace memtrace
