#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "reporting/commands/command.h"
#include "reporting/render/json/documents.h"
#include "reporting/render/json/values.h"
#include "reporting/render/text/report.h"
#include "reporting/util/text.h"
#include "reporting/wording/run.h"
#include "tests/reporting/trace_builder.h"

namespace memtrace {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

TEST(TextReport, ManySitesAndRanksFitOneScreenWithTheOomFirst) {
  std::vector<TraceBuilder> ranks;
  for (int rank = 0; rank < 64; ++rank) {
    TraceBuilder& trace = ranks.emplace_back(100 + rank, absl::StrCat("node", rank / 8));
    trace.Set("rank", absl::StrCat(rank));
    for (int line = 1; line <= 50; ++line) trace.Alloc(trace.Line(line), line * 1024);
    if (rank == 37) trace.Oom(trace.Line(99), 1 << 30);
    trace.Exit(rank == 37 ? 1 : 0);
  }
  std::vector<const TraceBuilder*> traces;
  for (const TraceBuilder& trace : ranks) traces.push_back(&trace);
  const Report report = ReportOf(traces);
  const std::string text = RenderText(report, {});
  EXPECT_LE(std::count(text.begin(), text.end(), '\n'), 40) << text;
  EXPECT_LT(text.find("Out of memory on cpu in rank 37 on node4"), text.find("cpu peak")) << text;
  EXPECT_THAT(text, HasSubstr("train.py:99 asked for 1.00 GiB"));
  EXPECT_THAT(text, testing::ContainsRegex("137 +main +37 +node4 .* exit 1"));
  EXPECT_THAT(text, Not(HasSubstr("line_1()")));
  EXPECT_THAT(RenderText(report, {.top = 50}), HasSubstr("line_1()"));
}

TEST(TextReport, EverythingThatCanGoWrongAtOnceStillFitsAndNamesTheLine) {
  std::vector<TraceBuilder> ranks;
  for (int rank = 0; rank < 16; ++rank) {
    TraceBuilder& trace = ranks.emplace_back(100 + rank, absl::StrCat("node", rank / 4));
    trace.Set("rank", absl::StrCat(rank));
    for (int line = 1; line <= 50; ++line) trace.Alloc(trace.Line(line), line * (rank == 5 ? 9999 : 1024));
    trace.Oom(trace.Line(90 + rank), 1 << 30);
    trace.Alloc(trace.Line(99), 1 << 16);
  }
  std::vector<const TraceBuilder*> traces;
  traces.reserve(ranks.size());
  for (const TraceBuilder& trace : ranks) traces.push_back(&trace);
  const std::string text = RenderText(ReportOf(traces), {});
  EXPECT_LE(std::count(text.begin(), text.end(), '\n'), 40) << text;
  for (const char* part : {"did not reach its exit", "Out of memory", "Rank 5 peaks", "cpu peak", "train.py:50"}) {
    EXPECT_THAT(text, HasSubstr(part));
  }
}

TEST(TextReport, NoLineOfASiteWrapsOnANarrowTerminal) {
  TraceBuilder trace;
  const std::string source = "hidden = " + std::string(200, 'x');
  trace.Alloc(trace.Context(trace.Stack({{"/project/models/encoder/attention.py", 412, "forward", source, "Block"}})),
              64);
  for (int line = 1; line <= 50; ++line) trace.Alloc(trace.Line(line), 8);
  trace.Exit();
  const std::string text = RenderText(ReportOf({&trace}), {.terminal = {.width = 80}, .lines = 23});
  const std::vector<std::string> lines = absl::StrSplit(text, '\n');
  EXPECT_LE(lines.size(), 24) << text;
  for (const std::string& line : lines) EXPECT_LE(DisplayWidth(line), 80) << line;
  EXPECT_THAT(text, testing::AllOf(HasSubstr("models/encoder/attention.py:412"), HasSubstr("hidden = xxxxxxxxxx")));
}

TEST(TextReport, AnOomAtThePeakHasOneTable) {
  TraceBuilder trace;
  trace.Alloc(trace.Line(7), 4096);
  trace.Oom(trace.Line(8), 1 << 30);
  trace.Exit(1);
  const std::string text = RenderText(ReportOf({&trace}), {});
  EXPECT_EQ(text.find("line_7()"), text.rfind("line_7()")) << text;
  EXPECT_THAT(text, HasSubstr("The same sites as at the OOM above."));
}

TEST(TextReport, ACorrectionOfOwnCodeThatChangesNothingIsNamed) {
  TraceBuilder trace;
  trace.Alloc(trace.Context(trace.Stack(
                  {{"/project/train.py", 1, "f"}, {"/venv/lib/python3.12/site-packages/timm/a.py", 1, "g"}})),
              8);
  trace.Exit();
  const Report report = ReportOf({&trace}, {.own_code = {{"timm", "tim"}, {"train.py", "vendor"}}});
  EXPECT_THAT(Sentences(report.notes),
              ElementsAre(HasSubstr("--own tim changes nothing"), HasSubstr("--not-own vendor changes nothing")));
}

TEST(JsonReport, SeriesOfNumbersAreOnOneLineAndNothingElseChanges) {
  const auto json =
      nlohmann::ordered_json::parse(R"({"a": [1, -2.5, 3], "b": ["1", 2, null, [4], {"c": 5}], "d": []})");
  EXPECT_EQ(nlohmann::ordered_json::parse(DumpJson(json)), json);
  EXPECT_THAT(DumpJson(json), HasSubstr(R"("a": [1, -2.5, 3],)"));
}

TEST(TextReport, UsersTextStaysText) {
  const std::string hostile = "\x1b[31m\xff\n";
  TraceBuilder trace;
  trace.Set("command", R"(["python","\u001b[2J"])");
  trace.Row(format::Row::kProblem, R"(0,"\u001b]0;title")");
  const int context = trace.Context(trace.Stack({{"/project/" + hostile, 1, hostile, hostile, hostile}}));
  trace.Alloc(context, 8);
  trace.Oom(context, 8);
  const Report report = ReportOf({&trace}, {.stacks = true});
  EXPECT_THAT(RenderText(report, {}), Not(HasSubstr("\x1b")));
  EXPECT_THAT(RenderText(report, {}), HasSubstr(R"(\x1b[31m\xff\n:1)"));
  EXPECT_THAT(RenderJson(report), HasSubstr(R"("source": "\u001b[31m\\xff\n")"));
}

TEST(TextReport, DeepRecursionIsOneLine) {
  TraceBuilder trace;
  trace.Alloc(trace.Context(trace.Stack(std::vector<TestFrame>(5000, {"/project/a.py", 3, "down", "down(n - 1)"}))), 8);
  EXPECT_THAT(RenderText(ReportOf({&trace}, {.stacks = true}), {}), HasSubstr("down(n - 1)  (5,000 times)"));
}

absl::StatusOr<Arguments> Parse(const std::vector<std::string>& words, bool operands_end_flags = false) {
  return ParseArguments({.name = "try",
                         .flags = {{"json", "", ""}, {"output", "FILE", "", 'o'}},
                         .operands_end_flags = operands_end_flags},
                        words);
}

TEST(Arguments, FlagsComeInAnyPlaceAndSpelling) {
  const Arguments arguments = *Parse({"a", "-o", "1", "--json", "b", "--output=2=3", "--output", "-", "--", "--json"});
  EXPECT_THAT(arguments.operands, ElementsAre("a", "b", "--json"));
  EXPECT_THAT(arguments.Values("output"), ElementsAre("1", "2=3", "-"));
  EXPECT_EQ(arguments.Value("output"), "-");
  EXPECT_THAT(Parse({"--json", "python", "--help"}, true)->operands, ElementsAre("python", "--help"));
}

TEST(Arguments, MistakesAreNamed) {
  const auto error = [](const std::vector<std::string>& words) { return std::string(Parse(words).status().message()); };
  EXPECT_THAT(error({"--jsno"}), HasSubstr("did you mean --json?"));
  EXPECT_THAT(error({"--json=1"}), HasSubstr("takes no value"));
  EXPECT_THAT(error({"--output", "--json"}), HasSubstr("--output needs a value"));
}

}  // namespace
}  // namespace memtrace
