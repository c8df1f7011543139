// The rules that the library and the command share: settings, and what is the user's own code.
#include <gtest/gtest.h>

#include <string>

#include "format/own_code.h"
#include "format/settings.h"

namespace memtrace::format {
namespace {

bool Set(Settings& settings, std::string_view flag, std::string_view text) {
  for (const Setting& setting : kSettings) {
    if (setting.flag == flag) return setting.parse(text, settings);
  }
  ADD_FAILURE() << "no flag " << flag;
  return false;
}

TEST(Settings, CanBeSwitchedOffAgain) {
  Settings settings;
  EXPECT_TRUE(Set(settings, "fill", " NaN ") && Set(settings, "limit", "2 gb") && Set(settings, "heap", "yes"));
  EXPECT_EQ(settings.fill, Fill::kNan);
  EXPECT_EQ(settings.limit, 2'000'000'000U);
  EXPECT_TRUE(settings.heap);
  EXPECT_TRUE(Set(settings, "fill", "off") && Set(settings, "limit", "none") && Set(settings, "cupti", "0"));
  EXPECT_EQ(settings.fill, Fill::kOff);
  EXPECT_EQ(settings.limit, std::nullopt);
  EXPECT_FALSE(settings.cupti);
}

TEST(Settings, ABadValueChangesNothing) {
  Settings settings;
  ASSERT_TRUE(Set(settings, "limit", "1KiB"));
  EXPECT_FALSE(Set(settings, "limit", "0") || Set(settings, "limit", "lots") || Set(settings, "max-size", "1KiB") ||
               Set(settings, "run", "a/b") || Set(settings, "run", "..") || Set(settings, "native", "1"));
  EXPECT_EQ(settings.limit, 1024U);
  EXPECT_EQ(settings.max_size, 256U << 20);
  EXPECT_EQ(settings.run, "");
}

TEST(OwnCode, IsWhatIsNeitherInstalledNorGenerated) {
  using enum Ownership;
  const Installation installation{.torch_folder = "/src/pytorch/torch", .python_prefix = "/p/.venv"};
  const std::string hashed = "cab" + std::string(49, 'x') + ".py";
  const std::tuple<std::string, Ownership, std::string> cases[] = {
      {"/p/train.py", kOwn, ""},
      {"/p/lib/python3_tools/a.py", kOwn, ""},
      {"/src/pytorch/torchtune.py", kOwn, ""},
      {"<stdin>", kOwn, "<stdin>"},
      {"<string>", kRuntime, "<string>"},
      {"/src/pytorch/torch/nn/init.py", kTorch, "torch/nn/init.py"},
      {"/p/.venv/lib/python3.12/site-packages/timm/a.py", kPackage, "timm/a.py"},
      {"/usr/lib64/python3.13t/json/decoder.py", kRuntime, "json/decoder.py"},
      {"/p/.venv/bin/torchrun", kRuntime, "bin/torchrun"},
      {"/cache/ab/" + hashed, kRuntime, hashed},
  };
  for (const auto& [path, ownership, name] : cases) {
    const SourceOrigin origin = OriginOfSource(path, installation);
    EXPECT_EQ(origin.ownership, ownership) << path;
    EXPECT_EQ(std::string(origin.prefix).append(origin.name), name);
  }
}

}  // namespace
}  // namespace memtrace::format
