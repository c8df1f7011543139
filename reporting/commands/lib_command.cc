// `memtrace lib`.
#include "reporting/commands/command.h"
#include "reporting/launch/preload.h"
#include "reporting/util/status.h"
#include "reporting/util/terminal.h"

namespace memtrace {
namespace {

absl::StatusOr<int> PrintLibrary(const Arguments& arguments) {
  if (!arguments.operands.empty()) return absl::InvalidArgumentError("lib takes no arguments");
  MEMTRACE_ASSIGN_OR_RETURN(const std::string library, PreloadableLibrary());
  MEMTRACE_RETURN_IF_ERROR(PrintResult((arguments.Has("keep") ? PreloadWith(library) : library) + "\n"));
  return kExitOk;
}

}  // namespace

Command LibCommand() {
  return {.name = "lib",
          .summary = "Print the path of libmemtrace.so, for LD_PRELOAD.",
          .usage = "[--keep]",
          .description =
              "Prints the path of libmemtrace.so, for LD_PRELOAD. That variable cannot hold a space or a colon, so "
              "for such a path this makes a link in your cache folder and prints the path through it.",
          .flags = {{"keep", "", "Print it together with what LD_PRELOAD already holds, as `run` sets it."}},
          .examples = {"LD_PRELOAD=$(memtrace lib) python train.py"},
          .run = PrintLibrary};
}

}  // namespace memtrace
