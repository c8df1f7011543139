// A replay that stops at the end of a growing file, and goes on later.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <fstream>
#include <random>
#include <string>
#include <vector>
#include "reporting/facts/process_facts.h"
#include "reporting/render/json/documents.h"
#include "tests/reporting/trace_builder.h"

namespace memtrace {
namespace {

constexpr int kSteps = 12;
constexpr std::int64_t kKept = 512;

// Three files of a loop that keeps a block each step, inside a region that stays open.
TraceBuilder Loop() {
  TraceBuilder trace;
  trace.TimedRow(format::Row::kRegionBegin, R"(1,"a \"label\"")");
  for (int step = 1; step <= kSteps; ++step) {
    const int temporary = trace.Alloc(trace.Line(1), 1000 + step);
    trace.Alloc(trace.Line(2), kKept);
    trace.Free(temporary);
    trace.Step();
    if (step % 5 == 0) trace.NextFile();
  }
  trace.Exit();
  return trace;
}

std::string SummaryOf(ProcessReader& reader) {
  const ReportOptions options;
  return RenderJson(Report{.processes = {ProcessFacts(reader, options).Summarize()}});
}

TEST(Following, StoppingAtAnyByteGivesWhatOneReadingGives) {
  const TraceBuilder trace = Loop();
  const TemporaryFolder whole;
  trace.WriteTo(whole);
  ProcessReader at_once(OpenRun({whole.path()})->processes[0], nullptr);
  ASSERT_TRUE(at_once.replay.ToEnd().ok());

  // The mapped writer fills blanks before the closing brackets, and the buffered one makes the file longer.
  for (const bool mapped : {true, false}) {
    const TemporaryFolder folder;
    std::unique_ptr<ProcessReader> reader;
    const auto catch_up = [&](bool running) {
      ProcessTrace listing = OpenRun({folder.path()})->processes[0];
      listing.running = running;
      if (reader == nullptr) reader = std::make_unique<ProcessReader>(listing, nullptr);
      reader->replay.Follow(listing);
      ASSERT_TRUE(reader->replay.ToEnd().ok());
    };
    for (std::size_t file = 0; file < trace.file_count(); ++file) {
      const std::string text = trace.Text(file);
      const std::string path = folder.Write(trace.FileName(file), "");
      for (std::size_t written = text.find("\"rows\":[") + 8; written <= text.rfind(']'); ++written) {
        const std::string room = mapped ? std::string(text.size() - written + 64, ' ') + "]}" : "";
        std::fstream(path, std::ios::in | std::ios::out) << text.substr(0, written) << room;
        catch_up(/*running=*/true);
        if (written % 50 == 0) SummaryOf(*reader);  // looking at the facts changes none of them
      }
      if (!mapped) std::ofstream(path, std::ios::app) << "]}";
    }
    catch_up(/*running=*/false);
    EXPECT_THAT(reader->state.problems, testing::IsEmpty());
    EXPECT_EQ(reader->state.counts.events, 3 * kSteps);
    EXPECT_EQ(reader->state.level(format::kCpuDevice, format::Gauge::kTensors).peak, kSteps * kKept + 1000 + kSteps);
    EXPECT_EQ(SummaryOf(*reader), SummaryOf(at_once));
  }
}

TEST(Following, WhatWasReadIsNotReadAgain) {
  TraceBuilder trace;
  const int line = trace.Line(1);
  trace.Alloc(line, 100);
  const TemporaryFolder folder;
  trace.WriteTo(folder);
  ProcessTrace listing = OpenRun({folder.path()})->processes[0];
  listing.running = true;
  ProcessReader reader(listing, nullptr);
  ASSERT_TRUE(reader.replay.ToEnd().ok());

  const std::size_t read = trace.Text().rfind(']', trace.Text().rfind(']') - 1) + 1;
  trace.Alloc(line, 20);
  std::fstream(listing.files[0].path, std::ios::in | std::ios::out)
      << std::string(read, '?') << trace.Text().substr(read);
  reader.replay.Follow(listing);
  ASSERT_TRUE(reader.replay.ToEnd().ok());
  EXPECT_EQ(reader.state.level(format::kCpuDevice, format::Gauge::kTensors).live, 120);
}

}  // namespace

}  // namespace memtrace
