#include "reporting/model/site.h"

#include "absl/strings/str_cat.h"

namespace memtrace {

std::string Location::Label() const {
  if (native) return absl::StrCat(file, ":", function);
  return line > 0 ? absl::StrCat(file, ":", line) : file;
}

Site Site::Unknown() {
  Site site;
  site.id = "unknown";
  site.file = site.project_file = "<unknown>";
  return site;
}

}  // namespace memtrace
