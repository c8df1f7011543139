// The report as `memtrace report` prints it: one screen, findings first.
#pragma once

#include <cstddef>
#include <cstdio>
#include <optional>
#include <string>

#include "reporting/model/report.h"
#include "reporting/util/terminal.h"

namespace memtrace {

struct TextOptions {
  Terminal terminal;
  std::optional<std::size_t> top;  // rows per list; by default as many as fit one screen
  bool all_processes = false;      // a section for each process
  bool stacks = false;             // every frame of an OOM's stack and of the last one
  std::size_t lines = 40;          // of one screen

  // A terminal with fewer lines gets a shorter report.
  static TextOptions For(std::FILE* stream);
};

std::string RenderText(const Report& report, const TextOptions& options);

}  // namespace memtrace
