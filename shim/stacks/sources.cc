#include "shim/stacks/sources.h"

#include <algorithm>

#include "format/own_code.h"
#include "shim/base/system.h"
#include "shim/base/text.h"

namespace memtrace::shim {
namespace {

constexpr std::size_t kLargestFile = 4 << 20;
constexpr std::size_t kMostKept = 2 << 20;
constexpr std::size_t kLongestLine = 400;

// The content up to the end of `line`, without that line's newline. Empty if it has fewer lines.
std::string_view UpToLine(std::string_view content, int line) {
  if (content.starts_with("\xef\xbb\xbf")) content.remove_prefix(3);
  std::string_view rest = content;
  std::string_view last;
  for (int number = 0; number < line; ++number) {
    if (rest.empty()) return {};
    last = TakeUntil(rest, '\n');
  }
  return line < 1 ? std::string_view() : std::string_view(content.begin(), last.end());
}

}  // namespace

std::string_view SourceLine(std::string_view content, int line) {
  std::string_view text = Strip(AfterLast(UpToLine(content, line), '\n'));
  if (text.size() <= kLongestLine) return text;
  std::size_t length = kLongestLine;
  while (length > 0 && (text[length] & 0xc0) == 0x80) --length;
  return Head(text, length);
}

std::string_view EnclosingClass(std::string_view content, int line) {
  content = UpToLine(content, line);
  const std::size_t indent = AfterLast(content, '\n').find_first_not_of(" \t");
  for (content = BeforeLast(content, '\n'); !content.empty() && indent != 0; content = BeforeLast(content, '\n')) {
    std::string_view text = AfterLast(content, '\n');
    if (text.find_first_not_of(" \t") >= indent) continue;
    text = Strip(text);
    if (text.starts_with("def ") || text.starts_with("async def ")) break;
    if (!text.starts_with("class ")) continue;
    TakeUntil(text, ' ');
    return Strip(Head(text, text.find_first_of("(:")));
  }
  return {};
}

int EnclosingScope(std::string_view content, int line) {
  content = UpToLine(content, line);
  std::size_t indent = AfterLast(content, '\n').find_first_not_of(" \t");
  for (content = BeforeLast(content, '\n'); !content.empty() && indent != 0; content = BeforeLast(content, '\n')) {
    --line;
    std::string_view text = AfterLast(content, '\n');
    const std::size_t start = text.find_first_not_of(" \t\r");
    // A closing bracket may be the end of a header that takes several lines.
    if (start >= indent || Contains("#)]}", {text.data() + start, 1})) continue;
    indent = start;
    text = Strip(text);
    if (text.starts_with("async ")) TakeUntil(text, ' ');
    if (text.starts_with("for ") || text.starts_with("while ") || text.starts_with("def ")) return line;
  }
  return 0;
}

std::string_view Sources::Content(std::uint32_t file, std::string_view path) {
  if (const Span* span = spans_.Find(file)) return {kept_.begin() + span->start, span->size};
  if (file != latest_file_) {
    latest_file_ = file;
    latest_.Clear();
    if (!path.starts_with('<') && AppendFile(Path::Of(path).c_str(), kLargestFile, latest_) &&
        format::OriginOfSource(path, {}).ownership == format::Ownership::kOwn) {
      const Span span{kept_.size(), latest_.size()};
      if (span.start + span.size <= kMostKept && kept_.Append(latest_)) spans_.Insert(file, span);
    }
  }
  return {latest_.begin(), latest_.size()};
}

}  // namespace memtrace::shim
