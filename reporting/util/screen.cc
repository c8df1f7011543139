#include "reporting/util/screen.h"

#include <dlfcn.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <clocale>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "reporting/util/files.h"

// Last, since it defines many common words as macros.
#define NCURSES_NOMACROS
#include <curses.h>

namespace memtrace {

// ncurses is loaded when a screen is opened. The wheel may not link a system library, a copy of its own would not know
// where this system keeps its descriptions of terminals, and every other command must run where there is no ncurses.
struct Screen::Curses {
  static constexpr const char* kLibrary = "libncursesw.so.6";

  void* library = dlopen(kLibrary, RTLD_NOW | RTLD_LOCAL);
  bool whole = library != nullptr;

  void* Find(const char* name) {
    void* const found = whole ? dlsym(library, name) : nullptr;
    whole = found != nullptr;
    return found;
  }
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member of that name
#define MEMTRACE_CURSES(name) decltype(&::name) name = reinterpret_cast<decltype(&::name)>(Find(#name))
  MEMTRACE_CURSES(stdscr);
  MEMTRACE_CURSES(newterm);
  MEMTRACE_CURSES(endwin);
  MEMTRACE_CURSES(cbreak);
  MEMTRACE_CURSES(noecho);
  MEMTRACE_CURSES(keypad);
  MEMTRACE_CURSES(nodelay);
  MEMTRACE_CURSES(curs_set);
  MEMTRACE_CURSES(start_color);
  MEMTRACE_CURSES(use_default_colors);
  MEMTRACE_CURSES(init_pair);
  MEMTRACE_CURSES(getmaxx);
  MEMTRACE_CURSES(getmaxy);
  MEMTRACE_CURSES(wmove);
  MEMTRACE_CURSES(wclrtobot);
  MEMTRACE_CURSES(wattrset);
  MEMTRACE_CURSES(waddstr);
  MEMTRACE_CURSES(wrefresh);
  MEMTRACE_CURSES(wgetch);
#undef MEMTRACE_CURSES

  bool has_keyboard = isatty(STDIN_FILENO) != 0;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> no_input{std::fopen("/dev/null", "re"), std::fclose};
  std::array<attr_t, 7> inks = {A_NORMAL, A_BOLD, A_DIM, A_BOLD};  // by Ink
};

bool Screen::Available() {
  const pid_t foreground = tcgetpgrp(STDOUT_FILENO);
  return isatty(STDOUT_FILENO) != 0 && Variable("TERM") != "dumb" && (foreground <= 0 || foreground == getpgrp());
}

absl::StatusOr<std::unique_ptr<Screen>> Screen::Open(bool color) {
  auto curses = std::make_unique<Curses>();
  if (!curses->whole) return absl::NotFoundError(absl::StrCat(Curses::kLibrary, " could not be loaded"));
  // All of memtrace's output is UTF-8.
  static_cast<void>(std::setlocale(LC_CTYPE, ""));
  static_cast<void>(std::setlocale(LC_CTYPE, "C.UTF-8"));
  // With these set, ncurses would ignore the terminal's size and its changes.
  unsetenv("LINES");
  unsetenv("COLUMNS");
  if (curses->newterm(nullptr, stdout, curses->has_keyboard ? stdin : curses->no_input.get()) == nullptr)
    return absl::NotFoundError(absl::StrCat("ncurses does not know the terminal '", Variable("TERM"), "'"));
  curses->cbreak();
  curses->noecho();
  curses->keypad(*curses->stdscr, true);
  curses->nodelay(*curses->stdscr, true);
  curses->curs_set(0);
  if (color && curses->start_color() == OK && curses->use_default_colors() == OK) {
    constexpr std::array<std::pair<Ink, short>, 4> kColors = {
        {{Ink::kRed, COLOR_RED}, {Ink::kGreen, COLOR_GREEN}, {Ink::kYellow, COLOR_YELLOW}, {Ink::kCyan, COLOR_CYAN}}};
    for (const auto& [ink, foreground] : kColors) {
      curses->init_pair(foreground, foreground, -1);
      curses->inks[static_cast<std::size_t>(ink)] |= NCURSES_BITS(foreground, 0);
    }
  }
  return std::unique_ptr<Screen>(new Screen(std::move(curses)));
}

Screen::Screen(std::unique_ptr<Curses> curses) : curses_(std::move(curses)) {}

Screen::~Screen() { curses_->endwin(); }

std::size_t Screen::width() const { return static_cast<std::size_t>(curses_->getmaxx(*curses_->stdscr)); }
std::size_t Screen::height() const { return static_cast<std::size_t>(curses_->getmaxy(*curses_->stdscr)); }

void Screen::Draw(const std::vector<StyledLine>& lines) {
  WINDOW* const window = *curses_->stdscr;
  for (std::size_t row = 0; row <= lines.size() && curses_->wmove(window, static_cast<int>(row), 0) == OK; ++row) {
    // This also takes away what a line of wide characters has spilt into the next.
    curses_->wclrtobot(window);
    if (row == lines.size()) break;
    for (const StyledText& piece : lines[row]) {
      curses_->wattrset(window, static_cast<int>(curses_->inks[static_cast<std::size_t>(piece.ink)]));
      curses_->waddstr(window, piece.text.c_str());
    }
  }
  curses_->wrefresh(window);
}

Screen::Event Screen::TakeKey() {
  for (int key = 0; (key = curses_->wgetch(*curses_->stdscr)) != ERR;) {
    if (key == 'q' || key == 'Q') return Event::kQuit;
    if (key == KEY_UP || key == 'k') return Event::kUp;
    if (key == KEY_DOWN || key == 'j') return Event::kDown;
    if (key == KEY_RESIZE) return Event::kResized;
  }
  return Event::kNone;
}

Screen::Event Screen::Wait(std::int64_t nanoseconds) {
  if (const Event waiting = TakeKey(); waiting != Event::kNone) return waiting;
  pollfd input{curses_->has_keyboard ? STDIN_FILENO : -1, POLLIN, 0};
  const timespec limit{nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
  if (ppoll(&input, 1, &limit, nullptr) > 0 && (input.revents & (POLLHUP | POLLERR | POLLNVAL)) != 0)
    return Event::kQuit;
  return TakeKey();
}

}  // namespace memtrace
