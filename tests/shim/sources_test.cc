#include "shim/stacks/sources.h"

#include <gtest/gtest.h>

#include <fstream>

#include "shim/stacks/python_code.h"
#include "tests/shim/trace_files.h"

namespace memtrace::shim {
namespace {

TEST(SourceLine, IgnoresAByteOrderMarkIndentationAndCrLf) {
  constexpr std::string_view kFile = "\xef\xbb\xbfimport torch\r\n\r\n    x = 1";
  EXPECT_EQ(SourceLine(kFile, 1), "import torch");
  EXPECT_EQ(SourceLine(kFile, 3), "x = 1");
  for (const int line : {0, 2, 4}) EXPECT_EQ(SourceLine(kFile, line), "");
}

TEST(EnclosingClass, FindsOnlyTheClassWhoseBodyHoldsTheDefinition) {
  constexpr std::string_view kFile =
      "class Net(nn.Module):\n"
      "    def __init__(self):\n"
      "        def inner(): pass\n"
      "\n"
      "    def forward(self): pass\n"
      "def free(): pass\n";
  EXPECT_EQ(EnclosingClass(kFile, 5), "Net");
  EXPECT_EQ(EnclosingClass(kFile, 3), "");
  EXPECT_EQ(EnclosingClass(kFile, 6), "");
}

TEST(EnclosingScope, FindsTheInnermostLoopOrFunction) {
  constexpr std::string_view kFile =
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
      "    train()\n";
  EXPECT_EQ(EnclosingScope(kFile, 6), 5);
  EXPECT_EQ(EnclosingScope(kFile, 10), 2);
  EXPECT_EQ(EnclosingScope(kFile, 12), 1);
  for (const int line : {0, 1, 14, 15}) EXPECT_EQ(EnclosingScope(kFile, line), 0);
}

TEST(ClassInQualifiedName, LooksThroughComprehensionsButNotFunctions) {
  EXPECT_EQ(ClassInQualifiedName("make.<locals>.Net.forward"), "Net");
  EXPECT_EQ(ClassInQualifiedName("Net.forward.<locals>.<listcomp>"), "Net");
  EXPECT_EQ(ClassInQualifiedName("Net.forward.<locals>.inner"), "");
  EXPECT_EQ(ClassInQualifiedName("train"), "");
}

TEST(Sources, KeepsTheUsersFileAsItWasWhenFirstSeen) {
  const test::TemporaryFolder folder;
  const std::string path = folder.path() / "train.py";
  std::ofstream(path) << "before";
  Sources sources;
  EXPECT_EQ(sources.Content(1, path), "before");
  std::ofstream(path) << "after";
  EXPECT_EQ(sources.Content(2, "<string>"), "");
  EXPECT_EQ(sources.Content(1, path), "before");
}

}  // namespace
}  // namespace memtrace::shim
