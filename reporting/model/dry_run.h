// The report model's part for a run on a pretend card.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "reporting/model/engine.h"
#include "reporting/model/estimates.h"
#include "reporting/model/host.h"
#include "reporting/model/ranks.h"
#include "reporting/model/site.h"

namespace memtrace {

// A reason why a real run could need more, and the line that it concerns.
struct Doubt {
  enum class Kind : std::uint8_t {
    kQuoted,      // from a saved report: `detail` is the sentence
    kNoStep,      // an optimizer was made here, and none ever stepped
    kTooLong,     // the job was stopped here, as it could not be brought to its end
    kSharedCard,  // the processes on one card need `detail` bytes if they all peak at once
    kGrowing,     // `detail` is the bytes that each step adds
    kSize,        // the result of the operator in `detail` got its size from made-up values
    kValue,       // a made-up value was read, and decides something
    kBlindRead,   // C++ code read zeros from the card
    kRank,        // only in the traces of 6c6a0b2: the line tells ranks apart
    kOtherRank,   // the line exchanges with a rank that did not run, or that sent nothing
    kVarying,     // steps differ in size, and not all were seen
    kSkipped,     // the line did something new beside the graph of a call that was skipped
    kCudnnRnn,
    // What is left of an estimate's range.
    kCudnn,
    kNccl,
    kGraphs,
    kWorkspace,  // `detail` is the library
    kEngine,     // an inference engine measures memory that is partly an estimate
    // Only the traces of 6c6a0b2 have these.
    kUnsettled,
    kIdleOptimizer,
    kNoOptimizer,
    kPadding,
    kUnknown,
  };

  Kind kind = Kind::kUnknown;
  std::string detail;
  Site site;
  std::optional<std::int64_t> bytes;  // at most this much more; absent if there is no bound

  [[nodiscard]] bool is_about_made_up_values() const { return kind == Kind::kValue || kind == Kind::kSize; }
};

inline constexpr std::array<std::string_view, 23> kDoubtKindNames = {
    "quoted",    "no_step",    "too_long",  "shared_card",    "growing",      "size",    "value",  "blind_read",
    "rank",      "other_rank", "varying",   "skipped",        "cudnn_rnn",    "cudnn",   "nccl",   "graphs",
    "workspace", "engine",     "unsettled", "idle_optimizer", "no_optimizer", "padding", "unknown"};

// What the doubts that have a bound can add together. Two lines with one kind of doubt do not add up.
std::int64_t BoundOf(const std::vector<Doubt>& doubts);

// In the order of the kinds.
std::vector<Estimate> LargestOfEachKind(const std::vector<Estimate>& estimates);

// Why the job was ended without a figure.
struct Refusal {
  enum class Kind : std::uint8_t {
    kUnsupported,  // `detail` is the call
    kCpuTorch,     // `detail` is torch's version
    kTooFewCards,  // `detail` is the number of ranks
    kRanksDiffer,  // only in the traces of 6c6a0b2: `detail` is the call
  };

  Kind kind = Kind::kUnsupported;
  std::string detail;
  Site site;
};

inline constexpr std::array<std::string_view, 4> kRefusalKindNames = {"unsupported", "cpu_torch", "too_few_cards",
                                                                      "ranks_differ"};

// What the steps that were leapt over would have left on the card.
struct ForecastGrowth {
  Site site;              // the loop
  std::int64_t step = 0;  // at which the forecast begins
  double step_bytes = 0;
  std::int64_t bytes = 0;
  bool is_open = false;  // the loop has no known end, and `bytes` is only what it had come to when it was left
};

// The state after one of the first steps.
struct EarlyStep {
  std::int64_t allocations = 0;     // on the cards
  std::vector<std::int64_t> peaks;  // of the CPU, and then of each card
};

// What the command needs to know in order to steer the next run of the job.
struct DryRunHints {
  std::string python;  // the interpreter
  std::string phase;   // "training", "evaluation"
  std::int64_t work = 0;
  std::int64_t settled_in_step = 0;  // nothing new happened on the card after it; 0 if that is not known
  std::int64_t ran_out_in_step = 0;  // 0 if no request failed
  bool uses_card = false;
  bool skipped_calls = false;
  bool leapt = false;
  bool folded = false;          // a rank slept or leapt, and another stands for it
  bool left_ranks_out = false;  // that were like others in an earlier trial
  bool needs_every_call = false;
  bool needs_fresh_start = false;
  // The job asked about these, or ran kernels that depend on them.
  bool architecture_matters = false;
  bool size_matters = false;
  std::vector<std::int64_t> surprising_steps;  // they were skipped, and should not have been
};

struct DryRun {
  enum class Stop : std::uint8_t {
    kNone,     // the job came to its own end
    kAsked,    // by --steps
    kEndless,  // its loop has no end, and nothing follows it
    kTooLong,
    kReady,  // a server had started
    // Only the traces of 6c6a0b2 have these.
    kSettled,
    kUnsettled,
    kBackward,
  };

  std::string card;  // "8xh100"
  Stop stop = Stop::kNone;
  bool failed = false;  // a process of the job did, or is still running
  // Those of the optimizer, or without one the calls of backward, or else those of the model. Absent if not counted.
  std::optional<std::int64_t> steps;
  std::int64_t skipped_steps = 0;
  std::int64_t ranks = 1;                  // of the job
  std::vector<RankInWorld> kinds_of_rank;  // of a process, its own if it is a rank; of a job, one for each such process
  std::vector<Doubt> doubts;               // the weightiest kind first
  bool more_doubts = false;
  std::vector<Estimate> estimates;        // of each process and card
  std::optional<Estimate> no_room;        // the card was too full for it; only its kind and site are known
  std::optional<Site> without_workspace;  // the first convolution for whose workspace the card was too full
  std::vector<CardPeaks> cards;           // only of a process
  std::vector<Site> not_reached;
  std::vector<Site> reads;               // the lines that read made-up values
  std::optional<Site> read_before_peak;  // the last of them to run before the peak rose
  std::optional<Site> left_loop;         // one with no end in sight
  std::optional<ForecastGrowth> growth;
  std::vector<EarlyStep> early_steps;
  std::optional<Refusal> refusal;
  std::optional<EngineStart> engine;
  DryRunHints hints;
  HostUse host;  // of one process, and not merged

  [[nodiscard]] bool came_to_its_end() const { return stop == Stop::kNone && !failed && !refusal; }
  // It has an inference engine, and calls no model of its own.
  [[nodiscard]] bool only_serves() const { return engine && steps.value_or(0) == 0; }
  // Adds what another process of the job found.
  void Merge(const DryRun& other);
};

inline constexpr std::array<std::string_view, 8> kStopNames = {"none",  "asked",   "endless",   "too_long",
                                                               "ready", "settled", "unsettled", "backward"};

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
  std::map<std::string, Figure> figures{};
};

// What the user asked for: a profile, perhaps with another capacity, and how many.
struct PretendCard {
  std::string name;  // equal for equal cards, however they were typed
  CardProfile profile;
  std::int64_t count = 1;
};

// A file that the job wrote, or a folder that it made, and that was discarded.
struct DivertedFile {
  std::string path;
  bool removed = false;  // the job removed it, and it is still there
};

}  // namespace memtrace
