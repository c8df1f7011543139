#include "reporting/html/page.h"

#include <zlib.h>

#include <new>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "reporting/util/text.h"

namespace memtrace {
namespace {

// With room for the whole output, zlib can fail only for lack of memory.
std::string Gzip(std::string_view text) {
  constexpr int kGzipWindow = 15 + 16;
  z_stream stream{};
  if (deflateInit2(&stream, 5, Z_DEFLATED, kGzipWindow, 8, Z_DEFAULT_STRATEGY) != Z_OK) throw std::bad_alloc();
  std::string packed(deflateBound(&stream, text.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(text.data()));
  stream.avail_in = text.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

std::string DataElement(const std::string& id, std::string_view json) {
  return absl::StrCat(R"(<script type="application/gzip" id=")", id, "\">", absl::Base64Escape(Gzip(json)),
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
