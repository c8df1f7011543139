#include <string>
#include <vector>

#include "reporting/commands/command.h"

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + (argc > 0 ? 1 : 0), argv + argc);
  return memtrace::RunCommandLine(words);
}
