#include "reporting/analyses/host_peaks.h"

#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <map>
#include <memory>
#include <queue>

#include "reporting/analyses/host_level.h"
#include "reporting/replay/replay.h"
#include "reporting/util/parallel.h"
#include "reporting/util/status.h"

namespace memtrace {
namespace {

using Type = LevelChange::Type;

// Changes read ahead, over all of a host's processes: about what a core's cache holds.
constexpr std::size_t kReadAhead = std::size_t{1} << 15;
constexpr std::size_t kLeastReadAhead = 512;

// What is known, or assumed, of when a process ended.
struct End {
  Nanos last_row = 0;
  Nanos holds_until = 0;
  bool stopped = false;    // it has no exit, and neither runs nor went on as another program
  bool restarted = false;  // torchrun started a later attempt, which it does once all of this one have ended
};

// One process's changes of level, read ahead in batches.
class ChangeStream : public Observer {
 public:
  ChangeStream(const ProcessTrace& trace, End& end, Progress* progress)
      : trace_(trace), end_(end), replay_(trace, progress) {
    replay_.Attach(*this);
  }

  absl::Status Fill(std::size_t wanted) {
    changes_.erase(changes_.begin(), changes_.begin() + static_cast<std::ptrdiff_t>(std::exchange(next_, 0)));
    while (more_ && changes_.size() < wanted) {
      MEMTRACE_ASSIGN_OR_RETURN(more_, replay_.Advance(static_cast<std::int64_t>(wanted - changes_.size())));
    }
    return absl::OkStatus();
  }

  [[nodiscard]] std::size_t buffered() const { return changes_.size() - next_; }
  [[nodiscard]] bool more() const { return more_; }
  [[nodiscard]] const LevelChange& front() const { return changes_[next_]; }
  void Pop() { ++next_; }
  [[nodiscard]] const ProcessState& state() const { return replay_.state(); }

 private:
  void OnAlloc(const Block& block) override { Push(block, block.size); }
  void OnFree(const Block& block) override { Push(block, -block.size); }

  void OnOpening(const Opening& opening) override {
    if (!opening.reloaded) return;
    if (opening.gap != nullptr) {
      changes_.push_back({.time = opening.gap->begin, .type = Type::kClear});
      for (const int device : state().Devices()) {
        for (std::size_t i = 0; i < format::kGaugeCount; ++i) {
          const auto gauge = static_cast<format::Gauge>(i);
          const std::int64_t peak = state().level(device, gauge).peak;
          if (peak == 0 || gauge == format::Gauge::kGated) continue;
          changes_.push_back({opening.gap->begin, 0, peak, 0, Type::kBound, gauge, static_cast<std::int8_t>(device)});
        }
      }
    }
    changes_.push_back({.time = state().now.time, .type = Type::kClear});
    state().ForEachLive([&](const Block& block) { Push(block, block.size); });
  }

  void OnEnd() override {
    end_.last_row = state().now.time;
    if (trace_.running && !state().exit) return;
    end_.stopped = !state().exit && !trace_.replaced_by_exec;
    changes_.push_back({.time = std::max(end_.last_row, end_.holds_until),
                        .type = end_.stopped && !end_.restarted ? Type::kStopped : Type::kClear});
  }

  void Push(const Block& block, std::int64_t bytes) {
    Type type = Type::kPrivate;
    if (block.kind == format::Kind::kSharedCreated || block.kind == format::Kind::kSharedReceived) {
      type = block.key != 0 && bytes != 0 ? Type::kShared : Type::kSharedInGroup;
    }
    // Filled in place: copying a temporary that was just written stalls the processor.
    LevelChange& change = changes_.emplace_back();
    change.time = state().now.time;
    change.tick = state().now.tick;
    change.bytes = bytes;
    change.key = block.key;
    change.type = type;
    change.gauge = block.gauge();
    change.device = block.device;
  }

  const ProcessTrace& trace_;
  End& end_;
  Replay replay_;
  std::vector<LevelChange> changes_;
  std::size_t next_ = 0;
  bool more_ = true;
};

// Merges the streams by time. A process is opened when its time comes and closed at its end, so thousands of
// short-lived workers cost little memory.
class HostMerge {
 public:
  // `ends` go with `processes`.
  HostMerge(const Run& run, const std::vector<std::size_t>& processes, std::vector<End>& ends, Progress* progress)
      : run_(run), ends_(ends), progress_(progress) {
    for (const std::size_t process : processes) {
      const ProcessTrace& trace = run.processes[process];
      queue_.emplace(std::min(trace.info.start_time, trace.files.front().time), sources_.size());
      sources_.push_back({process});
    }
  }

  absl::StatusOr<std::vector<HostDevicePeak>> Merge() {
    while (!queue_.empty()) {
      const std::size_t index = queue_.top().second;
      queue_.pop();
      MEMTRACE_RETURN_IF_ERROR(Drain(index));
    }
    std::vector<HostDevicePeak> peaks;
    for (auto& [card, level] : levels_) peaks.push_back(std::move(level).Result());
    return peaks;
  }

 private:
  struct Membership {
    int device = 0;
    HostLevel* level = nullptr;
    std::size_t member = 0;
  };
  struct Source {
    std::size_t process = 0;
    std::unique_ptr<ChangeStream> stream;
    std::vector<Membership> memberships;
  };
  using Turn = std::pair<Nanos, std::size_t>;

  // Applies a source's changes until it is another's turn.
  absl::Status Drain(std::size_t index) {
    Source& source = sources_[index];
    if (source.stream == nullptr) {
      source.stream = std::make_unique<ChangeStream>(run_.processes[source.process], ends_[index], progress_);
      open_.push_back(source.stream.get());
      MEMTRACE_RETURN_IF_ERROR(source.stream->Fill(kLeastReadAhead));
    }
    ChangeStream& stream = *source.stream;
    const Turn others = queue_.empty() ? Turn{std::numeric_limits<Nanos>::max(), 0} : queue_.top();
    for (;; stream.Pop()) {
      if (stream.buffered() == 0 && stream.more()) MEMTRACE_RETURN_IF_ERROR(Refill());
      if (stream.buffered() == 0) break;
      const LevelChange& change = stream.front();
      if (Turn{change.time, index} > others) {
        queue_.emplace(change.time, index);
        return absl::OkStatus();
      }
      if (change.clears()) {
        for (const Membership& in : source.memberships) in.level->Apply(in.member, change);
      } else {
        const Membership& in = MembershipOf(source, change.device);
        in.level->Apply(in.member, change);
      }
    }
    for (const int device : stream.state().Devices()) MembershipOf(source, device);
    std::erase(open_, &stream);
    source.stream.reset();
    return absl::OkStatus();
  }

  // Tops up every stream that is running low, in parallel.
  absl::Status Refill() {
    const std::size_t wanted = std::max(kReadAhead / open_.size(), kLeastReadAhead);
    std::vector<ChangeStream*> low;
    for (ChangeStream* stream : open_) {
      if (stream->more() && stream->buffered() < wanted / 2) low.push_back(stream);
    }
    return ParallelFor(low.size(), [&](std::size_t i) { return low[i]->Fill(wanted); });
  }

  const Membership& MembershipOf(Source& source, int device) {
    for (const Membership& membership : source.memberships) {
      if (membership.device == device) return membership;
    }
    const auto& cards = source.stream->state().cards;
    const auto card = cards.find(device);
    const bool identified = device != format::kCpuDevice && card != cards.end() && !card->second.uuid.empty();
    HostLevel& level = levels_[identified ? std::pair(card->second.uuid, 0) : std::pair(std::string(), device)];
    return source.memberships.emplace_back(Membership{device, &level, level.Join(source.process, device)});
  }

  const Run& run_;
  std::vector<End>& ends_;
  Progress* progress_;
  std::vector<Source> sources_;
  std::vector<ChangeStream*> open_;
  std::priority_queue<Turn, std::vector<Turn>, std::greater<>> queue_;
  std::map<std::pair<std::string, int>, HostLevel> levels_;  // by UUID, or by ordinal where there is none
};

// A pool's workers, or a job's ranks, are stopped together, and a parent outlives its children. Gives whether that
// makes any process hold its blocks past its last row.
bool AssumeEnds(const Run& run, const std::vector<std::size_t>& processes, std::vector<End>& ends) {
  constexpr Nanos kPoolStart = 2'000'000'000;
  bool any = false;
  for (std::size_t i = 0; i < ends.size(); ++i) {
    if (!ends[i].stopped) continue;
    const ProcessInfo& info = run.processes[processes[i]].info;
    for (std::size_t j = 0; j < ends.size(); ++j) {
      const ProcessInfo& other = run.processes[processes[j]].info;
      // When a pool is stopped, some of its workers get to their exit first.
      const bool same_pool = info.worker && other.worker && std::abs(other.start_time - info.start_time) < kPoolStart;
      const bool sibling = (ends[j].stopped || same_pool) && other.parent_pid == info.parent_pid &&
                           other.restart == info.restart && other.start_time <= ends[i].last_row;
      const bool child = other.parent_pid == info.pid && other.start_time >= info.start_time;
      if (j != i && (sibling || child) && other.launch == info.launch) {
        ends[i].holds_until = std::max(ends[i].holds_until, ends[j].last_row + 1);
      }
    }
    any = any || ends[i].holds_until > ends[i].last_row;
  }
  return any;
}

std::int64_t TensorPeak(const HostDevicePeak& peak) {
  return peak.gauge_peaks[static_cast<std::size_t>(format::Gauge::kTensors)];
}

// Each process that is alive at the same time has a file open.
void AllowManyOpenFiles() {
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
}

}  // namespace

absl::StatusOr<std::vector<HostDevicePeak>> FindHostPeaks(const Run& run, const std::vector<std::size_t>& processes,
                                                          Progress* progress) {
  AllowManyOpenFiles();
  std::int64_t last_restart = 0;
  for (const std::size_t i : processes) last_restart = std::max(last_restart, run.processes[i].info.restart);
  std::vector<End> ends;
  ends.reserve(processes.size());
  for (const std::size_t i : processes) {
    const ProcessInfo& info = run.processes[i].info;
    ends.push_back({.restarted = info.rank && info.restart < last_restart});
  }
  MEMTRACE_ASSIGN_OR_RETURN(std::vector<HostDevicePeak> peaks, HostMerge(run, processes, ends, progress).Merge());

  const auto depends_on_ends = [](const HostDevicePeak& peak) { return peak.if_none_ended > TensorPeak(peak); };
  if ((last_restart == 0 && std::ranges::none_of(peaks, depends_on_ends)) || !AssumeEnds(run, processes, ends)) {
    return peaks;
  }
  MEMTRACE_ASSIGN_OR_RETURN(std::vector<HostDevicePeak> later, HostMerge(run, processes, ends, nullptr).Merge());
  for (std::size_t i = 0; i < std::min(peaks.size(), later.size()); ++i) {
    later[i].ends_assumed = TensorPeak(later[i]) > TensorPeak(peaks[i]);
  }
  return later;
}

}  // namespace memtrace
