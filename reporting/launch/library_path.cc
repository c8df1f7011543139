#include "reporting/launch/library_path.h"

#include <array>
#include <filesystem>
#include <system_error>

namespace memtrace {

absl::StatusOr<std::string> FindLibrary() {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::path folder = fs::read_symlink("/proc/self/exe", error).parent_path();
  // Beside the executable, in the build tree, and where `meson install` puts it.
  constexpr std::array kPlaces = {".", "../shim", MEMTRACE_BIN_TO_LIB, "../lib", "../lib64"};
  for (const char* place : kPlaces) {
    const fs::path library = (folder / place / "libmemtrace.so").lexically_normal();
    if (library.is_absolute() && fs::is_regular_file(library, error)) return library.string();
  }
  return absl::NotFoundError("libmemtrace.so is not with the memtrace command in " + folder.string() +
                             "; build or install memtrace again");
}

}  // namespace memtrace
