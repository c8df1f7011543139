// Puts data into the page's template.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace memtrace {

// page/page.html with its style and scripts, made by embed.py.
std::string_view PageTemplate();

// Data travel as gzipped JSON in base64, so no text of the traced program is ever parsed as markup.
class Page {
 public:
  // Gives the id by which the page's script asks for it. It is unpacked only then.
  std::string AddDocument(std::string_view json);
  // `root` is the document that the script starts from. `text` is shown where scripts cannot run.
  [[nodiscard]] std::string Render(std::string_view title, std::string_view text, std::string_view root) const;

 private:
  std::vector<std::string> documents_;
};

}  // namespace memtrace
