#include "reporting/fit/job_runner.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>
#include <system_error>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "reporting/analyses/build_report.h"
#include "reporting/fit/by_card.h"
#include "reporting/fit/card_profiles.h"
#include "reporting/fit/environment.h"
#include "reporting/fit/host_needs.h"
#include "reporting/fit/placeholder.h"
#include "reporting/fit/remedies.h"
#include "reporting/read/dry_run_results.h"
#include "reporting/util/files.h"
#include "reporting/util/redaction.h"
#include "reporting/util/status.h"
#include "reporting/util/text.h"

namespace memtrace {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using namespace std::chrono_literals;

// Enough for a traceback.
constexpr std::streamoff kOutputShown = 4096;
constexpr std::chrono::milliseconds kPollTime = 200ms;
constexpr auto kFirstProgress = 5s;
constexpr auto kLongestSilence = 20s;
// A failed request settles a trial. The job gets this long to record what held its memory, and need not end: its parent
// may be waiting for it on a queue.
constexpr auto kTimeAfterOom = 5s;
constexpr const char* kLaunch = "trial";

volatile std::sig_atomic_t interrupted = 0;

void Interrupt(int /*signal*/) { interrupted = 1; }

fs::path TraceFolder(const Fence& fence) { return fence.folder() / "trace/run"; }

// A trial can be forked from a waiting interpreter if the command is `python [-u] SCRIPT` or `python [-u] -m MODULE`.
std::size_t OwnWords(const std::vector<std::string>& command) {
  if (!fs::path(command[0]).filename().string().starts_with("python")) return 0;
  std::size_t at = command.size() > 1 && command[1] == "-u" ? 2 : 1;
  if (at < command.size() && command[at] == "-m") ++at;
  if (at >= command.size() || command[at].starts_with('-')) return 0;
  for (std::size_t i = 0; i < command.size(); ++i) {
    if (ValidUtf8(command[i]) != command[i] || (i <= at && absl::StrContains(command[i], "{}"))) return 0;
  }
  return at + 1;
}

std::string EndOf(const fs::path& path) {
  std::ifstream file(path, std::ios::ate);
  const bool cut = file.tellg() > kOutputShown;
  file.seekg(std::max<std::streamoff>(file.tellg() - kOutputShown, 0));
  const std::string text(std::istreambuf_iterator<char>(file), {});
  return cut ? text.substr(text.find('\n') + 1) : text;
}

// Nothing if the process stands for all ranks.
std::optional<std::int64_t> RankIn(const ProcessReport& process) {
  if (!process.dry_run || process.dry_run->kinds_of_rank.empty()) return std::nullopt;
  const RankInWorld& world = process.dry_run->kinds_of_rank.front();
  return std::cmp_less(world.stands_for.size(), world.size) ? std::optional(world.rank) : std::nullopt;
}

std::optional<Overflow> OverflowIn(const Report& report, const DryRun& run) {
  const std::int64_t step = run.steps.value_or(0) > 0 || run.hints.phase == "training" ? run.hints.ran_out_in_step : 0;
  if (run.no_room) return Overflow{step, run.hints.phase, run.no_room->site, false, run.no_room->kind};
  // PyTorch itself catches the failure of a request for a convolution's workspace.
  if (run.without_workspace && run.hints.ran_out_in_step == 0) return std::nullopt;
  for (const ProcessReport& process : report.processes) {
    for (const Oom& oom : process.ooms) {
      if (oom.device == "cpu" || (run.without_workspace && &oom != &process.ooms.back())) continue;
      return Overflow{.step = step, .phase = run.hints.phase, .site = oom.site, .rank = RankIn(process)};
    }
  }
  return std::nullopt;
}

// Empty unless all of these processes have left theirs.
std::vector<Requests> RequestsIn(const fs::path& results, const std::vector<MainUser>& users) {
  std::vector<Requests> requests;
  for (const MainUser& user : users) {
    requests.push_back({results / absl::StrCat(user.pid, ".requests"), user});
    if (std::error_code error; !fs::exists(requests.back().path, error)) return {};
  }
  return requests;
}

// No request need fail on a card that is too full, since some of the ranks on it may not have run.
std::optional<Overflow> OverflowOfSharedCard(const std::vector<CardNeeds>& cards, std::int64_t capacity) {
  const auto is_too_full = [&](const CardNeeds& card) { return card.processes > 1 && card.needs > capacity; };
  const auto card = std::ranges::find_if(cards, is_too_full);
  return card == cards.end() ? std::nullopt : std::optional(Overflow{.site = card->site});
}

void Measure(const Report& report, const CardProfile& card, const fs::path& results, TrialResult& result) {
  for (const DeviceUsage& usage : report.devices) {
    if (usage.device == format::kCpuDevice) continue;
    result.peak = std::max(result.peak, usage.peak.bytes);
    result.has_expandable_segments |=
        usage.cuda && usage.cuda->at_peak && std::ranges::any_of(usage.cuda->at_peak->segments, &Segment::expandable);
  }
  const CardTotals totals = AddUpCards(report, card);
  result.by_card = totals.cards;
  result.requests = RequestsIn(results, totals.users);
  if (totals.doubt) result.run.Merge({.doubts = {*totals.doubt}});
  for (const CardNeeds& each : result.by_card) result.used = std::max(result.used, each.needs);
  result.used = std::min(result.used, card.capacity);
}

// Empty if that would leave no rank out.
std::vector<std::int64_t> OneOfEachKind(const DryRun& run) {
  std::vector<std::int64_t> ranks;
  for (const RankInWorld& kind : run.kinds_of_rank) ranks.push_back(kind.rank);
  return std::cmp_less(ranks.size(), run.ranks) ? ranks : std::vector<std::int64_t>();
}

std::optional<Obstacle::Kind> ObstacleIn(const Report& report, const DryRun& run, const ChildEnding& ending) {
  using enum Obstacle::Kind;
  if (run.refusal) return kRefused;
  if ((ending.status != 0 || run.failed) && run.stop == DryRun::Stop::kNone) return kFailed;
  if (!report.dry_run || BusiestCard(report) == nullptr) return kNoTensor;
  // A pool ends its workers by a signal once they have done their work.
  return report.whole_so_far ? std::nullopt : std::optional(kIncomplete);
}

}  // namespace

JobRunner::JobRunner(JobOptions options, const FitQuestion& question, Fence& fence)
    : options_(std::move(options)),
      question_(question),
      fence_(fence),
      deadline_(Clock::now() + std::chrono::nanoseconds(options_.timeout)),
      own_words_(OwnWords(options_.command)) {
  setenv("MEMTRACE_OUT", TraceFolder(fence).parent_path().c_str(), 1);
  setenv("MEMTRACE_RUN", TraceFolder(fence).filename().c_str(), 1);
  setenv("MEMTRACE_LAUNCH", kLaunch, 1);
  setenv("MEMTRACE_QUIET", "1", 1);
  setenv("MEMTRACE_EXPLAIN", "0", 1);
  // The usual check starts CUDA, and torch then refuses to use it after a fork.
  setenv("PYTORCH_NVML_BASED_CUDA_CHECK", "1", 1);
  for (const int signal : {SIGHUP, SIGINT, SIGTERM}) static_cast<void>(std::signal(signal, Interrupt));
}

JobRunner::~JobRunner() {
  if (link_ >= 0) close(link_);
  for (const int signal : {SIGHUP, SIGINT, SIGTERM}) static_cast<void>(std::signal(signal, SIG_DFL));
}

CardProfile JobRunner::CardOf(const Trial& trial) const {
  const auto other = std::ranges::find(question_.known, trial.card, &CardProfile::name);
  CardProfile card = other != question_.known.end() ? *other : question_.card.profile;
  card.capacity = trial.capacity;
  return card;
}

PretendCard JobRunner::CardsOf(const Trial& trial) const {
  return WithRemedies(question_.CardAt(trial.value), trial.remedies);
}

// A trial that is only compared with another, or confirmed by one, needs one rank of each kind.
std::vector<std::int64_t> JobRunner::RanksToStart(const Trial& trial) const {
  const bool is_resized = trial.capacity != question_.card.profile.capacity && trial.capacity != kLargestCapacity;
  if (trial.effort >= Effort::kWhole && trial.made_up == MadeUp::kUsual && !is_resized) return {};
  if (const auto kinds = kinds_of_rank_.find(CardsOf(trial).count); kinds != kinds_of_rank_.end()) return kinds->second;
  // Where shards are uneven, the first rank has the largest.
  return HasKind(trial.remedies, RemedyKind::kSharding) ? std::vector<std::int64_t>{0} : std::vector<std::int64_t>();
}

double JobRunner::CpuSeconds() const {
  double seconds = forked_seconds_;
  for (const auto who : {RUSAGE_SELF, RUSAGE_CHILDREN}) {
    rusage usage{};
    getrusage(who, &usage);
    seconds +=
        absl::ToDoubleSeconds(absl::DurationFromTimeval(usage.ru_utime) + absl::DurationFromTimeval(usage.ru_stime));
  }
  return seconds;
}

absl::Status JobRunner::StartServer(const std::vector<std::string>& command) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0) return FileError("a socket", errno);
  if (link_ >= 0) close(link_);
  fcntl(link_ = ends[0], F_SETFD, FD_CLOEXEC);
  ChildOptions options{.output = fence_.folder() / "server-output"};
  for (const auto& [name, value] : VariablesOfRun(question_.card.profile, options_.plan))
    options.variables[name] = value;
  options.variables["MEMTRACE_DRY_RUN_SERVE"] = absl::StrCat(ends[1]);
  std::error_code error;
  fs::create_directories(options_.plan.results, error);
  absl::StatusOr<std::unique_ptr<ChildProcess>> server = ChildProcess::Start(command, fence_.Around(options));
  close(ends[1]);
  MEMTRACE_ASSIGN_OR_RETURN(server_, std::move(server));
  return absl::OkStatus();
}

bool JobRunner::Await(const fs::path& results, const std::function<bool()>& has_ended) {
  const Clock::time_point began = Clock::now();
  Clock::time_point report_at = began + kFirstProgress;
  Clock::time_point end_at = deadline_;
  while (!has_ended()) {
    const Clock::time_point now = Clock::now();
    if (interrupted != 0 || now > end_at) return false;
    if (results.empty()) continue;
    const DryRun run = DryRunResults::Gather(results).Merged();
    if (run.hints.ran_out_in_step > 0) end_at = std::min(end_at, now + kTimeAfterOom);
    if (now < report_at) continue;
    options_.on_progress(run);
    report_at = now + std::min<Clock::duration>(now - began, kLongestSilence);
  }
  return true;
}

json JobRunner::Ask(const json& request, const fs::path& results) {
  const std::string line = request.dump(-1, ' ', false, json::error_handler_t::replace) + "\n";
  const auto has_answered = [this] {
    pollfd link{.fd = link_, .events = POLLIN};
    return poll(&link, 1, static_cast<int>(kPollTime.count())) > 0;
  };
  bool has_answer = std::cmp_equal(send(link_, line.data(), line.size(), MSG_NOSIGNAL), line.size());
  if (has_answer && !Await(results, has_answered)) {
    // The server answers once its trial has been ended, unless it is itself what takes so long.
    server_->EndOthers();
    has_answer = false;
    for (int tries = 0; tries < 10 && !has_answer; ++tries) has_answer = has_answered();
  }
  std::string answer;
  for (char letter = 0; has_answer && read(link_, &letter, 1) == 1 && letter != '\n';) answer += letter;
  json parsed = json::parse(answer, nullptr, /*allow_exceptions=*/false);
  if (!parsed.is_object()) {
    server_.reset();
    return {};
  }
  server_->EndOthers();
  forked_seconds_ += parsed.value("cpu_seconds", 0.0);
  return parsed;
}

absl::StatusOr<ChildEnding> JobRunner::Execute(const Trial& trial, const Plan& plan, AppliedChanges& changes) {
  MEMTRACE_RETURN_IF_ERROR(EmptyFolder(plan.results));
  MEMTRACE_RETURN_IF_ERROR(EmptyFolder(TraceFolder(fence_)));
  std::vector<std::string> command = options_.command;
  for (std::string& word : command) word = Filled(word, trial.value);
  MEMTRACE_RETURN_IF_ERROR(options_.settings.Apply(trial.value, fence_.scratch()));
  MEMTRACE_ASSIGN_OR_RETURN(changes, ApplyRemedies(trial.remedies, fence_.scratch(), command));
  std::map<std::string, std::string> variables = VariablesOfRun(CardOf(trial), plan);
  variables["MEMTRACE_DRY_RUN_CARD"] = CardsOf(trial).name;
  const fs::path output = plan.results / "output";
  if (own_words_ > 0 && changes.new_words.empty()) {
    if (server_ == nullptr) MEMTRACE_RETURN_IF_ERROR(StartServer(command));
    const std::vector<std::string> arguments(command.begin() + static_cast<std::ptrdiff_t>(own_words_), command.end());
    const json answer = Ask({{"arguments", arguments}, {"variables", variables}, {"output", output}}, plan.results);
    if (interrupted != 0 || Clock::now() > deadline_ || fence_.memory().has_stopped()) return ChildEnding();
    if (!answer.is_null() && !DryRunResults::Gather(plan.results).Merged().hints.needs_fresh_start) {
      const int status = answer.value("status", 0);
      return WIFSIGNALED(status) ? ChildEnding{128 + WTERMSIG(status), WTERMSIG(status)}
                                 : ChildEnding{WEXITSTATUS(status)};
    }
    // The job must run from its very start. If that is what failed, the next attempt shows why.
    own_words_ = 0;
    fence_.Collect();
    return Execute(trial, plan, changes);
  }
  const ChildOptions options{.variables = {variables.begin(), variables.end()}, .output = output};
  MEMTRACE_ASSIGN_OR_RETURN(const auto child, ChildProcess::Start(command, fence_.Around(options)));
  const auto has_ended = [&] { return child->WaitFor(std::chrono::nanoseconds(kPollTime).count()).has_value(); };
  return Await(plan.results, has_ended) ? child->Wait() : child->End();
}

absl::StatusOr<TrialResult> JobRunner::Attempt(const Trial& trial, Plan plan) {
  plan.results /= absl::StrCat(++attempts_);
  if (plan.effort != Effort::kAll) plan.effort = trial.effort;
  plan.cards = CardsOf(trial).count;
  if (plan.fold) plan.ranks = RanksToStart(trial);
  plan.made_up = trial.made_up;
  plan.remedies = trial.remedies;
  plan.record = trial.made_up == MadeUp::kUsual && trial.card.empty();
  plan.proposes = plan.proposes && plan.record && trial.remedies.empty();
  if (trial.steps) plan.steps = std::min(*trial.steps, plan.steps.value_or(*trial.steps));
  AppliedChanges changes;
  const absl::StatusOr<ChildEnding> executed = Execute(trial, plan, changes);
  if (!trial.remedies.empty() && absl::IsFailedPrecondition(executed.status())) {
    fence_.Collect();
    return TrialResult{.trial = trial, .obstacle = Obstacle()};
  }
  MEMTRACE_ASSIGN_OR_RETURN(const ChildEnding ending, executed);
  if (interrupted != 0) return absl::CancelledError("interrupted");
  const bool timed_out = Clock::now() > deadline_;

  const DryRunResults results = DryRunResults::Gather(plan.results);
  TrialResult result{.trial = trial, .run = results.Merged(), .diverted = fence_.Collect().diverted};
  MEMTRACE_RETURN_IF_ERROR(results.Save(TraceFolder(fence_), kLaunch));
  Report report;
  if (const absl::StatusOr<memtrace::Run> run = OpenRun({TraceFolder(fence_)}); run.ok()) {
    MEMTRACE_ASSIGN_OR_RETURN(report, BuildReport(*run));
  }
  // The trace gives the lines their proper names, but a process that made no tensor has none.
  if (report.dry_run) result.run.hints = std::exchange(result.run, *report.dry_run).hints;
  result.run.card = CardsOf(trial).name;
  result.run.hints.left_ranks_out = !plan.ranks.empty();
  Measure(report, CardOf(trial), plan.results, result);
  result.host = NeedsOfFullestHost(report, plan.host);
  const MemoryRoom room = fence_.memory().Room();
  result.room = {room.limit, room.size, room.left};
  result.proposed = ProposedRemedies(plan.results);
  result.changes = std::move(changes);
  const std::string output = WithoutSecrets(EndOf(plan.results / "output"), format::TextKind::kMessage);
  result.overflow = OverflowIn(report, result.run);
  if (!result.overflow) result.overflow = OverflowOfSharedCard(result.by_card, trial.capacity);
  if (!result.overflow && result.run.engine && result.run.engine->lacks_memory()) result.overflow.emplace();
  const std::optional<Obstacle::Kind> kind =
      timed_out ? Obstacle::Kind::kTimedOut : ObstacleIn(report, result.run, ending);
  result.run.failed = result.run.failed || timed_out || (ending.status != 0 && result.run.stop == DryRun::Stop::kNone);
  if (kind && !result.overflow)
    result.obstacle = {*kind, trial.value, ending.status, ending.signal, output, result.run};
  if (const std::optional<MachineFull> full = fence_.memory().Take(); full && !result.overflow) {
    result.run.failed = true;
    result.obstacle = {.kind = Obstacle::Kind::kMachineFull, .value = trial.value, .run = result.run, .full = *full};
  }
  if (plan.ranks.empty() && result.came_through()) kinds_of_rank_[plan.cards] = OneOfEachKind(result.run);
  if (BusiestCard(report) != nullptr || result.overflow)
    result.report = std::make_shared<const Report>(std::move(report));
  return result;
}

absl::StatusOr<TrialResult> JobRunner::Run(const Trial& trial) {
  if (Clock::now() > deadline_)
    return TrialResult{.trial = trial, .obstacle = Obstacle{Obstacle::Kind::kTimedOut, trial.value}};
  options_.on_start(trial);
  const auto has_failed = [](const TrialResult& each) {
    return each.obstacle && each.obstacle->kind == Obstacle::Kind::kFailed;
  };
  Plan plan = options_.plan;
  MEMTRACE_ASSIGN_OR_RETURN(TrialResult first, Attempt(trial, plan));
  TrialResult last = first;
  // Other made-up values may well make a job fail.
  while (trial.made_up == MadeUp::kUsual && (last.came_through() || has_failed(last))) {
    const std::optional<Plan> careful = MoreCarefulPlan(plan, last.run, has_failed(last));
    if (!careful) break;
    plan = *careful;
    MEMTRACE_ASSIGN_OR_RETURN(last, Attempt(trial, plan));
  }
  // If the careful run did not get as far, the failure may be the job's own.
  if (has_failed(first) && (last.obstacle || last.run.stop == DryRun::Stop::kTooLong) && !has_failed(last))
    return first;
  if (!last.obstacle && trial.remedies.empty()) options_.plan = plan;
  return last;
}

std::optional<Replayed> JobRunner::Replay(const TrialResult& result, const std::vector<Remedy>& remedies,
                                          const std::vector<std::int64_t>& capacities) {
  if (result.requests.empty() || Clock::now() > deadline_) return std::nullopt;
  if (server_ == nullptr) {
    own_words_ = 0;
    if (!StartServer({result.run.hints.python, "-c", ""}).ok()) return std::nullopt;
  }
  json question = {{"expandable", HasKind(remedies, RemedyKind::kExpandableSegments)}, {"roomy", kLargestCapacity}};
  Replayed all{.fits = std::vector(capacities.size(), true)};
  for (const auto& [path, user] : result.requests) {
    if (user.card_needs <= all.needs) break;
    question["path"] = path;
    question["capacities"] = json::array();
    for (const std::int64_t capacity : capacities) question["capacities"].push_back(capacity - user.beside);
    const json answer = Ask({{"replay", question}}, {});
    if (!answer.contains("needs")) return std::nullopt;
    all.needs = std::max(all.needs, answer.at("needs").get<std::int64_t>() + user.beside);
    for (std::size_t i = 0; i < capacities.size(); ++i)
      all.fits[i] = all.fits[i] && answer.at("fits").at(i).get<bool>();
  }
  return all;
}

}  // namespace memtrace
