#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "reporting/render/live/documents.h"
#include "reporting/util/text.h"

namespace memtrace {
namespace {

std::string MetricLabel(const char* name, const std::string& value) {
  return absl::StrCat(name, "=\"",
                      absl::StrReplaceAll(ValidUtf8(value), {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}}), "\"");
}

class Exposition {
 public:
  explicit Exposition(const LiveRun& run) : run_(run), run_label_(MetricLabel("run", run.run)) {}

  // Starts a family. By Prometheus's convention, a counter's name ends in _total.
  Exposition& Family(const std::string& name, const char* help) {
    name_ = "memtrace_" + name;
    absl::StrAppend(&text_, "# HELP ", name_, " ", help, "\n# TYPE ", name_,
                    name.ends_with("_total") ? " counter\n" : " gauge\n");
    return *this;
  }

  void OfRun(double value) { Sample(run_label_, value); }
  void OfRunBy(const std::string& label, double value) { Sample(absl::StrCat(label, ",", run_label_), value); }

  template <typename Figure>
  void OfProcesses(Figure figure) {
    for (const LiveProcess& process : run_.processes) Sample(LabelsOf(process), std::invoke(figure, process));
  }

  template <typename Figure>
  void OfDevices(Figure figure, const std::string& first_labels = "") {
    for (const LiveProcess& process : run_.processes) {
      for (const LiveDevice& device : process.devices) {
        Sample(absl::StrCat(first_labels, MetricLabel("device", DeviceName(device.device)), ",", LabelsOf(process)),
               std::invoke(figure, device));
      }
    }
  }

  std::string Text() && { return std::move(text_); }

 private:
  [[nodiscard]] std::string LabelsOf(const LiveProcess& process) const {
    return absl::StrCat(MetricLabel("host", process.host), ",", MetricLabel("process", process.name), ",", run_label_);
  }

  void Sample(const std::string& labels, std::int64_t value) {
    absl::StrAppend(&text_, name_, "{", labels, "} ", value, "\n");
  }
  void Sample(const std::string& labels, double value) {
    absl::StrAppendFormat(&text_, "%s{%s} %.13g\n", name_, labels, value);
  }
  // A figure that is not known has no series, rather than a wrong value.
  template <typename Number>
  void Sample(const std::string& labels, const std::optional<Number>& value) {
    if (value) Sample(labels, *value);
  }

  const LiveRun& run_;
  const std::string run_label_;
  std::string name_;
  std::string text_;
};

}  // namespace

std::string RenderMetrics(const LiveRun& run) {
  Exposition out(run);
  out.Family("tensor_bytes", "Tensor storage that is alive.").OfDevices(&LiveDevice::live_bytes);
  out.Family("reserved_bytes", "What PyTorch's CUDA allocator has reserved.").OfDevices([](const LiveDevice& device) {
    return device.device != format::kCpuDevice ? std::optional(device.reserved_bytes) : std::nullopt;
  });
  out.Family("peak_bytes", "The most tensor storage that has been alive at one time.")
      .OfDevices(&LiveDevice::peak_bytes);
  out.Family("category_bytes", "Tensor storage that is alive, by what it is for.");
  for (std::size_t i = 0; i < kCategoryNames.size(); ++i) {
    out.OfDevices([&](const LiveDevice& device) { return device.holding.categories[i]; },
                  MetricLabel("category", std::string(kCategoryNames[i])) + ",");
  }
  out.Family("capacity_bytes",
             "The card's memory, or on the CPU MEMTRACE_LIMIT or else the container's or host's memory.")
      .OfDevices([](const LiveDevice& device) {
        return device.capacity_bytes > 0 ? std::optional(device.capacity_bytes) : std::nullopt;
      });
  out.Family("used_bytes", "All that is known to count against the capacity.").OfDevices(&LiveDevice::used_bytes);
  out.Family("ooms_total", "Allocations that failed.").OfDevices(&LiveDevice::ooms);
  out.Family("growth_bytes_per_second", "How fast tensor storage grows. It is 0 without a leak or a steady rise.")
      .OfDevices(&LiveDevice::growth_per_second);
  out.Family("time_left_seconds", "When the capacity is used up at this rate. It is absent while nothing grows.")
      .OfDevices(&LiveDevice::seconds_left);
  out.Family("steps", "Steps that have been counted.").OfProcesses([](const LiveProcess& process) {
    return process.pid ? std::optional(process.steps) : std::nullopt;
  });
  out.Family("processes", "How many processes of this name are running.").OfProcesses([](const LiveProcess& process) {
    return process.ending == Ending::kRunning ? process.count : 0;
  });
  out.Family("findings", "The findings that a report would give now.");
  for (std::size_t i = 0; i < kFindingKindNames.size(); ++i) {
    out.OfRunBy(MetricLabel("kind", kFindingKindNames[i]),
                static_cast<double>(std::ranges::count(run.findings, static_cast<FindingKind>(i), &Finding::kind)));
  }
  out.Family("running", "1 while the job runs, and 0 once it has ended.").OfRun(run.running ? 1 : 0);
  out.Family("refresh_timestamp_seconds", "When these figures were read, in Unix time.")
      .OfRun(static_cast<double>(run.unix_time) / 1e9);
  return std::move(out).Text();
}

}  // namespace memtrace
