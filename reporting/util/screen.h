// The whole terminal, drawn through ncurses.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "reporting/util/terminal.h"

namespace memtrace {

// Takes the terminal over, and gives it back as it was when it is destroyed.
class Screen {
 public:
  enum class Event : std::uint8_t { kNone, kQuit, kUp, kDown, kResized };

  // Whether stdout is a terminal that can be drawn on, and this process is not in its background.
  static bool Available();
  static absl::StatusOr<std::unique_ptr<Screen>> Open(bool color);
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;
  ~Screen();

  [[nodiscard]] std::size_t width() const;
  [[nodiscard]] std::size_t height() const;
  // Only what has changed is sent to the terminal.
  void Draw(const std::vector<StyledLine>& lines);
  // Returns early, with kNone, for a signal or a key that means nothing.
  Event Wait(std::int64_t nanoseconds);

 private:
  struct Curses;

  explicit Screen(std::unique_ptr<Curses> curses);
  Event TakeKey();

  std::unique_ptr<Curses> curses_;
};

}  // namespace memtrace
