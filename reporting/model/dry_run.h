// The report model's part for a run on a pretend card.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "reporting/model/site.h"

namespace memtrace {

// A reason why a real run could need more or less, and the line that it concerns.
struct Doubt {
  enum class Kind : std::uint8_t {
    kQuoted,         // from a saved report: `detail` is the sentence
    kSharedCard,     // several processes held `detail` bytes together, and each had the card to itself
    kGrowing,        // `detail` is the bytes that each step adds
    kUnsettled,      // the run was stopped while its peak was still moving
    kIdleOptimizer,  // made here, and had not stepped twice
    kSize,           // the result of the operator in `detail` got its size from made-up values
    kValue,          // a made-up value was read, and may decide something
    kRank,           // the line tells ranks apart
    kOtherRank,      // the line waits for another rank's values
    kVarying,        // steps differ in what they allocate
    kNoOptimizer,
    kCudnnRnn,
    kCudnn,
    kNccl,
    kPadding,  // Inductor chose by timing
    kUnknown,  // from a later version
  };

  Kind kind = Kind::kUnknown;
  std::string detail;
  Site site;
};

inline constexpr std::array<std::string_view, 16> kDoubtKindNames = {
    "quoted",     "shared_card", "growing",      "unsettled", "idle_optimizer", "size", "value",   "rank",
    "other_rank", "varying",     "no_optimizer", "cudnn_rnn", "cudnn",          "nccl", "padding", "unknown"};

// Why the job was ended without a figure.
struct Refusal {
  enum class Kind : std::uint8_t {
    kUnsupported,  // `detail` is the call
    kCpuTorch,     // `detail` is torch's version
    kTooFewCards,  // `detail` is the number of ranks
    kRanksDiffer,  // `detail` is the call
  };

  Kind kind = Kind::kUnsupported;
  std::string detail;
  Site site;
};

inline constexpr std::array<std::string_view, 4> kRefusalKindNames = {"unsupported", "cpu_torch", "too_few_cards",
                                                                      "ranks_differ"};

struct DryRun {
  enum class Stop : std::uint8_t { kNone, kSettled, kAsked, kUnsettled, kBackward };

  std::string card;  // "8xh100"
  Stop stop = Stop::kNone;
  std::int64_t steps = 0;     // when it was stopped; backward calls with kBackward
  std::int64_t ranks = 1;     // that rank 0 stands for
  std::vector<Doubt> doubts;  // the weightiest kind first
  bool more_doubts = false;
  std::optional<Site> evaluation;  // a line that starts one, and did not run
  std::optional<Refusal> refusal;
};

inline constexpr std::array<std::string_view, 5> kStopNames = {"none", "settled", "asked", "unsettled", "backward"};

// One of dryrun/cards.json.
struct CardProfile {
  std::string name;   // "h100"
  std::string model;  // as the driver names it
  std::int64_t architecture = 0;
  std::int64_t multiprocessors = 0;
  std::int64_t l2_bytes = 0;
  std::int64_t capacity = 0;
  std::int64_t context = 0;  // of the capacity
  std::string capacity_source;
  std::string context_source;
};

// What the user asked for: a profile, perhaps with another capacity, and how many.
struct PretendCard {
  std::string name;  // equal for equal cards, however they were typed
  CardProfile profile;
  std::int64_t count = 1;
};

// Whether a job fits, with one setting of the allocator.
struct Fit {
  bool fits = false;
  std::optional<std::int64_t> value;  // for {}: the largest that fits, or else the smallest that was tried
  std::optional<std::int64_t> needs;  // the smallest card, at `value`; absent if none will do
  std::vector<std::string> cards;     // the known ones that will do, smallest first
};

// A file that the job wrote, or a folder that it made, and that was discarded.
struct DivertedFile {
  std::string path;
  bool removed = false;  // the job removed it, and it is still there
};

}  // namespace memtrace
