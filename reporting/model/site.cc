#include "reporting/model/site.h"

#include <cstddef>

#include "absl/strings/ascii.h"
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

std::string_view WithoutComment(std::string_view source) {
  char quote = 0;
  std::size_t end = 0;
  for (; end < source.size() && (quote != 0 || source[end] != '#'); ++end) {
    const char c = source[end];
    if ((c == '"' || c == '\'') && (quote == 0 || (c == quote && source[end - 1] != '\\')))
      quote = quote == 0 ? c : '\0';
  }
  source = source.substr(0, end);
  return source.substr(0, source.find_last_not_of(" \t") + 1);
}

std::string BareCode(std::string_view source) {
  constexpr std::string_view kLayout = " \t(),;\\'\"";
  std::string code;
  for (const char c : WithoutComment(source)) {
    if (kLayout.find(c) == std::string_view::npos) code += absl::ascii_tolower(static_cast<unsigned char>(c));
  }
  return code;
}

std::string Fingerprint(std::string_view source) { return source.empty() ? "" : StableHash(BareCode(source)); }

Stack StackUsage::stack() const {
  Stack whole{.native_is_earlier = native_is_earlier};
  for (const std::shared_ptr<const Location>& frame : frames) whole.frames.push_back(*frame);
  return whole;
}

Site Site::Unknown() {
  Site site;
  site.id = "unknown";
  site.file = site.project_file = "<unknown>";
  return site;
}

}  // namespace memtrace
