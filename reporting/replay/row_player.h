// Gives rows their meaning: applies them to a ProcessState, and tells the observers.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "reporting/read/row_reader.h"
#include "reporting/replay/definition_rows.h"
#include "reporting/replay/live_blocks.h"
#include "reporting/replay/observer.h"

namespace memtrace {

class RowPlayer {
 public:
  explicit RowPlayer(ProcessState& state) : state_(state), blocks_(state), definitions_(state, blocks_) {}

  void Attach(Observer& observer) { observers_.push_back(&observer); }
  void Watch(int device, Instant at) { blocks_.Watch(device, at); }

  void BeginFile(std::int64_t index, Nanos time);
  // False if the row makes no sense. The state stays sound, and the file's later rows must not be applied.
  bool Apply(const RawRow& row);
  void End();

 private:
  using Fields = std::array<std::int64_t, RawRow::kMaxFields>;

  // An opening takes effect only once it is whole.
  struct PendingOpening {
    std::int64_t file_index = 0;
    Counts counts;
    std::vector<std::array<std::int64_t, 9>> rows;  // totals, blocks, OOMs and marks on blocks
    std::vector<Region> regions;
    std::vector<EarlierMemory> memory;
  };

  template <typename... Parameters, typename... Values>
  void Tell(void (Observer::*callback)(Parameters...), const Values&... values) {
    for (Observer* observer : observers_) (observer->*callback)(values...);
  }

  static MemorySample SampleIn(const Fields& fields);

  bool PassTime(std::int64_t dt);
  // The time that is `age` microseconds before now.
  [[nodiscard]] Nanos Before(std::int64_t age) const;

  // In row_player.cc.
  bool Allocate(const RawRow& row);
  bool Free(const RawRow& row);
  bool ApplyRare(const RawRow& row);
  bool FreeFromGroup(const Fields& n);
  bool Mark(const std::int64_t* n);
  bool Backward(const RawRow& row);
  // `fields` starts at the context. `occurred` counts this request's failures in the whole process.
  bool OutOfMemory(const std::int64_t* fields, Nanos time, std::int64_t occurred);
  bool Span(const RawRow& row);
  bool AdoptTotals(const std::int64_t* n);

  // In opening.cc.
  bool Collect(const RawRow& row);
  bool Open();
  bool Load(const std::int64_t* n);

  ProcessState& state_;
  LiveBlocks blocks_;
  DefinitionRows definitions_;
  std::vector<Observer*> observers_;
  Nanos clock_ = 0;  // what `dt` counts from; the state's time never runs backwards
  bool in_opening_ = false;
  bool opened_any_ = false;
  bool in_step_ = false;  // whether the state is what the writer's was at the last row
  PendingOpening opening_;
  std::int64_t oom_ordinal_ = 0;
  std::map<std::pair<ContextId, std::int64_t>, std::int64_t> ooms_told_;  // by context and request
};

}  // namespace memtrace
