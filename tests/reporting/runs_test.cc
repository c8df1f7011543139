#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"
#include "reporting/read/run.h"
#include "reporting/wording/run.h"
#include "tests/reporting/trace_builder.h"

namespace memtrace {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

// A process that starts `start` seconds after the others' default, and runs for ten.
TraceBuilder Launched(int pid, const std::string& run, int start) {
  TraceBuilder trace(pid);
  trace.Set("run", "\"" + run + "\"");
  trace.Set("launch", absl::StrCat("\"launch", pid, "\""));
  trace.Set("start_unix", absl::StrCat("[", 1767323045 + start, ",0]"));
  trace.Alloc(trace.Line(1), pid);
  trace.Wait(10'000'000'000);
  trace.Exit();
  return trace;
}

std::vector<std::int64_t> Pids(const absl::StatusOr<Run>& run) {
  std::vector<std::int64_t> pids;
  for (const ProcessTrace& process : run.value().processes) pids.push_back(process.info.pid);
  return pids;
}

TEST(Runs, TheNewestIsChosenByItsTracesAndNotByNameOrFileTime) {
  const TemporaryFolder out;
  Launched(2, "a", 100).WriteTo(out, "a");
  Launched(1, "z", 0).WriteTo(out, "z");
  out.Write("report.json", R"({"format":"memtrace-report"})");
  out.Write("a/notes.json", "[]");
  out.Write("zz/other.json", "{}");
  const auto run = OpenRun({out.path()});
  EXPECT_THAT(Pids(run), ElementsAre(2));
  EXPECT_THAT(run->notices, ElementsAre(HasSubstr("/a, the newest of 2 runs")));
  EXPECT_THAT(Pids(OpenRun({out.path() + "/a", out.path() + "/z", out.path() + "/a/"})), ElementsAre(1, 2));
  EXPECT_THAT(Pids(OpenLaunch(out.path(), "launch1")), ElementsAre(1));
  EXPECT_FALSE(OpenLaunch(out.path(), "launch3").ok());
}

TEST(Runs, AnOlderRunDoesNotStandInForANewerOneThatCannotBeRead) {
  const TemporaryFolder out;
  Launched(1, "old", -100'000'000).WriteTo(out, "old");
  out.Write("new/node1-5-a1.0000.json", "");
  EXPECT_THAT(std::string(OpenRun({out.path()}).status().message()), HasSubstr("a1.0000.json: the file is empty"));
}

TEST(Runs, AnOlderRunDoesNotStandInForOneThatTracedNothing) {
  const TemporaryFolder out;
  Launched(1, "old", -100'000'000).WriteTo(out, "old");
  out.Write("new/untraced.json", R"({"format": "memtrace-untraced", "version": 1})");
  EXPECT_THAT(std::string(OpenRun({out.path()}).status().message()), HasSubstr("this run traced nothing"));
}

TEST(Runs, OneFileOfASeriesIsReadWithANotice) {
  const TemporaryFolder folder;
  TraceBuilder trace = Launched(1, "a", 0);
  Launched(2, "a", 0).WriteTo(folder);
  trace.WriteTo(folder);
  const std::string first = folder.path() + "/" + trace.FileName(0);
  EXPECT_THAT(OpenRun({first})->notices, ElementsAre());
  trace.NextFile();
  trace.WriteTo(folder);
  EXPECT_THAT(OpenRun({first})->notices, ElementsAre(HasSubstr("only a part")));
}

TEST(Runs, AnEmptyTraceBesideGoodOnesMakesTheRunIncomplete) {
  const TemporaryFolder folder;
  Launched(1, "a", 0).WriteTo(folder);
  folder.Write("node1-5-a1.0000.json", "");
  EXPECT_FALSE(ReportOfPath(folder.path()).complete);
}

TEST(Runs, ALaunchThatRepeatsAnEarlierOneReplacesIt) {
  const TemporaryFolder folder;
  Launched(1, "named", 0).WriteTo(folder);
  Launched(2, "named", 5).WriteTo(folder);
  EXPECT_THAT(Pids(OpenRun({folder.path()})), ElementsAre(1, 2)) << "they overlap";

  TraceBuilder evaluation = Launched(3, "named", 50);
  evaluation.Set("command", R"(["python","eval.py"])");
  evaluation.WriteTo(folder);
  EXPECT_THAT(Pids(OpenRun({folder.path()})), ElementsAre(1, 2, 3)) << "another command";

  Launched(4, "named", 100).WriteTo(folder);
  EXPECT_THAT(Pids(OpenRun({folder.path()})), ElementsAre(3, 4));
  EXPECT_THAT(OpenRun({folder.path()})->notices, ElementsAre(HasSubstr("left out 2 processes")));

  Launched(5, "copied-in", 200).WriteTo(folder);
  EXPECT_THAT(Pids(OpenRun({folder.path()})), ElementsAre(5));
}

TEST(Runs, ImmediateExitIsAnExitOnlyForAForkedChild) {
  TraceBuilder trace;
  trace.Alloc(trace.Line(7), 8);
  trace.Exit(3, format::ExitWay::kImmediate);
  const Report report = ReportOf({&trace});
  EXPECT_FALSE(report.complete);
  EXPECT_EQ(report.processes[0].exit_status, std::nullopt);
  EXPECT_THAT(Sentences(report.problems), ElementsAre("Process 100 did not reach its exit: it left by _exit(3)."));
  EXPECT_EQ(report.processes[0].last_stack.value().frames.back().line, 7);

  trace.Set("forked", "true");
  EXPECT_TRUE(ReportOf({&trace}).complete);
  EXPECT_EQ(ReportOf({&trace}).processes[0].exit_status, 3);
}

TEST(Runs, ExecIsNoDeathButAReusedPidHidesNone) {
  TraceBuilder before;
  before.Alloc(before.Line(1), 8);
  TraceBuilder after;
  after.Set("id", R"("node1-100-b2")");
  after.Wait(1'000'000);
  after.NextFile();
  after.Exit();
  const TemporaryFolder folder;
  before.WriteTo(folder);
  folder.Write(after.FileName(1), after.Text(1));
  EXPECT_TRUE(ReportOfPath(folder.path()).complete);
  EXPECT_EQ(ReportOfPath(folder.path()).processes[0].ending, Ending::kExec);

  after.Set("start_ticks", "501");
  folder.Write(after.FileName(1), after.Text(1));
  EXPECT_FALSE(ReportOfPath(folder.path()).complete);
}

TEST(Runs, StoppedAndRetiredWorkersLeaveTheRunComplete) {
  const TemporaryFolder folder;
  Launched(1, "run1", 0).WriteTo(folder);
  TraceBuilder worker(2);
  worker.Set("role", R"("worker")");
  worker.Alloc(worker.Line(1), 8);
  worker.WriteTo(folder);
  folder.Write("node1.retired.json",
               R"({"format":"memtrace-retired","version":1,"host":"node1","workers":1500,"bytes":9})");
  const Report report = ReportOfPath(folder.path());
  EXPECT_TRUE(report.complete);
  EXPECT_THAT(Sentences(report.notes), Contains(HasSubstr("1,500 finished workers")));
  EXPECT_THAT(CaveatWords(report.devices[0].peak_caveat), HasSubstr("at least"));
}

TEST(Runs, LostEventsMakeARunIncompleteAndUnseenMemoryDoesNot) {
  TraceBuilder trace;
  trace.Set("rank", "1");
  trace.Set("world_size", "2");
  trace.Row(format::Row::kProblem, R"(0,"Stacks are missing.")");
  trace.Exit();
  EXPECT_TRUE(ReportOf({&trace}).complete);
  EXPECT_THAT(Sentences(ReportOf({&trace}).problems),
              ElementsAre("Stacks are missing.", HasSubstr("missing is rank 0")));
  trace.Row(format::Row::kProblem, R"(1,"The disk is full.")");
  EXPECT_FALSE(ReportOf({&trace}).complete);
}

}  // namespace
}  // namespace memtrace
