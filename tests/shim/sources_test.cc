#include "shim/stacks/sources.h"
#include "shim/base/clock.h"

#include <gtest/gtest.h>

#include <fstream>

#include "shim/stacks/python_code.h"
#include "tests/shim/trace_files.h"

namespace memtrace::shim {
namespace {

struct Indexed {
  explicit Indexed(std::string_view text) {
    EXPECT_TRUE(IndexLines(text, lines));
    source = {text, lines};
  }

  PageVector<IndexedLine> lines;
  SourceText source;
};

TEST(SourceLine, IsRedactedBeforeItIsCutBetweenCharacters) {
  const std::string start = "f('" + std::string(380, 'x') + "', '";
  const std::string text = start + "hf_" + std::string(34, 'a') + "')\r" + std::string(399, 'y') + "é";
  const Indexed file(text);
  EXPECT_EQ(file.source.Quote(1).view(), start + "***')");
  EXPECT_EQ(file.source.Quote(2).view(), std::string(399, 'y'));
}

TEST(SourceLine, IgnoresAByteOrderMarkIndentationAndCrLf) {
  const Indexed file("\xef\xbb\xbfimport torch\r\n\r\n    x = 1");
  EXPECT_EQ(file.source.Quote(1).view(), "import torch");
  EXPECT_EQ(file.source.Quote(3).view(), "x = 1");
  for (const int line : {0, 2, 4}) EXPECT_EQ(file.source.Quote(line).view(), "");
}

TEST(SourceLine, IsFoundAgainByItsTextUnlessThatIsAmbiguous) {
  const Indexed file(
      "def first(x):\n"
      "    x = relu(x)\n"
      "async def second(x):\n"
      "    if x:\n"
      "        x = relu(x)\n"
      "    x = norm(x)  # caf\xe9\n"
      "    x = drop(x)\n"
      "    x = drop(x)\n");
  EXPECT_EQ(file.source.Locate(8, "x = drop(x)", "second"), 8);
  EXPECT_EQ(file.source.Locate(1, "x = relu(x)", "second"), 5);
  EXPECT_EQ(file.source.Locate(99, "x = norm(x)  # café", "second"), 6);
  EXPECT_EQ(file.source.Locate(1, "x = drop(x)", "second"), 0);
  EXPECT_EQ(file.source.Locate(2, "x = gelu(x)", "first"), 0);
}

TEST(EnclosingClass, FindsOnlyTheClassWhoseBodyHoldsTheDefinition) {
  const Indexed file(
      "class Net(nn.Module):\n"
      "    def __init__(self):\n"
      "        def inner(): pass\n"
      "\n"
      "    def forward(self): pass\n"
      "def free(): pass\n");
  EXPECT_EQ(file.source.EnclosingClass(5), "Net");
  EXPECT_EQ(file.source.EnclosingClass(3), "");
  EXPECT_EQ(file.source.EnclosingClass(6), "");
}

TEST(EnclosingScope, FindsTheInnermostLoopOrFunction) {
  const Indexed file(
      "async def train():\n"
      "    for x in zip(\n"
      "        a, b\n"
      "    ):\n"
      "        while inner:\n"
      "            pass\n"
      "# comment\n"
      "\r\n"
      "        if due:\n"
      "            learn()\n"
      "    else:\n"
      "        done()\n"
      "if main:\n"
      "    train()\n");
  EXPECT_EQ(file.source.EnclosingScope(6), 5);
  EXPECT_EQ(file.source.EnclosingScope(10), 2);
  EXPECT_EQ(file.source.EnclosingScope(12), 1);
  for (const int line : {0, 1, 14, 15}) EXPECT_EQ(file.source.EnclosingScope(line), 0);
}

TEST(ClassInQualifiedName, LooksThroughComprehensionsButNotFunctions) {
  EXPECT_EQ(ClassInQualifiedName("make.<locals>.Net.forward"), "Net");
  EXPECT_EQ(ClassInQualifiedName("Net.forward.<locals>.<listcomp>"), "Net");
  EXPECT_EQ(ClassInQualifiedName("Net.forward.<locals>.inner"), "");
  EXPECT_EQ(ClassInQualifiedName("train"), "");
}

TEST(Sources, KeepsEachVersionOfTheUsersFile) {
  const test::TemporaryFolder folder;
  const Path path = Path::Of(folder.path().native(), "/train.py");
  std::ofstream(path.c_str()) << "before";
  Sources sources;
  sources.SetStartTime(ReadClock(CLOCK_REALTIME));
  const Sources::VersionId original = sources.Original(path);
  std::ofstream(path.c_str()) << "after";
  EXPECT_FALSE(sources.IsUnchanged(path));
  EXPECT_EQ(sources.TextOf(sources.Current(path), path).text, "after");
  EXPECT_EQ(sources.Original(path), original);
  EXPECT_EQ(sources.TextOf(original, path).text, "before");
}

TEST(Sources, TellsApartVersionsWithOneSizeAndTime) {
  const test::TemporaryFolder folder;
  const Path path = Path::Of(folder.path().native(), "/made.py");
  Sources sources;
  const auto time = std::filesystem::last_write_time(folder.path());
  for (const char* text : {"x = 1", "x = 2"}) {
    std::ofstream(path.c_str()) << text;
    std::filesystem::last_write_time(path.c_str(), time);
    EXPECT_EQ(sources.TextOf(sources.Current(path), path).text, text);
  }
  EXPECT_EQ(sources.Original(path), 0U);
}

}  // namespace
}  // namespace memtrace::shim
