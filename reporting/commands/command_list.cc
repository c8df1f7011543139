// Every subcommand, in the order of `memtrace --help`.
#include "reporting/commands/command.h"

namespace memtrace {

std::vector<Command> Commands() { return {}; }

}  // namespace memtrace
