#include "shim/process/retire.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "tests/shim/trace_files.h"

namespace memtrace::shim {
namespace {

constexpr int kPastEveryPid = 1 << 23;

class Retiring : public testing::Test {
 protected:
  std::filesystem::path Add(const std::string& host, int pid, int stamp, const std::string& role = ".worker") {
    const auto name = Text<128>::Of(host, '-', pid, '-', Padded{std::uint64_t(stamp), 8, 16}, role, ".0000.json");
    std::filesystem::path path = folder_.path() / name.view();
    std::ofstream(path) << std::string(4096, ' ');
    return path;
  }

  void Retire(std::uint64_t room) { RetireWorkers(Path::Of(folder_.path().native()), "node-1", room); }

  std::string Count() {
    std::string line;
    std::getline(std::ifstream(folder_.path() / "node-1.retired.json"), line);
    return line;
  }

 private:
  test::TemporaryFolder folder_;
};

TEST_F(Retiring, RemovesTheOldestFinishedWorkersAndCountsThem) {
  const auto oldest = Add("node-1", kPastEveryPid + 3, 1);
  const auto middle = Add("node-1", kPastEveryPid + 2, 2);
  const auto newest = Add("node-1", kPastEveryPid + 1, 3);
  Retire(8192);
  EXPECT_FALSE(exists(oldest));
  EXPECT_TRUE(exists(middle));
  Retire(4096);
  EXPECT_TRUE(exists(newest));
  EXPECT_THAT(Count(), testing::HasSubstr(R"("workers":2,"bytes":8192)"));
}

TEST_F(Retiring, SparesRunningWorkersMainProcessesAndOtherHosts) {
  const auto spared = {Add("node-1", getpid(), 1), Add("node-1", kPastEveryPid, 2, ""), Add("node", kPastEveryPid, 3)};
  Retire(0);
  for (const auto& path : spared) EXPECT_TRUE(exists(path)) << path;
  EXPECT_EQ(Count(), "");
}

}  // namespace
}  // namespace memtrace::shim
