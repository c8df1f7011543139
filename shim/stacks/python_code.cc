#include "shim/stacks/python_code.h"

#include <cstdint>

#include "shim/base/system.h"

namespace memtrace::shim {
namespace {

void AppendCharacter(Path& text, std::uint32_t code) {
  const auto byte = [](std::uint32_t value) { return static_cast<char>(value); };
  const auto tail = [&](int shift) { return byte(0x80 | ((code >> shift) & 0x3f)); };
  if (code < 0x80 || (code >= 0xdc80 && code <= 0xdcff)) {
    text.Add(byte(code));
  } else if (code < 0x800) {
    text.Add(byte(0xc0 | code >> 6), tail(0));
  } else if (code < 0x10000) {
    text.Add(byte(0xe0 | code >> 12), tail(6), tail(0));
  } else {
    text.Add(byte(0xf0 | code >> 18), tail(12), tail(6), tail(0));
  }
}

// Past its end the table reads as zeros.
class TableReader {
 public:
  explicit TableReader(std::string_view table) : rest_(table) {}

  bool done() const { return rest_.empty(); }

  int Byte() {
    if (done()) return 0;
    const int value = static_cast<unsigned char>(rest_.front());
    rest_.remove_prefix(1);
    return value;
  }

  int SignedByte() { return (Byte() ^ 0x80) - 0x80; }

  // Six bits a byte, the lowest first, with the sign in the lowest bit.
  int SignedVarint() {
    std::uint32_t value = 0;
    for (int shift = 0, byte = 0x40; (byte & 0x40) != 0 && shift < 32; shift += 6) {
      byte = Byte();
      value |= static_cast<std::uint32_t>(byte & 0x3f) << shift;
    }
    const auto magnitude = static_cast<int>(value >> 1);
    return (value & 1) != 0 ? -magnitude : magnitude;
  }

  // Only an entry's first byte has the top bit set.
  void SkipToEntry() {
    while (!done() && (rest_.front() & 0x80) == 0) rest_.remove_prefix(1);
  }

 private:
  std::string_view rest_;
};

// Pairs of (bytes to the next change, change of line).
int LineIn39(TableReader table, int line, int offset) {
  for (int address = table.Byte(); !table.done() && address <= offset; address += table.Byte()) {
    line += table.SignedByte();
  }
  return line;
}

// Pairs of (length in bytes, change of line or -128 for none).
int LineIn310(TableReader table, int line, int offset) {
  for (int end = 0; !table.done() && end <= offset;) {
    end += table.Byte();
    const int change = table.SignedByte();
    line += change == -128 ? 0 : change;
  }
  return line;
}

// The location table of 3.11 and later. An entry starts with a byte of 1, four bits of form, three of length.
int LineInLocations(TableReader table, int line, int offset) {
  for (int end = 0; !table.done() && end <= offset; table.SkipToEntry()) {
    const int first = table.Byte();
    const int form = (first >> 3) & 15;
    end += 2 * ((first & 7) + 1);
    if (form == 13 || form == 14) line += table.SignedVarint();
    if (form == 11 || form == 12) line += form - 10;
  }
  return line;
}

}  // namespace

Path StringOf(const PythonLayout& layout, const void* string) {
  const auto state = Load<std::uint32_t>(string, kStringState);
  const std::size_t width = (state >> 2) & 7;
  const bool compact = (state & 0x20) != 0;
  const bool ascii = (state & 0x40) != 0;
  const char* data = compact ? static_cast<const char*>(string) + (ascii ? layout.ascii_data : layout.wide_data)
                             : Load<const char*>(string, layout.wide_data);
  Path text;
  if (data == nullptr || (width != 1 && width != 2 && width != 4)) return text;
  for (std::size_t i = 0; i < Load<std::size_t>(string, kObjectSize); ++i) {
    std::uint32_t code = 0;
    std::memcpy(&code, data + (i * width), width);
    AppendCharacter(text, code);
  }
  return text;
}

int LineOf(const PythonLayout& layout, const void* code, int offset) {
  const auto* bytes = Load<const char*>(code, layout.line_table);
  const TableReader table({bytes + kBytesData, Load<std::size_t>(bytes, kObjectSize)});
  const int first_line = Load<int>(code, layout.first_line);
  if (layout.minor == 9) return LineIn39(table, first_line, offset);
  return layout.minor == 10 ? LineIn310(table, first_line, offset) : LineInLocations(table, first_line, offset);
}

std::string_view ClassInQualifiedName(std::string_view name) {
  // A comprehension or a lambda belongs to the method that it stands in.
  while (AfterLast(name, '.').starts_with('<') && AfterLast(BeforeLast(name, '.'), '.') == "<locals>") {
    name = BeforeLast(BeforeLast(name, '.'), '.');
  }
  const std::string_view outer = AfterLast(BeforeLast(name, '.'), '.');
  return outer.starts_with('<') ? std::string_view() : outer;
}

}  // namespace memtrace::shim
