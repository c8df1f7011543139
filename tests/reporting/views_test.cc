#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "reporting/commands/command.h"
#include "reporting/views/json_report.h"
#include "reporting/views/text_report.h"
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
