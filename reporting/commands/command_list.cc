// Every subcommand, in the order of `memtrace --help`.
#include "reporting/commands/command.h"

namespace memtrace {

Command RunCommand();
Command ReportCommand();
Command LibCommand();
Command DoctorCommand();
Command SpansCommand();

std::vector<Command> Commands() {
  return {
      RunCommand(),     //
      ReportCommand(),  //
      LibCommand(),     //
      DoctorCommand(),  //
      SpansCommand(),   //
  };
}

}  // namespace memtrace
