#include "reporting/read/run_files.h"

#include <algorithm>
#include <filesystem>
#include <iterator>
#include <system_error>
#include <utility>

#include "reporting/read/trace_header.h"

namespace memtrace {

RunFiles::RunFiles(const Run& run, std::string only_launch) : only_launch_(std::move(only_launch)) {
  for (const std::string& path : run.paths) {
    std::error_code error;
    const bool folder = std::filesystem::is_directory(path, error);
    if (!folder) named_files_.push_back(path);
    folders_.push_back(folder ? path : (std::filesystem::path(".") / path).parent_path().string());
  }
  for (const ProcessTrace& process : run.processes) {
    processes_[process.info.id].info = process.info;
    if (std::ranges::count(launches_, process.info.launch) == 0) launches_.push_back(process.info.launch);
    newest_start_ = std::max(newest_start_, process.info.start_unix);
  }
  Refresh();
}

bool RunFiles::Belongs(const ProcessInfo& info) const {
  if (processes_.contains(info.id)) return true;
  if (!only_launch_.empty()) return info.launch == only_launch_;
  // Other hosts join under launches of their own. An older launch that was there from the first, and that the run was
  // opened without, is one that it replaced.
  return named_files_.empty() &&
         (std::ranges::count(launches_, info.launch) > 0 || info.start_unix >= newest_start_ || opened_);
}

bool RunFiles::Admit(const std::string& path, File& file) {
  absl::StatusOr<TraceHeader> header = ReadTraceHeader(path);
  // A network file system may show a file's name before its bytes.
  if (!header.ok() || header->kind == TraceHeader::Kind::kCutShort) return false;
  if (header->kind != TraceHeader::Kind::kTrace) return !NamedLikeTrace(path);
  if (!Belongs(header->process)) return true;
  file = {header->process.id, std::move(header->file)};
  processes_[file.process].info = std::move(header->process);
  return true;
}

void RunFiles::Refresh() {
  std::map<std::string, File> present;
  bool changed = false;
  std::vector<std::string> paths = named_files_;
  for (const std::string& folder : folders_) std::ranges::move(JsonFilesIn(folder), std::back_inserter(paths));
  for (const std::string& path : paths) {
    if (auto known = files_.extract(path)) {
      present.insert(present.end(), std::move(known));
    } else if (File file; Admit(path, file)) {
      present.emplace(path, std::move(file));
      changed = true;
    }
  }
  changed = changed || !files_.empty();
  files_ = std::move(present);
  if (changed || !opened_) Regroup();
  opened_ = true;
}

void RunFiles::Regroup() {
  for (auto& [id, process] : processes_) process.files.clear();
  for (const auto& [path, file] : files_) {
    if (!file.process.empty()) processes_[file.process].files.push_back(file.entry);
  }
  std::erase_if(processes_, [](const auto& entry) { return entry.second.files.empty(); });
  std::vector<ProcessTrace*> all;
  for (auto& [id, process] : processes_) {
    std::ranges::stable_sort(process.files, {}, &TraceFileEntry::index);
    all.push_back(&process);
  }
  MarkExecs(all);
}

}  // namespace memtrace
