// The formats that other viewers read. To add one, write its file and list it in export_command.cc.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "reporting/model/report.h"
#include "reporting/read/run.h"
#include "reporting/sites/own_code.h"
#include "reporting/util/files.h"
#include "reporting/views/step_spans.h"

namespace memtrace {

enum class ExportMoment : std::uint8_t { kPeak, kOom, kEnd };

struct ExportJob {
  const Run& run;
  const Report& report;  // built with ReportOptions::stacks
  OwnCodeRules own_code;
  std::vector<std::size_t> processes;  // into both lists of processes; all unless the user chose; never empty
  std::optional<std::string> device;   // one that those processes used
  std::optional<ExportMoment> at;
  std::optional<StepRange> steps;
  std::int64_t min_size = 0;
};

// Each gives a sentence on what it wrote.
absl::StatusOr<std::string> ExportPerfetto(const ExportJob& job, OutputFile& out);
absl::StatusOr<std::string> ExportSnapshot(const ExportJob& job, OutputFile& out);
absl::StatusOr<std::string> ExportFolded(const ExportJob& job, OutputFile& out);

// One device of one process.
struct ExportFocus {
  std::size_t process = 0;
  const DeviceUsage* device = nullptr;
  const Oom* oom = nullptr;  // with ExportMoment::kOom, the latest there whose blocks are known
};

// For the formats that hold one: a main process before a worker, a card before the CPU, then the highest peak.
absl::StatusOr<ExportFocus> ChooseFocus(const ExportJob& job);

}  // namespace memtrace
