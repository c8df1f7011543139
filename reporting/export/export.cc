#include "reporting/export/export.h"

#include <tuple>

namespace memtrace {

absl::StatusOr<ExportFocus> ChooseFocus(const ExportJob& job) {
  const auto rank = [&](const ExportFocus& focus) {
    return std::tuple(!job.report.processes[focus.process].info.worker,
                      focus.device->device != format::kCpuDevice && focus.device->peak.bytes > 0,
                      focus.device->peak.bytes);
  };
  std::optional<ExportFocus> best;
  for (const std::size_t index : job.processes) {
    const ProcessReport& process = job.report.processes[index];
    if (job.steps && !TimeOfSteps(process, *job.steps)) continue;
    for (const DeviceUsage& device : process.devices) {
      if (job.device && device.name != *job.device) continue;
      ExportFocus focus{index, &device};
      if (job.at == ExportMoment::kOom) {
        for (const Oom& oom : process.ooms) {
          if (oom.device == device.name && oom.live) focus.oom = &oom;
        }
        if (focus.oom == nullptr) continue;
      }
      if (!best || rank(focus) > rank(*best)) best = focus;
    }
  }
  if (best) return *best;
  return absl::NotFoundError(job.at == ExportMoment::kOom ? "--at oom: the trace has the blocks of no OOM there"
                                                          : "--steps: none of the chosen processes has those steps");
}

}  // namespace memtrace
