#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <zlib.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "absl/strings/str_replace.h"
#include "reporting/analyses/build_report.h"
#include "reporting/render/json/documents.h"
#include "reporting/replay/replay.h"
#include "reporting/util/files.h"
#include "reporting/wording/run.h"
#include "tests/reporting/trace_builder.h"

namespace memtrace {
namespace {

using testing::Contains;
using testing::HasSubstr;

constexpr int kSampleEvents = 4;

TraceBuilder Sample() {
  TraceBuilder trace;
  const int first = trace.Alloc(trace.Line(1), 1000);
  const int odd = trace.Stack({{"/project/é \"x\".py", 2, "f\n😀", "s = '\\ ]}'" + std::string(70, ' ') + "# c"}});
  trace.Free(trace.Alloc(trace.Context(odd), 234));
  trace.Free(first);
  trace.Exit();
  return trace;
}

absl::StatusOr<Report> Read(const std::string& bytes, const std::string& name = "trace.json") {
  const TemporaryFolder folder;
  const absl::StatusOr<Run> run = OpenRun({folder.Write(name, bytes)});
  return run.ok() ? BuildReport(*run) : run.status();
}

std::string ErrorOf(const std::string& bytes) { return std::string(Read(bytes).status().message()); }

std::string Gzip(const std::string& bytes) {
  const TemporaryFolder folder;
  const std::string path = folder.path() + "/packed";
  gzFile file = gzopen(path.c_str(), "wb");
  gzwrite(file, bytes.data(), static_cast<unsigned>(bytes.size()));
  gzclose(file);
  std::ifstream packed(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(packed), {}};
}

std::string WithRows(const std::string& rows) {
  std::string text = Sample().Text();
  return text.insert(text.size() - 2, rows);
}

// The allocations and frees whose rows end within `prefix`.
std::int64_t FinishedEvents(const std::string& prefix) {
  std::int64_t events = 0;
  for (const char* start : {"\n,[1,", "\n,[2,"}) {
    for (std::size_t at = prefix.find(start); at != std::string::npos; at = prefix.find(start, at + 1)) {
      events += prefix.find(']', at) != std::string::npos ? 1 : 0;
    }
  }
  return events;
}

TEST(Reader, FilesAsPeopleKeepThemGiveTheSameReport) {
  const std::string text = Sample().Text();
  const Report plain = *Read(text);
  ASSERT_TRUE(plain.complete);
  ASSERT_EQ(plain.devices[0].peak.bytes, 1234);
  ASSERT_EQ(plain.devices[0].peak.sites[1].site.function, "f\n😀");

  const std::string sorted = nlohmann::json::parse(text).dump(2, ' ', /*ensure_ascii=*/true);
  ASSERT_LT(sorted.find("\"rows\""), sorted.find("\"version\""));
  const std::string windows = "\xef\xbb\xbf" + absl::StrReplaceAll(sorted, {{"\n", "\r\n"}});
  const std::string exponent = absl::StrReplaceAll(text, {{",1000,0,1000,", ",1e3,0,1.0e+3,"}});
  ASSERT_NE(exponent, text);
  for (const std::string& variant :
       {nlohmann::ordered_json::parse(text).dump(1, '\t'), nlohmann::json::parse(text).dump(), sorted, windows,
        exponent, Gzip(text), Gzip(windows), Gzip(text.substr(0, 900)) + Gzip(text.substr(900)),
        WithRows(std::string(99999, ' '))}) {
    const absl::StatusOr<Report> report = Read(variant, "dé jà/my trace");
    ASSERT_TRUE(report.ok()) << report.status().message();
    EXPECT_EQ(RenderJson(*report), RenderJson(plain)) << variant;
  }
}

TEST(Reader, ATraceCutAtAnyByteIsReadUpToThereAndIncomplete) {
  const std::string text = WithRows(std::string(100, ' '));
  const std::size_t recognisable = std::string(R"({"format":"memtrace-trace")").size();
  for (std::size_t size = 0; size < text.size(); ++size) {
    const absl::StatusOr<Report> report = Read(text.substr(0, size));
    ASSERT_EQ(report.ok(), size >= recognisable) << size << report.status().message();
    if (!report.ok()) continue;
    ASSERT_FALSE(report->complete) << size;
    ASSERT_THAT(Sentences(report->problems), Contains(HasSubstr("cut short"))) << size;
    ASSERT_EQ(report->processes.empty() ? 0 : report->processes[0].events, FinishedEvents(text.substr(0, size)))
        << size;
  }
}

TEST(Reader, CutGzipAndCutSortedTracesAreNeverComplete) {
  const std::string text = Sample().Text();
  for (const std::string& whole : {Gzip(text), nlohmann::json::parse(text).dump()}) {
    for (std::size_t size = whole.size() / 2; size < whole.size(); size += size + 40 < whole.size() ? 7 : 1) {
      const absl::StatusOr<Report> report = Read(whole.substr(0, size));
      ASSERT_TRUE(report.ok()) << size << report.status().message();
      ASSERT_FALSE(report->complete) << size;
    }
  }
}

TEST(Reader, ARowTornAtAnyByteIsDroppedAndNoFinishedOneIs) {
  const std::string text = Sample().Text();
  for (std::size_t size = text.find("\"rows\":[") + 8; size < text.rfind(",[17,"); ++size) {
    const std::size_t blanks = size % 97 == 0 ? 2 << 20 : 64;
    const absl::StatusOr<Report> report = Read(text.substr(0, size) + std::string(blanks, ' ') + "]}\n");
    ASSERT_TRUE(report.ok()) << size << report.status().message();
    ASSERT_EQ(report->processes[0].events, FinishedEvents(text.substr(0, size))) << size;
    ASSERT_THAT(Sentences(report->problems), testing::ElementsAre(HasSubstr("did not reach its exit"))) << size;
  }
}

TEST(Reader, RowsAcrossBufferEndsAreAllRead) {
  TraceBuilder trace;
  const int line = trace.Line(1);
  for (int size = 1; size <= 20000; ++size) trace.Free(trace.Alloc(line, size));
  trace.Exit();
  for (const std::string& text : {trace.Text(), Gzip(trace.Text()), nlohmann::json::parse(trace.Text()).dump(7)}) {
    EXPECT_EQ(Read(text)->devices[0].allocated_bytes, 20000 * 20001 / 2);
  }
}

TEST(Reader, RowsWrittenOverBlanksThatWereAlreadyReadAreNotGarbled) {
  TraceBuilder trace;
  const int line = trace.Line(1);
  for (int i = 0; i < 2000; ++i) trace.Free(trace.Alloc(line, 123456));
  const std::string text = trace.Text();
  // The reader's first buffer ends among the blanks that follow a row's first bytes.
  for (std::size_t written = 32768 - 30; written < 32768; ++written) {
    const TemporaryFolder folder;
    const std::string path = folder.Write("t.json", text.substr(0, written) + std::string(text.size(), ' ') + "]}");
    const memtrace::Run run = *OpenRun({path});
    ProcessState state;
    Observer nobody;
    Replay replay(run.processes[0], state, nobody);
    ASSERT_TRUE(*replay.Advance(10));
    std::fstream(path, std::ios::in | std::ios::out) << text.substr(0, text.size() - 2);
    ASSERT_TRUE(replay.ToEnd().ok());
    EXPECT_EQ(state.level(format::kCpuDevice, format::Gauge::kTensors).allocated_bytes, 2000 * 123456) << written;
  }
}

TEST(Reader, AFileThatVanishesAfterTheListingIsAGap) {
  TraceBuilder trace;
  trace.Alloc(trace.Line(1), 100);
  trace.NextFile();
  trace.Alloc(trace.Line(2), 20);
  trace.Exit();
  const TemporaryFolder folder;
  trace.WriteTo(folder);
  const memtrace::Run run = *OpenRun({folder.path()});
  std::filesystem::remove(folder.path() + "/" + trace.FileName(0));
  const Report report = *BuildReport(run);
  EXPECT_TRUE(report.complete);
  EXPECT_EQ(report.devices[0].peak.bytes, 120);
  EXPECT_EQ(report.processes[0].dropped_events, 1);
}

TEST(Reader, UnknownRowsFieldsAndKeysAreSkipped) {
  const std::string text =
      WithRows(R"(,[99,{"a":[1,null]},"x"],[1000000],[1,5,7,5000,1,0,"later",1,2,3,4,5,6,7,8,9,10,[]])");
  const Report report = *Read(absl::StrReplaceAll(text, {{"\"index\"", R"("new":{"x":[true,1.5]},"index")"}}));
  EXPECT_TRUE(report.complete);
  EXPECT_EQ(report.devices[0].peak.bytes, 5000);
}

TEST(Reader, NumbersOfEveryLengthAreReadExactly) {
  std::string rows;
  std::int64_t size = 0;
  std::int64_t total = 1000 + 234;
  for (int digits = 1; digits <= 15; ++digits) {
    size = size * 10 + (10 - digits % 10) % 10;
    total += size;
    absl::StrAppend(&rows, "\n,[1,5,7,", size, ",1]\n,[2,5,7]");
  }
  EXPECT_EQ(Read(WithRows(rows))->devices[0].allocated_bytes, total);
}

TEST(Reader, HugeIdsAndSlotsCostNoMemory) {
  const Report report =
      *Read(WithRows(R"(,[24,9007199254740000,0,1],[25,9007199254740001,-1,0,9007199254740000,0,0,0,"",0])"
                     ",[1,5,9007199254740002,5000,9007199254740001],[2,5,9007199254740002]"));
  EXPECT_TRUE(report.complete);
  EXPECT_EQ(report.devices[0].peak.bytes, 5000);
  EXPECT_EQ(report.devices[0].peak.sites[0].site.line, 1);
}

TEST(Reader, ARowThatMakesNoSenseEndsTheReadingAndSaysWhere) {
  for (const char* row :
       {",[2,1,77]", ",[1,1,0,8,99]", ",[1,1,0,-8,1]", R"(,[1,1,0,"8",1])", ",[1,1,0,8.5,1]", ",[1,1]", ",[]",
        ",[24,9,9,1]", R"(,[25,9,64,0,0,0,0,0,"",0])", ",[1,1,0,9000000000000000000,1]", ",7", ",[1 2]", "\x01"}) {
    const Report report = *Read(WithRows(row + std::string(",[1,1,5,99999,1]")));
    EXPECT_FALSE(report.complete) << row;
    EXPECT_THAT(Sentences(report.problems), Contains(HasSubstr("trace.json is damaged (byte "))) << row;
    EXPECT_EQ(report.processes[0].events, kSampleEvents) << row;
  }
}

TEST(Reader, RefusalsNameTheFileAndTheCause) {
  const std::string text = Sample().Text();
  const auto with = [&](const char* from, const char* to) { return absl::StrReplaceAll(text, {{from, to}}); };
  EXPECT_THAT(ErrorOf(""), HasSubstr("trace.json: the file is empty"));
  EXPECT_THAT(ErrorOf("import torch"), HasSubstr("trace.json: not a memtrace trace"));
  EXPECT_THAT(ErrorOf(R"({"traceEvents": [], "version": "x"})"), HasSubstr("not a memtrace trace"));
  EXPECT_THAT(ErrorOf(R"({"format": "memtrace-report"})"), HasSubstr("memtrace-report file, not a trace"));
  EXPECT_THAT(ErrorOf("\xff\xfe{"), HasSubstr("UTF-16"));
  EXPECT_THAT(ErrorOf(with("\"pid\":100", "\"pid\":\"100\"")), HasSubstr("\"process.pid\" must be a whole number"));
  EXPECT_THAT(ErrorOf(with("\"time\":[1,0],", "")), HasSubstr("has no \"time\""));
  const std::string newer = with("\"version\":1", "\"version\":2");
  EXPECT_THAT(ErrorOf(newer), HasSubstr("version 2 is newer"));
  EXPECT_THAT(ErrorOf(nlohmann::json::parse(newer).dump()), HasSubstr("version 2 is newer"));
  EXPECT_THAT(ErrorOf(WithRows(",[99," + std::string(100000, '['))), HasSubstr("deeper than the limit of 64"));
  EXPECT_THAT(ErrorOf(WithRows(",[20,9,\"" + std::string(2 << 20, 'x') + "\"]")), HasSubstr("limit of 1 MiB"));
  EXPECT_THAT(std::string(OpenRun({"/no/such"}).status().message()), HasSubstr("/no/such: No such file"));
}

TEST(Files, AnAtomicWriteKeepsLinksAndPermissionsAndLeavesNothingElse) {
  namespace fs = std::filesystem;
  const TemporaryFolder folder;
  const std::string target = folder.Write("target", "old");
  fs::permissions(target, fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("target", folder.path() + "/link");
  (*OutputFile::Create(target))->Write("abandoned");
  EXPECT_EQ(*ReadWholeFile(target), "old");

  ASSERT_TRUE(WriteFileAtomically(folder.path() + "/link", "new").ok());
  EXPECT_EQ(*ReadWholeFile(target), "new");
  EXPECT_EQ(fs::status(target).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 2);
  EXPECT_FALSE(WriteFileAtomically(folder.path() + "/missing/file", "x").ok());
}

}  // namespace
}  // namespace memtrace
