// Gathers the rows of each look, and adds it to the state once it is whole.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "reporting/replay/definition_rows.h"

namespace memtrace {

class LookRows {
 public:
  LookRows(ProcessState& state, const DefinitionRows& definitions) : state_(state), definitions_(definitions) {}

  static constexpr bool Takes(format::Row row) { return row >= format::Row::kLook && row <= format::Row::kLookEnd; }
  // For a row that fits its layout. False if it names what is not defined.
  bool Apply(const RawRow& row);

 private:
  void Begin(Fields<format::Row::kLook> row);
  bool AddPath(Fields<format::Row::kLookPath> row);
  bool AddHeld(Fields<format::Row::kLookHeld> row);
  void End();

  ProcessState& state_;
  const DefinitionRows& definitions_;
  std::optional<Look> open_;  // absent while a preamble repeats one that is known
  absl::flat_hash_map<std::int64_t, Look::PathId> path_ids_;
  absl::flat_hash_set<std::int64_t> known_;
};

}  // namespace memtrace
