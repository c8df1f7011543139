#include "reporting/util/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "reporting/util/files.h"
#include "reporting/util/text.h"

namespace memtrace {

Terminal Terminal::For(std::FILE* stream) {
  Terminal terminal;
  if (isatty(fileno(stream)) == 0) return terminal;
  terminal.color = Variable("NO_COLOR").empty() && Variable("TERM") != "dumb";
  if (winsize size{}; ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 && size.ws_col > 0) {
    terminal.width = std::clamp<std::size_t>(size.ws_col, 60, 160);
  }
  return terminal;
}

std::string Terminal::Paint(Ink ink, std::string_view text) const {
  constexpr std::array<const char*, 7> kCodes = {"", "1", "2", "1;31", "32", "33", "36"};
  if (!color || ink == Ink::kPlain || text.empty()) return TerminalSafe(text);
  return std::string("\x1b[") + kCodes[static_cast<std::size_t>(ink)] + "m" + TerminalSafe(text) + "\x1b[0m";
}

absl::Status PrintResult(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    return FileError("standard output", errno);
  }
  return absl::OkStatus();
}

void PrintNotice(std::string_view message) {
  const std::string line = LogSafe("memtrace: " + TerminalSafe(message) + "\n");
  static_cast<void>(std::fputs(line.c_str(), stderr));
}

}  // namespace memtrace
