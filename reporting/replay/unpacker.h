// Turns the rows of a packed file back into the rows of a plain one. Of a loop that goes on for long, it gives only
// some turns, and has the player pass over the others by arithmetic.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "reporting/read/row_reader.h"
#include "reporting/read/run.h"
#include "reporting/replay/packed_history.h"
#include "reporting/replay/row_player.h"

namespace memtrace {

class Unpacker {
 public:
  // `player` must be given every row that Next returns, before the next call.
  Unpacker(RowPlayer& player, const ProcessState& state, Nanos file_time, const PackedHead& head)
      : player_(player), state_(state), file_time_(file_time), head_(head) {}

  // False at the end of what was written. A row that makes no sense comes out with no field but its type.
  bool Next(RowReader& reader, RawRow& row);
  // The file has grown. `head` must have been read before its new rows are.
  void Follow(const PackedHead& head) {
    head_ = head;
    at_end_ = false;
  }

 private:
  using Row = format::Row;

  // An event as a row 81 or 82 gave it.
  struct Form {
    Row type;
    std::int64_t a = 0, b = 0, c = 0, d = 0;
    std::uint32_t source = 0;  // of its block, if that is named by its context
    std::vector<std::int64_t> description{};
    std::string name{};
  };
  // Blocks that leaked in turns that were passed over: in each turn, those at the same places among `stride` blocks.
  struct Leaked {
    struct Group {
      std::int64_t id = 0;
      std::int64_t size = 0;
    };

    std::int64_t end = 0;
    std::int64_t stride = 0;
    absl::flat_hash_map<std::int64_t, Group> groups{};
  };
  // The blocks that one context has made in this file. Each is known by how many came before it.
  struct Source {
    std::int64_t context = 0;
    std::int64_t blocks = 0;
    std::map<std::int64_t, Leaked> leaked{};  // by the first block of the stretch
  };
  struct Slot {
    std::int64_t number = 0;
    std::uint32_t form = 0;
  };
  // A row that waits until the events before it have been given out.
  struct Stop {
    Row type;
    std::int64_t position = 0;
    // The row's own, but `delay` counts from the file's time.
    std::array<std::int64_t, format::LayoutOf(Row::kPackedMemory).size> numbers{};
  };
  // What one turn of the current loop does.
  struct Turn {
    absl::flat_hash_map<std::uint32_t, std::int64_t> blocks{};  // by source
    std::map<std::string, std::int64_t> regions{};
    std::int64_t region_count = 0;
    std::int64_t reach = 0;  // no event names a block or a region from more turns ago
  };

  // In unpacker.cc.
  bool Queue(const RawRow& row);
  bool AddForm(const RawRow& row);
  void QueueHead(const RowReader& reader);
  bool GiveStop(RawRow& row);
  void Give(std::uint32_t form_id, RawRow& row);
  void GiveAlloc(std::uint32_t form_id, std::int64_t dt, RawRow& row);
  void GiveFree(const Form& form, std::int64_t dt, RawRow& row);
  [[nodiscard]] std::int64_t SlotOf(const Form& form) const;
  std::int64_t MoveClockTo(Nanos time);

  // In passing_over.cc.
  void ConsiderPassingOver();
  [[nodiscard]] std::optional<Turn> StudyTurn() const;
  [[nodiscard]] std::int64_t TurnsToPassOver() const;
  void PassOver(std::int64_t turns);
  void MoveBlocksOn(std::int64_t turns, Repeats& repeats);

  RowPlayer& player_;
  const ProcessState& state_;
  Nanos file_time_;
  PackedHead head_;
  bool at_end_ = false;

  std::vector<Form> forms_;
  PackedHistory history_;
  PackedClock times_;
  std::vector<Stop> stops_;
  std::size_t next_stop_ = 0;
  bool giving_ = false;            // the stops are being worked off
  std::int64_t row_position_ = 0;  // events up to the latest row that was read
  Nanos row_time_ = 0;
  bool has_back_ = false;  // as of that row

  std::int64_t back_ = 0;
  Nanos clock_ = 0;  // the player's, from the file's time
  std::vector<Source> sources_;
  absl::flat_hash_map<std::int64_t, std::uint32_t> source_of_context_;
  absl::flat_hash_map<std::pair<std::uint32_t, std::int64_t>, Slot> slots_;  // by source and number
  std::vector<std::int64_t> free_slots_;
  std::int64_t next_slot_ = 0;
  std::int64_t regions_ = 0;
  std::int64_t identity_ = 0;  // of the next allocation

  std::int64_t steady_since_ = 0;  // the position after the latest event that was not expected
  std::int64_t next_chance_ = 0;   // the position at which to consider passing over turns
  std::optional<Turn> turn_;
  bool in_last_turn_ = false;    // before some are passed over
  std::int64_t last_group_ = 0;  // they count down, apart from the preamble's
};

}  // namespace memtrace
