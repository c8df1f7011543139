// Descriptions in traces that are odd or cut, and how tensors and layers fold.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "reporting/wording/comparison.h"
#include "tests/reporting/trace_builder.h"

namespace memtrace {
namespace {

using format::Row;
using testing::ElementsAre;

std::vector<std::string> LabelsOf(const std::vector<TensorUsage>& tensors) {
  std::vector<std::string> labels;
  labels.reserve(tensors.size());
  for (const TensorUsage& tensor : tensors) labels.push_back(tensor.Label());
  return labels;
}

TEST(Descriptions, WhatIsNotDefinedOrMakesNoSenseIsNotKnown) {
  TraceBuilder trace;
  trace.Row(Row::kOperator, R"(1,"aten::mm")");
  const int context = trace.Line(1);
  int size = 600;
  for (const char* description : {"1,0,0,7,2,3", "9,9,99,7,4", "1,0,0,7,-4", "1,0", R"(1,0,0,7,"x")"}) {
    trace.Row(Row::kDescribed, absl::StrCat(trace.Alloc(context, size -= 100), ",0,", description));
  }
  trace.Exit();
  EXPECT_THAT(LabelsOf(ReportOf({&trace}).devices[0].peak.sites[0].tensors),
              ElementsAre("[2, 3] float32 from aten::mm", "[4] float32", "", "from aten::mm"));
}

TEST(Descriptions, ALayerThatIsNamedLaterNamesItsEarlierBlocksAndACycleEnds) {
  TraceBuilder trace;
  trace.Row(Row::kLayer, R"(1,"Linear",0)");
  trace.Row(Row::kLayer, R"(2,"Loss",1)");
  trace.Row(Row::kLayer, R"(4,"A",0,5,"a")");
  trace.Row(Row::kLayer, R"(5,"B",0,4,"b")");
  const int context = trace.Line(1);
  std::vector<int> slots;
  for (const int layer : {1, 2, 4}) {
    slots.push_back(trace.Alloc(context, layer == 4 ? 10 : 100));
    trace.Row(Row::kDescribed, absl::StrCat(slots.back(), ",0,0,", layer, ",0,0"));
  }
  for (const int slot : slots) trace.Free(slot);
  trace.Row(Row::kLayer, R"(1,"Linear",0,3,"head")");
  trace.Row(Row::kLayer, R"(3,"Net",0,0,"")");
  trace.Exit();
  const Report report = ReportOf({&trace});
  std::vector<std::string> layers;
  for (const LayerUsage& layer : report.devices[0].peak.layers)
    layers.push_back(absl::StrCat(layer.path, " ", layer.bytes));
  EXPECT_THAT(layers, ElementsAre(" 200", "head 200", testing::EndsWith(" 10"), "a 10"));
}

TEST(FoldTensors, FoldsNumbersThatAreWholeParts) {
  std::vector<TensorUsage> tensors;
  for (const char* path : {"h.0.fc1", "h.2.fc1", "h.3.fc1", "h.4.fc1", "h.0.fc2", "h.01.fc2"}) {
    tensors.push_back({.op = "f", .module = path, .bytes = 1, .count = 1});
  }
  EXPECT_THAT(LabelsOf(FoldTensors(tensors)),
              ElementsAre("from f in h.[0,2-4].fc1", "from f in h.0.fc2", "from f in h.01.fc2"));
}

TEST(TensorChangeWords, SaysWhatChanged) {
  const auto words = [](const TensorUsage& before, const TensorUsage& after) {
    const Site site = Site::Unknown();
    return gate::TensorChangeWords(
        gate::SiteChanges({{site, before.bytes, {before}}}, {{site, after.bytes, {after}}})[0]);
  };
  const auto tensor = [](std::vector<std::int64_t> shape, const char* dtype, std::int64_t bytes, std::int64_t count) {
    return TensorUsage{.shape = std::move(shape), .dtype = dtype, .bytes = bytes, .count = count};
  };
  const TensorUsage old = tensor({8, 4}, "float32", 256, 2);
  EXPECT_EQ(words(old, tensor({8, 8}, "float32", 512, 2)), "[8, 4] float32 became [8, 8]");
  EXPECT_EQ(words(old, tensor({8, 4}, "float16", 128, 2)), "[8, 4] float32 became float16");
  EXPECT_EQ(words(old, tensor({8, 4}, "float32", 384, 3)), "2 blocks of [8, 4] float32 became 3");
  EXPECT_EQ(words(old, tensor({99}, "float32", 396, 1)), "1 block of [99] float32");
}

}  // namespace
}  // namespace memtrace
