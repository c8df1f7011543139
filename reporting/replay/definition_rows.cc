#include "reporting/replay/definition_rows.h"

#include <algorithm>

namespace memtrace {
namespace {

using format::Row;

constexpr std::uint32_t kAbsent = IdMap::kAbsent;

// Each file defines again what it uses, and the first definition stands.
template <typename T>
bool Define(IdMap& ids, std::vector<T>& table, std::int64_t id, T value) {
  if (ids.Find(id) == kAbsent) {
    ids.Insert(id, static_cast<std::uint32_t>(table.size()));
    table.push_back(std::move(value));
  }
  return id > 0;
}

}  // namespace

DefinitionRows::DefinitionRows(ProcessState& state, LiveBlocks& blocks) : state_(state), blocks_(blocks) {
  for (IdMap* ids : {&files_, &modules_, &frames_, &stacks_, &contexts_}) ids->Insert(0, 0);
}

bool DefinitionRows::Apply(const RawRow& row) {
  Definitions& definitions = state_.definitions;
  const auto& n = row.numbers;
  switch (static_cast<Row>(n[0])) {
    case Row::kFile:
      return row.Has(3, 0b100) && Define(files_, definitions.files, n[1], row.texts[2]);
    case Row::kModule:
      return row.Has(4, 0b1100) && Define(modules_, definitions.modules, n[1], {row.texts[2], row.texts[3]});
    case Row::kPythonFrame:
    case Row::kNativeFrame:
      return DefineFrame(row);
    case Row::kStack:
      return DefineStack(row);
    case Row::kContext:
      return DefineContext(row);
    case Row::kDevice:
      if (!row.Has(5, 0b1100) || !IsDevice(n[1])) return false;
      blocks_.Name(static_cast<int>(n[1]));
      state_.cards[static_cast<int>(n[1])] = {row.texts[2], row.texts[3],
                                              std::clamp<std::int64_t>(n[4], -1, kMaxBytes)};
      return true;
    case Row::kFact:
      return LearnFact(row);
    default:
      return NoteProblem(row);
  }
}

bool DefinitionRows::DefineFrame(const RawRow& row) {
  const auto& n = row.numbers;
  Frame frame{.native = static_cast<Row>(n[0]) == Row::kNativeFrame};
  if (!(frame.native ? row.Has(4) : row.Has(7, 0b1110000))) return false;
  if (frame.native) {
    frame.module = modules_.Find(n[2]);
    frame.address = static_cast<std::uint64_t>(n[3]);
  } else {
    frame.file = files_.Find(n[2]);
    frame.line = std::clamp<std::int64_t>(n[3], 0, kMaxCount);
    frame.function = row.texts[4];
    frame.class_name = row.texts[5];
    frame.source = row.texts[6];
    if (row.Has(8, 0b1110000)) frame.scope = n[7];
  }
  return frame.module != kAbsent && frame.file != kAbsent &&
         Define(frames_, state_.definitions.frames, n[1], std::move(frame));
}

bool DefinitionRows::DefineStack(const RawRow& row) {
  if (!row.Has(4)) return false;
  const StackNode node{stacks_.Find(row.numbers[2]), frames_.Find(row.numbers[3])};
  return node.parent != kAbsent && node.frame != kAbsent &&
         Define(stacks_, state_.definitions.stacks, row.numbers[1], node);
}

bool DefinitionRows::DefineContext(const RawRow& row) {
  const auto& n = row.numbers;
  if (!row.Has(10, 1U << 8) || !IsDevice(n[2]) || n[3] < 0 || n[3] > static_cast<int>(format::Kind::kHeapSample)) {
    return false;
  }
  Context context{.device = static_cast<int>(n[2]),
                  .kind = static_cast<format::Kind>(n[3]),
                  .flags = static_cast<std::uint8_t>(n[7]),
                  .stack = stacks_.Find(n[4]),
                  .native = stacks_.Find(n[5]),
                  .origin = stacks_.Find(n[6]),
                  .node = row.texts[8]};
  if (context.stack == kAbsent || context.native == kAbsent || context.origin == kAbsent) return false;
  blocks_.Name(context.device);
  if (!Define(contexts_, state_.definitions.contexts, n[1], std::move(context))) return false;
  std::int64_t& allocations = state_.context_allocations[contexts_.Find(n[1])];
  allocations = std::max(allocations, std::min(n[9], kMaxCount));
  return true;
}

bool DefinitionRows::LearnFact(const RawRow& row) {
  if (!row.Has(2, 0b10) || row.size < 3) return false;
  const std::string& name = row.texts[1];
  if (row.Has(3, 0b110)) state_.facts[name] = row.texts[2];
  if (!row.Has(3, 0b10)) return true;
  state_.facts[name] = std::to_string(row.numbers[2]);
  const std::int64_t number = std::clamp(row.numbers[2], -kMaxCount, kMaxCount);
  if (name == "rank") state_.info.rank = number;
  if (name == "world_size") state_.info.world_size = number;
  return true;
}

bool DefinitionRows::NoteProblem(const RawRow& row) {
  if (!row.Has(3, 0b100)) return false;
  AddProblem(state_, {row.numbers[1] == 0 ? format::Severity::kUnseen : format::Severity::kLost, row.texts[2]});
  return true;
}

void AddProblem(ProcessState& state, Problem problem) {
  constexpr std::ptrdiff_t kMaxOfOneSeverity = 100;
  std::vector<Problem>& problems = state.problems;
  const auto as_severe = [&](const Problem& other) { return other.severity == problem.severity; };
  if (std::count_if(problems.begin(), problems.end(), as_severe) < kMaxOfOneSeverity &&
      std::find(problems.begin(), problems.end(), problem) == problems.end()) {
    problems.push_back(std::move(problem));
  }
}

}  // namespace memtrace
