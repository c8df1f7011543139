// Which files are the user's own code, and what to call them.
#pragma once

#include <string>
#include <vector>

#include "format/own_code.h"
#include "reporting/model/process_info.h"
#include "reporting/replay/definitions.h"

namespace memtrace {

// The user's corrections. Each entry is a package's name or a path; `not_own` wins.
struct OwnCodeRules {
  std::vector<std::string> own;
  std::vector<std::string> not_own;
};

using format::Ownership;

struct FileFacts {
  Ownership ownership = Ownership::kRuntime;
  std::string shown;         // Location::file
  std::string project_file;  // Location::project_file
};

// Judges by the trace alone, so a report is the same on another machine.
class OwnCode {
 public:
  OwnCode(const ProcessInfo& info, const Definitions& definitions, OwnCodeRules rules);

  [[nodiscard]] FileFacts OfSource(const std::string& path) const;
  [[nodiscard]] FileFacts OfBinary(const std::string& path) const;

 private:
  [[nodiscard]] FileFacts ByDefault(const std::string& path) const;
  [[nodiscard]] FileFacts OfProject(const std::string& path) const;
  void Correct(const std::string& path, FileFacts& facts) const;

  OwnCodeRules rules_;
  std::string folder_;
  std::string project_;  // the script's folder, or the process's if it ran no script
  std::string prefix_;
  std::string torch_folder_;
  std::string program_;
};

}  // namespace memtrace
