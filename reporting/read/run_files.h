// The trace files of a run that may still be growing.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "reporting/read/run.h"

namespace memtrace {

// Only the header of a new file is read. The size cap and the retiring of workers bound how many files there are.
class RunFiles {
 public:
  // Follows the folders that `run` was read from. With `only_launch`, other launches that write there are left out.
  explicit RunFiles(const Run& run, std::string only_launch = "");

  // Takes in new files, and forgets those that were removed.
  void Refresh();

  // By ProcessInfo::id. ProcessTrace::running is left false.
  [[nodiscard]] const std::map<std::string, ProcessTrace>& processes() const { return processes_; }

 private:
  struct File {
    std::string process;  // empty if the file is no part of the run
    TraceFileEntry entry;
  };

  [[nodiscard]] bool Belongs(const ProcessInfo& info) const;
  // False if the file must be tried again.
  bool Admit(const std::string& path, File& file);
  void Regroup();

  std::vector<std::string> folders_;
  std::string only_launch_;
  std::vector<std::string> named_files_;  // with any of these, the series of their processes are followed and no others
  std::vector<std::string> launches_;
  Nanos newest_start_ = 0;  // of the processes that the run was opened with, on the wall clock
  bool opened_ = false;
  std::map<std::string, File> files_;
  std::map<std::string, ProcessTrace> processes_;
};

}  // namespace memtrace
