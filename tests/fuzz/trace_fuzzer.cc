// Feeds the trace reader, and takes what it accepts through every analysis and every view.
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "reporting/analyses/build_report.h"
#include "reporting/commands/command.h"
#include "reporting/render/json/documents.h"
#include "reporting/render/text/report.h"
#include "reporting/util/text.h"

namespace memtrace {
namespace {

void Require(bool holds, const char* what) {
  if (holds) return;
  static_cast<void>(std::fprintf(stderr, "broken: %s\n", what));
  std::abort();
}

// The reader takes paths. Files in memory keep the disk out of the loop.
std::vector<std::string> AsFiles(std::string_view input) {
  static const std::array kFiles = {memfd_create("a", 0), memfd_create("b", 0), memfd_create("c", 0),
                                    memfd_create("d", 0)};
  std::vector<std::string> paths;
  for (const int file : kFiles) {
    const std::string_view part = input.substr(0, input.find('\f'));
    Require(ftruncate(file, 0) == 0 && pwrite(file, part.data(), part.size(), 0) >= 0, "the input can be saved");
    paths.push_back("/proc/self/fd/" + std::to_string(file));
    if (part.size() == input.size()) break;
    input.remove_prefix(part.size() + 1);
  }
  return paths;
}

void CheckPeaks(const std::vector<DeviceUsage>& devices) {
  for (const DeviceUsage& usage : devices) {
    const Holding& peak = usage.peak;
    std::int64_t bytes = 0;
    for (const SiteUsage& site : peak.sites) bytes += site.bytes;
    Require(bytes == peak.bytes, "the sites sum to the peak");
    Require(std::accumulate(peak.categories.begin(), peak.categories.end(), std::int64_t{0}) == peak.bytes,
            "the categories sum to the peak");
    for (const std::int64_t category : peak.categories) Require(category >= 0, "no category is negative");
  }
}

// These are slow, so only some inputs get one.
void WriteOneFile(const std::vector<std::string>& paths, std::size_t choice) {
  constexpr std::array kFormats = {"perfetto", "snapshot", "folded"};
  constexpr std::array kMoments = {"peak", "oom", "end"};
  const std::size_t format = choice % 11;
  if (format > kFormats.size()) return;
  std::vector<std::string> words = {"report", "--html", "/dev/null"};
  if (format < kFormats.size()) words = {"export", "--format", kFormats[format], "-o", "/dev/null"};
  if (format == 1 || format == 2) words.insert(words.end(), {"--at", kMoments[choice / 11 % kMoments.size()]});
  words.insert(words.end(), paths.begin(), paths.end());
  RunCommandLine(words);
}

// The input is up to four files of one run, with a form feed between them.
void Fuzz(std::string_view input) {
  const std::vector<std::string> paths = AsFiles(input);
  const absl::StatusOr<Run> run = OpenRun(paths);
  if (!run.ok()) return;
  const bool in_full = input.size() % 2 == 0;
  ReportOptions options{.stacks = in_full};
  if (input.size() % 3 == 0) options.group_by = &Groupings()[input.size() / 6 % Groupings().size()];
  const absl::StatusOr<Report> report = BuildReport(*run, options);
  if (!report.ok()) return;

  Require(report->complete || !report->problems.empty(), "an incomplete report says why");
  CheckPeaks(report->devices);
  for (const ProcessReport& process : report->processes) CheckPeaks(process.devices);
  const std::string text = RenderText(*report, {.all_processes = in_full, .stacks = in_full});
  Require(text.find_first_of("\x1b\r\b") == std::string::npos && ValidUtf8(text) == text, "text stays text");
  RenderJson(*report);
  WriteOneFile(paths, input.size());
}

// Changes a number, or moves a row, so that the text stays JSON and the change reaches the replay.
void MutateRows(std::string& text, std::minstd_rand& random) {
  constexpr std::array kNumbers = {"-1",
                                   "0",
                                   "1",
                                   "2",
                                   "3",
                                   "4",
                                   "5",
                                   "8",
                                   "63",
                                   "4096",
                                   "2097152",
                                   "4294967296",
                                   "1125899906842624",
                                   "9007199254740991",
                                   "4611686018427387904",
                                   "9223372036854775807",
                                   "-9223372036854775807"};
  const auto somewhere = [&] { return random() % (text.size() + 1); };
  if (random() % 2 == 0) {
    const std::size_t start = text.find_first_of("-0123456789", text.find_first_of(",[:", somewhere()));
    if (start == std::string::npos) return;
    text.replace(start, text.find_first_not_of("-0123456789", start) - start, kNumbers[random() % kNumbers.size()]);
    return;
  }
  const std::size_t start = text.find("\n,[", somewhere());
  if (start == std::string::npos) return;
  const std::string row = text.substr(start, text.find('\n', start + 1) - start);
  if (random() % 2 == 0) text.erase(start, row.size());
  const std::size_t place = text.find("\n,[", somewhere());
  if (place != std::string::npos && random() % 4 != 0) text.insert(place, row);
}

}  // namespace
}  // namespace memtrace

// Weak, as the tests replay the seeds without libFuzzer.
extern "C" [[gnu::weak]] std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t max_size);

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t max_size,
                                               unsigned seed) {
  std::minstd_rand random(seed);
  if (random() % 4 == 0) return LLVMFuzzerMutate(data, size, max_size);
  std::string text(reinterpret_cast<const char*>(data), size);
  memtrace::MutateRows(text, random);
  return text.copy(reinterpret_cast<char*>(data), max_size);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  memtrace::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
