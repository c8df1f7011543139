#include "reporting/model/site.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace memtrace {

std::string Location::Label() const {
  if (native) return absl::StrCat(file, ":", function);
  return line > 0 ? absl::StrCat(file, ":", line) : file;
}

std::string Location::QualifiedFunction() const {
  return class_name.empty() || function.find('.') != std::string::npos ? function : class_name + "." + function;
}

std::string Site::LabelWithVia() const { return via ? absl::StrCat(Label(), " (via ", via->Label(), ")") : Label(); }

std::string StableHash(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : text) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  return absl::StrFormat("%016x", hash);
}

std::string Fingerprint(std::string_view source) { return source.empty() ? "" : StableHash(source); }

Site Site::Unknown() {
  Site site;
  site.id = "unknown";
  site.file = site.project_file = "<unknown>";
  return site;
}

}  // namespace memtrace
