#include <cstddef>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "reporting/render/ci/ci_files.h"
#include "reporting/render/text/comparison.h"
#include "reporting/util/text.h"
#include "reporting/wording/comparison.h"

namespace memtrace::gate {
namespace {

// XML 1.0 has no way to write most control characters, U+FFFE or U+FFFF, so they are spelled out.
std::string Xml(const std::string& text) {
  std::vector<std::string> lines = absl::StrSplit(text, '\n');
  for (std::string& line : lines) line = TerminalSafe(line);
  return absl::StrReplaceAll(absl::StrJoin(lines, "\n"), {{"&", "&amp;"},
                                                          {"<", "&lt;"},
                                                          {">", "&gt;"},
                                                          {"\"", "&quot;"},
                                                          {"\xEF\xBF\xBE", "\\ufffe"},
                                                          {"\xEF\xBF\xBF", "\\uffff"}});
}

class Suite {
 public:
  void Pass(const std::string& name) { Add(name, ""); }

  void Fail(const std::string& name, const std::string& message, const std::string& detail) {
    ++failures_;
    Add(name, absl::StrCat("<failure message=\"", Xml(message), "\">", Xml(detail), "</failure>"));
  }

  void Error(const std::string& name, const std::string& message) {
    ++errors_;
    Add(name, absl::StrCat("<error message=\"", Xml(message), "\">", Xml(message), "</error>"));
  }

  void Skip(const std::string& name, const std::string& message) {
    ++skipped_;
    Add(name, absl::StrCat("<skipped message=\"", Xml(message), "\"/>"));
  }

  [[nodiscard]] std::string Document(const std::string& output) const {
    return absl::StrFormat(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
        "  <testsuite name=\"memtrace\" tests=\"%d\" failures=\"%d\" errors=\"%d\" skipped=\"%d\" time=\"0\">\n"
        "%s    <system-out>%s</system-out>\n  </testsuite>\n</testsuites>\n",
        tests_, failures_, errors_, skipped_, cases_, Xml(output));
  }

 private:
  void Add(const std::string& name, const std::string& result) {
    ++tests_;
    absl::StrAppend(&cases_, R"(    <testcase classname="memtrace" name=")", Xml(name), R"(" time="0">)", result,
                    "</testcase>\n");
  }

  std::string cases_;
  int tests_ = 0;
  int failures_ = 0;
  int errors_ = 0;
  int skipped_ = 0;
};

void AddIncidents(const char* what, const std::vector<Incident>& incidents, Suite& suite) {
  if (incidents.empty()) return;
  std::string detail;
  for (const Incident& incident : incidents) {
    absl::StrAppend(&detail, Sentence(incident), "\n  ", Describe(incident.site), "\n  | ", incident.site.source, "\n");
  }
  suite.Fail(what, Sentence(incidents.front()), detail);
}

}  // namespace

std::string ComparisonJunit(const Comparison& comparison, std::size_t sites) {
  Suite suite;
  if (!comparison.reasons.empty()) suite.Error("the run can be judged", absl::StrJoin(Reasons(comparison), " "));
  for (const PeakComparison& peak : comparison.peaks) {
    const std::string name = "peak of " + peak.subject.Label();
    if (peak.verdict == Verdict::kFailed) {
      suite.Fail(name, absl::StrJoin(Faults(peak), " "), PeakText(peak, comparison.outcome, Terminal(), sites));
    } else if (peak.verdict == Verdict::kUnjudged) {
      suite.Skip(name, "It could not be judged.");
    } else if (peak.verdict == Verdict::kNew) {
      suite.Skip(name, "It was not in the baseline.");
    } else {
      suite.Pass(name);
    }
  }
  AddIncidents("no new OOM", comparison.new_ooms, suite);
  AddIncidents("no new leak", comparison.new_leaks, suite);
  return suite.Document(ComparisonText(comparison, Terminal(), sites));
}

}  // namespace memtrace::gate
