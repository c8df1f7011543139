// What the launcher tells this library through the environment. It is read once, as a job may clear its environment.
#pragma once

#include <string_view>

namespace memtrace::dry_run {

struct Settings {
  std::string_view scratch;  // empty outside a dry run
  std::string_view upper;    // the part of it that takes diverted files
  std::string_view trace;    // the run's folder
  std::string_view kernels;  // Triton's binaries, kept from one dry run to the next
};

// All are absolute, without symbolic links.
const Settings& GetSettings();

}  // namespace memtrace::dry_run
