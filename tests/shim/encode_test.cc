#include "shim/trace/encode.h"

#include <gtest/gtest.h>

#include <limits>
#include <random>
#include <string>

#include "tests/shim/trace_files.h"

namespace memtrace::shim {
namespace {

// Also checks the contract that makes a kill harmless: nothing but spaces follows the value.
template <typename Value>
std::string Encoded(Value value) {
  std::string room(MostEncodedBytes(value) + kEncodeSlack, ' ');
  const auto length = static_cast<std::size_t>(Encode(room.data(), value) - room.data());
  EXPECT_EQ(room.find_first_not_of(' ', length), std::string::npos);
  return room.substr(0, length);
}

std::string RoundTrip(std::string_view text) { return test::ParseJsonString(Encoded(text)); }

TEST(Encode, WritesNumbersAroundEveryPowerOfTen) {
  for (std::uint64_t power = 1, digits = 1; digits <= 20; power *= 10, ++digits) {
    for (const std::uint64_t value : {power - 1, power, power + 1}) EXPECT_EQ(Encoded(value), std::to_string(value));
  }
  EXPECT_EQ(Encoded(std::numeric_limits<std::int64_t>::min()), "-9223372036854775808");
}

TEST(Encode, WritesRandomNumbersOfEveryLength) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 200'000; ++i) {
    const auto value = static_cast<std::int64_t>(random()) >> (i % 64);
    ASSERT_EQ(Encoded(value), std::to_string(value));
  }
}

TEST(Encode, KeepsQuotesControlCharactersAndEmoji) {
  using std::literals::operator""s;
  for (const std::string& text : {""s, "a\"b\\c"s, "line\nbreak\t\0\x1f"s, "é日本🙂"s, "]}\"],[1"s}) {
    EXPECT_EQ(RoundTrip(text), text);
  }
}

TEST(Encode, SpellsOutBytesThatAreNotUtf8) {
  EXPECT_EQ(RoundTrip("caf\xe9"), R"(caf\xe9)");
  EXPECT_EQ(RoundTrip("\xc0\x80"), R"(\xc0\x80)");                  // overlong
  EXPECT_EQ(RoundTrip("\xed\xa0\x80"), R"(\xed\xa0\x80)");          // a surrogate
  EXPECT_EQ(RoundTrip("\xf4\x90\x80\x80"), R"(\xf4\x90\x80\x80)");  // past U+10FFFF
}

TEST(Encode, MakesAJsonStringOfAnyBytes) {
  std::mt19937 random(2);
  for (int i = 0; i < 5000; ++i) {
    std::string text(random() % 24, ' ');
    for (char& c : text) c = static_cast<char>(random() | (i % 2 == 0 ? 0x80 : 0));
    ASSERT_GE(RoundTrip(text).size(), text.size());
  }
}

TEST(Encode, CutsALongStringBetweenCharacters) {
  const std::string start(kLongestString - 1, 'a');
  EXPECT_EQ(RoundTrip(start + "🙂"), start);
}

}  // namespace
}  // namespace memtrace::shim
