// What the top of the page says.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "reporting/model/report.h"

namespace memtrace {

struct Sentence {
  std::string kind;  // a finding's, or "oom", or "device" for who holds its peak
  std::string message;
  const Site* site = nullptr;
  std::vector<std::size_t> processes;  // those that it concerns; an OOM has one
  const Oom* oom = nullptr;
};

// The OOMs, the findings, then who holds each device's peak. They point into `report`.
std::vector<Sentence> Sentences(const Report& report, bool with_source);

// Findings quote a line after its place: "train.py:7 (`total += loss`)".
std::string WithoutQuotedSource(const std::string& message);

// The same with the largest sites of each peak, for where the page's script cannot run.
std::string PlainSummary(const Report& report, bool with_source);

}  // namespace memtrace
