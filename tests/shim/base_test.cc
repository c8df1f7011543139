#include <gtest/gtest.h>

#include <map>
#include <random>

#include "shim/base/clock.h"
#include "shim/base/flat_map.h"
#include "shim/base/text.h"

namespace memtrace::shim {
namespace {

TEST(FlatMap, AgreesWithStdMap) {
  std::mt19937_64 random(1);
  FlatMap<std::uint64_t, std::uint64_t> table;
  std::map<std::uint64_t, std::uint64_t> model;
  for (int i = 0; i < 200'000; ++i) {
    const std::uint64_t key = 64 * (1 + (random() % (10 + (i / 50))));
    const std::uint64_t* found = table.Find(key);
    ASSERT_EQ(found != nullptr, model.contains(key));
    ASSERT_TRUE(found == nullptr || *found == model[key]);
    if (random() % 2 == 0) {
      table.Insert(key, model[key] = random());
    } else {
      table.Erase(key);
      model.erase(key);
    }
    ASSERT_EQ(table.size(), model.size());
  }
}

TEST(PageVector, StaysAsItWasWhenItCannotGrow) {
  PageVector<int> numbers;
  numbers.Push(7);
  EXPECT_FALSE(numbers.Reserve(std::size_t{1} << 56));
  ASSERT_EQ(numbers.size(), 1U);
  EXPECT_EQ(numbers[0], 7);
}

// Long enough for the clock to start trusting the processor's counter.
TEST(Clock, NeverRepeatsAndStaysWithTheKernels) {
  constexpr std::uint64_t kLeeway = 50 * kMicrosecond;
  Clock clock;
  const std::uint64_t end = ReadClock() + (100 * kMillisecond);
  for (std::uint64_t before = ReadClock(), previous = 0; before < end; before = ReadClock()) {
    const std::uint64_t now = clock.Now();
    ASSERT_GT(now, std::exchange(previous, now));
    ASSERT_GE(now + kLeeway, before);
    ASSERT_LE(now, ReadClock() + kLeeway);
  }
}

TEST(Text, DropsWhatDoesNotFit) { EXPECT_STREQ(Text<6>::Of("abc", 12345).c_str(), "abc12"); }

TEST(Text, ShowsBytesInBinaryUnits) {
  EXPECT_EQ(Text<64>::Of(Bytes{1023}, ", ", Bytes{1536}, ", ", Bytes{5ULL << 30}).view(), "1023 B, 1.50 KiB, 5.00 GiB");
}

TEST(Text, RoundsBytesToThreeDigitsWithTiesToEven) {
  EXPECT_EQ(Text<64>::Of(Bytes{6272}, ", ", Bytes{10239}, ", ", Bytes{1000 << 10}, ", ", Bytes{(1 << 20) - 1}).view(),
            "6.12 KiB, 10.0 KiB, 1000 KiB, 1.00 MiB");
}

TEST(Text, DisarmsTerminalEscapes) {
  EXPECT_EQ(Text<64>::Of(Printable{"é\x1b[2J\xc2\x9b\xff"}).view(), R"(é\x1b[2J\xc2\x9b\xff)");
}

}  // namespace
}  // namespace memtrace::shim
