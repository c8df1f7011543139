// `memtrace report`.
#include <limits>

#include "absl/strings/numbers.h"
#include "reporting/analyses/build_report.h"
#include "reporting/commands/command.h"
#include "reporting/commands/reading.h"
#include "reporting/html/html_report.h"
#include "reporting/util/status.h"
#include "reporting/util/terminal.h"
#include "reporting/views/json_report.h"
#include "reporting/views/text_report.h"

namespace memtrace {
namespace {

absl::StatusOr<TextOptions> TextOptionsFrom(const Arguments& arguments) {
  TextOptions options = TextOptions::For(stdout);
  options.all_processes = arguments.Has("processes");
  options.stacks = arguments.Has("stacks");
  if (const std::optional<std::string> top = arguments.Value("top")) {
    std::size_t rows = std::numeric_limits<std::size_t>::max();
    if (*top != "all" && (!absl::SimpleAtoi(*top, &rows) || rows == 0)) {
      return absl::InvalidArgumentError("--top takes a number from 1 up, or all, not '" + *top + "'");
    }
    options.top = rows;
  }
  return options;
}

absl::StatusOr<int> PrintReport(const Arguments& arguments) {
  MEMTRACE_ASSIGN_OR_RETURN(const ReportOptions options, ReportOptionsFrom(arguments));
  MEMTRACE_ASSIGN_OR_RETURN(const TextOptions text_options, TextOptionsFrom(arguments));
  MEMTRACE_RETURN_IF_ERROR(CheckHtmlFlags(arguments));
  MEMTRACE_ASSIGN_OR_RETURN(const Run run, OpenRunAloud(arguments.operands));
  MEMTRACE_ASSIGN_OR_RETURN(const Report report, BuildReport(run, options));
  MEMTRACE_RETURN_IF_ERROR(PrintResult(arguments.Has("json") ? RenderJson(report) : RenderText(report, text_options)));
  if (arguments.Has("html")) MEMTRACE_RETURN_IF_ERROR(WriteHtmlReport(arguments, run, report));
  return kExitOk;
}

}  // namespace

Command ReportCommand() {
  return {.name = "report",
          .summary = "Say what filled memory, and which lines allocated it.",
          .usage = "[RUN...] [OPTIONS]",
          .description =
              "Says how much tensor storage was alive at each device's peak and which lines allocated it, with any OOM "
              "and findings. It also reads a job that was killed or is still running.\n\n"
              "RUN is a trace file, a run's folder, or a folder of runs, of which the newest is taken. The default is "
              "memtrace-out. Several are merged.",
          .flags = WithOwnCodeFlags(WithHtmlFlags({
              {"json", "", "Print the whole report as JSON."},
              {"top", "N", "Show N rows in each list, or `all`. Default: as many as fit one screen."},
              {"stacks", "", "Show whole stacks, with Python and C++ frames in call order."},
              {"group-by", "KEY", "Add the blocks up by one of: " + GroupingNames() + "."},
              {"processes", "", "Show each process's own peaks and sites as well."},
          })),
          .examples = {"memtrace report", "memtrace report --html report.html",
                       "memtrace report memtrace-out/20260102-030405-4242 --top 30 --group-by function",
                       "memtrace report --stacks --own transformers", "memtrace report node1-out node2-out --json"},
          .run = PrintReport};
}

}  // namespace memtrace
