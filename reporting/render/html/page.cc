#include "reporting/render/html/page.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "reporting/util/files.h"
#include "reporting/util/text.h"

namespace memtrace {
namespace {

std::string DataElement(const std::string& id, std::string_view json) {
  return absl::StrCat(R"(<script type="application/gzip" id=")", id, "\">", absl::Base64Escape(Gzip(json, 5)),
                      "</script>\n");
}

std::string EscapeHtml(std::string_view text) {
  return absl::StrReplaceAll(ValidUtf8(text), {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}});
}

}  // namespace

std::string Page::AddDocument(std::string_view json) {
  std::string id = absl::StrCat("data-", documents_.size());
  documents_.push_back(DataElement(id, json));
  return id;
}

std::string Page::Render(std::string_view title, std::string_view text, std::string_view root) const {
  return absl::StrReplaceAll(AbslView(PageTemplate()),
                             {{"{{title}}", EscapeHtml(title)},
                              {"{{text}}", EscapeHtml(text)},
                              {"{{data}}", absl::StrCat(DataElement("data", root), absl::StrJoin(documents_, ""))}});
}

}  // namespace memtrace
