#include "format/description.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>
#include <vector>

#include "format/own_code.h"

namespace memtrace::format {
namespace {

constexpr std::uint8_t kFloat32 = 7;

std::vector<std::int64_t> SizesOf(const Shape& shape) {
  std::vector<std::int64_t> sizes;
  shape.ForEachSize([&sizes](std::uint64_t size) { sizes.push_back(static_cast<std::int64_t>(size)); });
  return sizes;
}

TEST(Shape, HoldsEveryTensorOfUpToTenDimensionsAndATrillionElements) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 20'000; ++round) {
    std::vector<std::int64_t> sizes(random() % 11);
    std::uint64_t bits_left = 40;
    std::uint64_t elements = 1;
    for (std::int64_t& size : sizes) {
      const std::uint64_t bits = random() % (bits_left + 1);
      bits_left -= bits;
      size = static_cast<std::int64_t>(1 + (random() % (std::uint64_t{1} << bits)));
      elements *= size;
    }
    const Shape shape(kFloat32, sizes);
    ASSERT_TRUE(shape.known()) << testing::PrintToString(sizes);
    ASSERT_EQ(SizesOf(shape), sizes);
    ASSERT_EQ(shape.Bytes(), 4 * elements);
  }
}

TEST(Shape, IsUnknownRatherThanCutShort) {
  const std::vector<std::vector<std::int64_t>> cases = {
      {8, -1}, std::vector<std::int64_t>(13, 1), std::vector<std::int64_t>(6, 1 << 20), {std::int64_t{1} << 60}};
  for (const std::vector<std::int64_t>& sizes : cases) EXPECT_EQ(Shape(kFloat32, sizes), Shape());
}

TEST(IsNotebookCell, TellsCellsFromTheKernelsOwnFiles) {
  for (const char* cell : {"/tmp/ipykernel_412/3559.py", "<ipython-input-3-9f>", "/tmp/ipython-input-77.py"})
    EXPECT_TRUE(IsNotebookCell(cell)) << cell;
  for (const char* file : {"/venv/site-packages/ipykernel_launcher.py", "/venv/site-packages/ipykernel/app.py",
                           "/home/me/ipykernel_tools/a.py"})
    EXPECT_FALSE(IsNotebookCell(file)) << file;
}

}  // namespace
}  // namespace memtrace::format
