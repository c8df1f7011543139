// The ledger and the writer against a model: a map of the live blocks and a list of all events.
#include "shim/trace/recorder.h"

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <memory>
#include <random>
#include <tuple>

#include "tests/shim/trace_files.h"

namespace memtrace::shim {
namespace {

using test::Holdings;
using test::TraceEvent;
using test::TraceFile;

constexpr std::uint64_t kMiB = 1 << 20;
constexpr std::pair kCpuTensors{format::kCpuDevice, static_cast<int>(Gauge::kTensors)};

template <WriteMode kMode>
WriteMode Prepare(PageVector<char>& process) {
  process.Append(std::string_view(R"("pid":1)"));
  return kMode;
}

// Lowers one of the process's limits for as long as it lasts.
class Limit {
 public:
  Limit(int resource, rlim_t value) : resource_(resource) {
    getrlimit(resource_, &before_);
    const rlimit lowered{value, before_.rlim_max};
    setrlimit(resource_, &lowered);
  }
  Limit(const Limit&) = delete;
  Limit& operator=(const Limit&) = delete;
  ~Limit() { setrlimit(resource_, &before_); }

 private:
  int resource_;
  rlimit before_{};
};

// A random program, told to both a recorder and the model. Each of its lines allocates one kind on one device.
class Program {
 public:
  Program(unsigned seed, WriteMode mode, std::uint64_t cap) : random_(seed) {
    recorder_->Start(
        {.stem = (folder_.path() / "run" / "p").native(),
         .prepare = mode == WriteMode::kMapped ? Prepare<WriteMode::kMapped> : Prepare<WriteMode::kBuffered>,
         .max_size = cap});
  }

  // The number of live blocks wanders towards `wanted_blocks`.
  void Run(int events, std::size_t wanted_blocks) {
    for (int i = 0; i < events; ++i) {
      if (Below(50) == 0) thread_ = 1 + Below(4);
      if (live_.empty() || Below(10) < (live_.size() < wanted_blocks ? 7 : 3)) {
        Allocate(1 + Below(std::uint64_t{1} << Below(24)), 1 + Below(60));
      } else {
        Free(Below(live_.size()));
      }
    }
  }

  void Allocate(std::uint64_t size, std::int64_t line) {
    const Kind kind = line <= 40 ? Kind::kOwned : static_cast<Kind>(line % 8);
    const int device = line % 7 == 0 ? static_cast<int>(line % 2) : format::kCpuDevice;
    if (freed_.empty()) freed_.push_back(next_address_ += 64);
    const Live block{{freed_.back(), size, device, kind}, line};
    freed_.pop_back();
    Catalog& catalog = recorder_->catalog();
    const Frame frame{.place = catalog.InternFile("/a.py"), .native = false, .position = std::uint64_t(line)};
    const Id stack = catalog.InternStack(0, catalog.InternPythonFrame(frame, 0, [](Frame&) {}));
    recorder_->Alloc(thread_, catalog.InternContext({.device = device, .kind = kind, .stack = stack}), block.info, 7);
    live_.push_back(block);
    Count(block, static_cast<std::int64_t>(size));
  }

  void Free(std::size_t index) {
    const Live block = live_[index];
    live_[index] = live_.back();
    live_.pop_back();
    Block* found = recorder_->ledger().Find(format::GaugeOf(block.info.kind), block.info.address);
    ASSERT_NE(found, nullptr);
    recorder_->Free(thread_, *found);
    freed_.push_back(block.info.address);
    Count(block, -static_cast<std::int64_t>(block.info.size));
  }

  void FreeNewest() { Free(live_.size() - 1); }
  void Exit() { recorder_->Finish(thread_, 0, format::ExitWay::kExit); }

  // Every file's preamble and events are those of the model at that point.
  std::vector<TraceFile> CheckedFiles() const {
    std::vector<TraceFile> files = test::ReadTraceFiles(folder_.path());
    Holdings holdings;
    std::size_t played = 0;
    for (const TraceFile& file : files) {
      for (; played < file.events_before; ++played) {
        const TraceEvent& event = events_.at(played);
        holdings[event.line] += event.bytes;
        if (holdings[event.line] == 0) holdings.erase(event.line);
      }
      EXPECT_EQ(file.preamble, holdings) << "file " << file.index;
      EXPECT_LE(played + file.events.size(), events_.size());
      EXPECT_TRUE(std::equal(file.events.begin(), file.events.end(), events_.begin() + std::ptrdiff_t(played)))
          << "file " << file.index;
    }
    return files;
  }

  Recorder& recorder() { return *recorder_; }
  const std::filesystem::path& folder() const { return folder_.path(); }
  std::size_t event_count() const { return events_.size(); }
  std::size_t peak_event() const { return peak_event_; }
  const test::TotalsByGauge& totals() const { return totals_; }

 private:
  struct Live {
    BlockInfo info;
    std::int64_t line;
  };

  std::uint64_t Below(std::uint64_t bound) { return random_() % bound; }

  void Count(const Live& block, std::int64_t change) {
    const auto count_in = [&](Gauge gauge) {
      const std::pair key{block.info.device, static_cast<int>(gauge)};
      test::GaugeTotals& totals = totals_[key];
      totals.live += change;
      if (change < 0) return;
      if (key == kCpuTensors && totals.live > totals.peak) peak_event_ = events_.size();
      totals = {totals.live, std::max(totals.peak, totals.live), totals.allocations + 1,
                totals.allocated_bytes + change};
    };
    count_in(format::GaugeOf(block.info.kind));
    if (format::IsOwnTensor(block.info.kind)) count_in(Gauge::kOwnTensors);
    events_.push_back({change, block.line, thread_});
  }

  test::TemporaryFolder folder_;
  std::unique_ptr<Recorder> recorder_ = std::make_unique<Recorder>();
  std::mt19937_64 random_;
  std::uint32_t thread_ = 1;
  std::uintptr_t next_address_ = 0x7f0000000000;
  std::vector<std::uintptr_t> freed_;
  std::vector<Live> live_;
  std::vector<TraceEvent> events_;
  std::size_t peak_event_ = 0;
  test::TotalsByGauge totals_;
};

std::size_t EndOf(const TraceFile& file) { return file.events_before + file.events.size(); }

class RandomProgram : public testing::TestWithParam<std::tuple<unsigned, WriteMode>> {
 protected:
  static Program Make(std::uint64_t cap) { return {std::get<0>(GetParam()), std::get<1>(GetParam()), cap}; }
};

TEST_P(RandomProgram, UnderTheCapEveryEventIsWritten) {
  Program program = Make(2 * kMiB);
  program.Run(30'000, 300);
  program.Exit();
  const std::vector<TraceFile> files = program.CheckedFiles();
  ASSERT_GT(files.size(), 1U);
  for (std::size_t i = 1; i < files.size(); ++i) EXPECT_EQ(files[i].events_before, EndOf(files[i - 1]));
  EXPECT_EQ(EndOf(files.back()), program.event_count());
  EXPECT_EQ(files.back().exit_totals, program.totals());
}

TEST_P(RandomProgram, PastTheCapThePeakTheTotalsAndTheNewestEventsStay) {
  Program program = Make(kMiB);
  for (int round = 0; round < 300; ++round) {
    program.Run(1000, round / 40 == 2 ? 12'000 : 200);
    ASSERT_LE(test::BytesIn(program.folder()), kMiB) << "round " << round;
  }
  program.Exit();
  const std::vector<TraceFile> files = program.CheckedFiles();
  std::size_t kept = 0;
  for (const TraceFile& file : files) kept += file.events.size();
  EXPECT_LT(kept, program.event_count() / 4);
  EXPECT_EQ(std::ranges::count_if(files,
                                  [&program](const TraceFile& file) {
                                    return file.events_before <= program.peak_event() &&
                                           program.peak_event() < EndOf(file);
                                  }),
            1);
  EXPECT_EQ(EndOf(files[files.size() - 2]), files.back().events_before);
  EXPECT_EQ(EndOf(files.back()), program.event_count());
  EXPECT_EQ(files.back().exit_totals, program.totals());
  EXPECT_TRUE(files.back().losses.empty());
}

TEST_P(RandomProgram, TheTraceIsJsonWhileItIsWritten) {
  Program program = Make(kMiB);
  for (int round = 0; round < 12; ++round) {
    program.Run(997, 100);
    if (std::get<1>(GetParam()) == WriteMode::kBuffered) program.recorder().output().Flush();
    const TraceFile newest = program.CheckedFiles().back();
    EXPECT_EQ(EndOf(newest), program.event_count());
    EXPECT_FALSE(newest.exited);
  }
}

TEST_P(RandomProgram, TheTraceGoesOnAfterEachFailureThatPasses) {
  Program program = Make(4 * kMiB);
  for (int round = 0; round < 12; ++round) {
    {
      // The smaller file size limits fail a new file in its header or its preamble.
      const Limit limit(round % 2 == 0 ? RLIMIT_NOFILE : RLIMIT_FSIZE, round % 2 == 0 ? 0 : round * round * 100);
      program.Run(20'000, 300);
    }
    ASSERT_NE(program.recorder().output().error(), 0);
    program.Allocate(std::uint64_t{1} << (36 + round), 1);
    ASSERT_EQ(program.recorder().output().error(), 0);
    program.FreeNewest();
    program.Run(997 * round, 300);
  }
  program.Exit();
  const std::vector<TraceFile> files = program.CheckedFiles();
  EXPECT_EQ(files.back().exit_totals, program.totals());
  EXPECT_EQ(EndOf(files.back()), program.event_count());
  for (const TraceFile& file : files) EXPECT_TRUE(file.losses.empty()) << file.index;
}

TEST_P(RandomProgram, AFirstFileThatComesLateShowsTheGapBeforeIt) {
  std::optional<Limit> limit(std::in_place, RLIMIT_NOFILE, 0);
  Program program = Make(kMiB);
  program.Run(1000, 50);
  program.recorder().SetWorker(true);
  limit.reset();
  program.Exit();
  const std::vector<TraceFile> files = program.CheckedFiles();
  ASSERT_EQ(files.size(), 1U);
  EXPECT_EQ(std::tuple(files[0].index, files[0].events_before, files[0].role), std::tuple(1, 1000U, "worker"));
  EXPECT_EQ(files[0].exit_totals, program.totals());
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomProgram,
                         testing::Combine(testing::Values(1U, 2U, 3U),
                                          testing::Values(WriteMode::kMapped, WriteMode::kBuffered)));

TEST(Recorder, KeepsEvenlySpreadPreamblesOfALongRun) {
  Program program(4, WriteMode::kMapped, kMiB);
  program.Run(1'500'000, 20);
  const std::vector<TraceFile> files = program.CheckedFiles();
  EXPECT_EQ(files.front().index, 0);
  for (std::size_t i = 1; i < files.size(); ++i) {
    EXPECT_LT(files[i].events_before - files[i - 1].events_before, program.event_count() / 25);
  }
}

TEST(Recorder, KeepsTheFileOfAnEarlyBriefPeak) {
  Program program(5, WriteMode::kMapped, kMiB);
  program.Run(40'000, 50);
  program.Allocate(std::uint64_t{1} << 40, 1);
  program.FreeNewest();
  program.Run(200'000, 50);
  const auto holds_it = [](const TraceFile& file) {
    return std::ranges::count(file.events, std::int64_t{1} << 40, &TraceEvent::bytes) == 1;
  };
  EXPECT_TRUE(std::ranges::any_of(program.CheckedFiles(), holds_it));
}

TEST(Recorder, ALateRoleReachesEveryFile) {
  Program program(6, WriteMode::kMapped, kMiB);
  program.Run(15'000, 50);
  program.recorder().SetWorker(true);
  program.Run(15'000, 50);
  program.Exit();
  const std::vector<TraceFile> files = program.CheckedFiles();
  EXPECT_EQ(EndOf(files.back()), program.event_count());
  for (const TraceFile& file : files) EXPECT_EQ(file.role, "worker");
}

TEST(Recorder, GoesOnCountingWhenItsFolderIsDeleted) {
  Program program(7, WriteMode::kMapped, kMiB);
  program.Run(1000, 50);
  std::filesystem::remove_all(program.folder());
  testing::internal::CaptureStderr();
  program.Run(100'000, 50);
  const std::string warnings = testing::internal::GetCapturedStderr();
  EXPECT_EQ(std::ranges::count(warnings, '\n'), 1) << warnings;
  EXPECT_EQ(program.recorder().ledger().TotalsOf(format::kCpuDevice, Gauge::kTensors).peak,
            program.totals().at(kCpuTensors).peak);
}

TEST(Recorder, GoesOnInAFolderThatWasEmptiedAndSaysWhatWasLost) {
  Program program(8, WriteMode::kMapped, kMiB);
  program.Run(100, 50);
  std::filesystem::remove_all(program.folder() / "run");
  program.Exit();
  const std::vector<TraceFile> files = program.CheckedFiles();
  ASSERT_EQ(files.size(), 1U);
  EXPECT_EQ(files[0].exit_totals, program.totals());
  EXPECT_EQ(files[0].losses.size(), 1U);
}

}  // namespace
}  // namespace memtrace::shim
