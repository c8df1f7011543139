#include "reporting/model/process_info.h"

namespace memtrace {

std::vector<std::string> ProcessInfo::Program() const {
  auto end = command.begin();
  if (end == command.end()) return {};
  if (const std::string& program = *end++; program.substr(program.rfind('/') + 1).starts_with("python")) {
    while (end != command.end() && end->starts_with('-') && *end != "-c" && *end != "-") {
      end += (*end == "-X" || *end == "-W") && end + 1 != command.end() ? 2 : 1;
    }
    if (end != command.end()) ++end;
  }
  return {command.begin(), end};
}

}  // namespace memtrace
