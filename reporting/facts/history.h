// A process's whole past, for the outputs that draw it: every block's life with its category, the OOMs, the gaps, the
// regions and resident memory. It takes about 16 bytes an event, so it is kept only on request, in a temporary file.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "reporting/facts/categorizer.h"
#include "reporting/facts/code_roles.h"
#include "reporting/facts/evaluations.h"
#include "reporting/replay/observer.h"

namespace memtrace {

struct History {
  using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

  ProcessInfo info;
  Definitions definitions;
  std::vector<Phase> phases;  // by ContextId
  std::vector<TimeSpan> evaluations;
  std::vector<std::string> region_names;
  File file{nullptr, std::fclose};  // the older records, if there are many
  std::string newest;
  absl::Status status;  // of writing the file
};

// The time up to a preamble, when the history has none of its events.
struct Unplayed {
  Nanos begin = 0;
  bool repeats = false;  // it holds turns of a loop that were only counted; otherwise the trace lacks it
};

// Does nothing until Begin.
class HistoryWriter final : public Observer {
 public:
  HistoryWriter(const ProcessState& state, CodeRoles& roles, const Categorizer& categorizer,
                const Evaluations& evaluations)
      : state_(state), roles_(roles), categorizer_(categorizer), evaluations_(evaluations) {}

  void Begin() { history_ = std::make_unique<History>(); }
  // Null if it never began.
  std::unique_ptr<History> Finish();

  void BeforeBlocksReplaced() override;
  void OnRepeats(const Repeats& repeats) override { repeats_begin_ = state_.now.time - repeats.duration; }
  void OnPreamble(const Preamble& preamble) override;
  void OnAlloc(const Block& block) override {
    if (history_ != nullptr) Enter(block, /*allocated=*/true, /*settles=*/true);
  }
  void OnFree(const Block& block) override {
    if (history_ != nullptr) Free(block);
  }
  void OnDescribed(const Block& block, std::int64_t offset, const format::Description& description) override;
  void OnOom(const OomEvent& oom) override;
  void OnMemory(const MemorySample& sample) override;
  void OnRegionBegin(const Region& region) override;
  void OnRegionEnd(const Region& region) override;
  void OnShutdown() override;

 private:
  void Enter(const Block& block, bool allocated, bool settles);
  void Free(const Block& block);
  void Put(int type, std::initializer_list<std::int64_t> fields = {});
  [[nodiscard]] std::int64_t CategoryOf(const Block& block, Categorizer::Label label) const;

  const ProcessState& state_;
  CodeRoles& roles_;
  const Categorizer& categorizer_;
  const Evaluations& evaluations_;
  std::unique_ptr<History> history_;
  Instant last_;
  Nanos repeats_begin_ = 0;
  std::vector<std::pair<std::uint32_t, std::int64_t>> replaced_;  // index and category
  std::map<std::string, std::int64_t> name_numbers_;
};

// A block from when it begins to when it ends. A preamble that replaces the live blocks ends every lifetime and begins
// new ones, and so does a free for the group that it comes from.
struct Lifetime {
  Block block;              // its size, count, address, birth, index, context, device, kind and latest description
  Instant since;            // its allocation, or else the preamble or the free that left the block as it is
  std::int64_t serial = 0;  // counts from 1; 0 once it has ended
  bool allocated = false;   // it began with its allocation
  Category category = Category::kOther;  // known in OnEnded and OnFinish
};

// Goes through a history in order. The sizes of the lifetimes under way always add up to the live bytes. When one event
// ends some and begins others, the ends come first, so the sum never overshoots.
class HistoryVisitor {
 public:
  explicit HistoryVisitor(const History& history) : history_(history) {}
  virtual ~HistoryVisitor() = default;

  absl::Status Visit();

 protected:
  // now() has moved to an event that is not applied yet.
  virtual void BeforeEvent() {}
  virtual void OnBegan(const Lifetime& /*lifetime*/) {}
  virtual void OnEnded(const Lifetime& /*lifetime*/) {}
  // After an allocation or a free, however many lifetimes it began and ended.
  virtual void OnChanged(const Block& /*block*/) {}
  virtual void OnPreamble(bool /*replaces_blocks*/, std::optional<Unplayed> /*unplayed*/) {}
  virtual void OnOom(const OomEvent& /*oom*/) {}
  virtual void OnResident(Instant /*at*/, std::int64_t /*bytes*/, bool /*in_gap*/) {}
  virtual void OnRegionEnd(const Region& /*region*/) {}
  virtual void OnShutdown() {}
  virtual void OnFinish() {}

  template <typename Visit>
  void ForEachUnderWay(Visit visit) {
    for (std::uint32_t index = 0; index < lifetimes_.size(); ++index) {
      if (lifetimes_[index].serial != 0) visit(lifetimes_[index]);
    }
  }
  [[nodiscard]] const History& history() const { return history_; }
  [[nodiscard]] Instant now() const { return now_; }
  [[nodiscard]] const std::vector<Region>& open_regions() const { return open_regions_; }
  std::int64_t& live(int device, format::Gauge gauge) { return levels_[device + 1][static_cast<std::size_t>(gauge)]; }

 private:
  using Fields = std::array<std::int64_t, 10>;

  void Apply(int type, const Fields& fields);

  const History& history_;
  Instant now_;
  SideTable<Lifetime> lifetimes_;
  SideTable<std::array<std::int64_t, format::kGaugeCount>> levels_;
  std::vector<Region> open_regions_;
  std::int64_t serial_ = 0;
};

}  // namespace memtrace
