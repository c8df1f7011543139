#include "reporting/util/progress.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdlib>
#include <string>
#include <thread>

namespace memtrace {
namespace {

TEST(Progress, DrawsABarOnATerminalAfterASecondAndErasesIt) {
  const int screen = posix_openpt(O_RDWR | O_NOCTTY);
  if (screen < 0) GTEST_SKIP() << "no pseudo-terminal can be opened";
  ASSERT_EQ(unlockpt(screen), 0);
  const int terminal = open(ptsname(screen), O_WRONLY | O_NOCTTY);
  const int saved = dup(STDERR_FILENO);
  dup2(terminal, STDERR_FILENO);
  close(terminal);
  {
    Progress progress(200);
    std::this_thread::sleep_for(std::chrono::seconds(1));
    progress.Add(100);
  }
  dup2(saved, STDERR_FILENO);
  close(saved);

  std::string shown;
  std::array<char, 256> buffer{};
  for (ssize_t size = 0; (size = read(screen, buffer.data(), buffer.size())) > 0;) shown.append(buffer.data(), size);
  close(screen);
  const std::string bar = "memtrace: reading [###############               ]  50%";
  EXPECT_EQ(shown, "\r" + bar + "\r" + std::string(bar.size(), ' ') + "\r");
}

}  // namespace
}  // namespace memtrace
