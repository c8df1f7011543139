// Which source files are the user's own code. A report names the innermost such frame of each stack, and so do the
// library's lines on stderr. The rules look at a path and never at the disk, so a trace reads the same on another
// machine. Nothing here allocates, and every view that is returned points into the path.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>

#include "format/text.h"

namespace memtrace::format {

enum class Ownership : std::uint8_t {
  kOwn,
  kPackage,  // installed, and not torch
  kTorch,
  kRuntime,  // the standard library, launchers, generated code and system libraries
};

// The part of `path` below `folder`. The root does not count as a folder, since it is nobody's project.
constexpr std::optional<std::string_view> Below(std::string_view path, std::string_view folder) {
  if (folder.size() < 2 || !path.starts_with(folder) || !Tail(path, folder.size()).starts_with('/')) return {};
  return Tail(path, folder.size() + 1);
}

// The part of `path` below a folder of installed or downloaded packages.
constexpr std::optional<std::string_view> InPackages(std::string_view path) {
  for (const std::string_view folder : {"/site-packages/", "/dist-packages/", "/huggingface/modules/", "/torch/hub/"}) {
    if (const std::size_t at = path.rfind(folder); at != std::string_view::npos) return Tail(path, at + folder.size());
  }
  return {};
}

// The part of `path` below lib/python3.12, lib64/python3.13t, lib/python312.zip or the like.
constexpr std::optional<std::string_view> InStandardLibrary(std::string_view path) {
  for (const std::string_view folder : {"/lib/python3", "/lib64/python3"}) {
    std::string_view rest = Tail(Tail(path, path.rfind(folder)), folder.size());
    rest = Tail(rest, rest.find_first_not_of(".0123456789tzip"));
    if (rest.starts_with('/')) return Tail(rest, 1);
  }
  return {};
}

// Code that torch.compile, Triton or torch.distributed wrote.
constexpr bool IsGenerated(std::string_view path) {
  for (const std::string_view mark : {"/torchinductor_", "/torch_compile_debug/", "/.triton/", "/_remote_module_"}) {
    if (Contains(path, mark)) return true;
  }
  // Wherever its cache is, Inductor names a file by its hash, as in "ab/cab....py".
  constexpr std::size_t kHashedNameLength = 55;
  const std::string_view name = AfterLast(path, '/');
  return name.size() == kHashedNameLength && name.starts_with('c') &&
         AfterLast(BeforeLast(path, '/'), '/') == Head(Tail(name, 1), 2);
}

// The code of a torch.fx graph, which is what torch.compile runs without Inductor.
constexpr bool IsGraphCode(std::string_view path) { return path.starts_with("<eval_with_key>"); }

// The name that IPython gives a cell. No such file exists.
constexpr bool IsNotebookCell(std::string_view path) {
  std::string_view folder = AfterLast(BeforeLast(path, '/'), '/');
  const std::string_view kernel = TakeUntil(folder, '_');
  const bool of_kernel = (kernel == "ipykernel" || kernel == "xpython") && !folder.empty() &&
                         folder.find_first_not_of("0123456789") == std::string_view::npos;
  return of_kernel || path.starts_with("<ipython-input-") || AfterLast(path, '/').starts_with("ipython-input-");
}

// `inside` is what InPackages gave.
constexpr Ownership OwnershipOfPackage(std::string_view inside) {
  const std::string_view package = TakeUntil(inside, '/');
  if (package == "torch" || package == "functorch" || package == "torchgen") return Ownership::kTorch;
  return package == "memtrace" ? Ownership::kRuntime : Ownership::kPackage;
}

// What is known of the traced process. Empty where it is not.
struct Installation {
  std::string_view torch_folder{};
  std::string_view python_prefix{};
  bool ran_typed_program = false;  // the user started it with `python -c`, so "<string>" is their code
};

struct SourceOrigin {
  Ownership ownership;
  // Joined, these two are a name for the file that is the same on every machine, such as "torch/nn/init.py".
  // Both are empty for an absolute path of the user's own.
  std::string_view prefix{};
  std::string_view name{};
  bool generated = false;
};

// `path` is absolute, or a name such as "<stdin>".
constexpr SourceOrigin OriginOfSource(std::string_view path, const Installation& installation) {
  using enum Ownership;
  if (path.empty()) return {kRuntime, "", "<unknown>"};
  if (path.starts_with('<')) {
    const bool typed = path == "<stdin>" || path.starts_with("<ipython-input-") || path.starts_with("<python-input-") ||
                       (path == "<string>" && installation.ran_typed_program);
    return {typed ? kOwn : kRuntime, "", Head(path, path.find(" from /"))};
  }
  if (const auto inside = Below(path, installation.torch_folder)) return {kTorch, "torch/", *inside};
  if (const auto inside = InPackages(path)) return {OwnershipOfPackage(*inside), "", *inside};
  if (const auto inside = InStandardLibrary(path)) return {kRuntime, "", *inside};
  if (IsGenerated(path)) return {kRuntime, "", AfterLast(path, '/'), true};
  if (const auto inside = Below(path, installation.python_prefix); inside && inside->starts_with("bin/")) {
    return {kRuntime, "", *inside};
  }
  return {kOwn, "", path.starts_with('/') ? "" : path};
}

}  // namespace memtrace::format
