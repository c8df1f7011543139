// Phrases and rankings that findings share.
#pragma once

#include <cstdint>
#include <string>

#include "reporting/model/report.h"

namespace memtrace {

std::string SiteWords(const Site& site);  // "train.py:9", or "train.py:9 (via transformers/trainer.py:40)"
std::string LineWords(const Site& site);  // the same, followed by its source
std::string OnDevice(int device);         // " on cuda:0"; empty for the CPU
std::string FormatRate(double bytes);

// Growth of any size ranks above advice, and each ranks by its share of the whole.
double GrowthImportance(std::int64_t grown, std::int64_t whole);
double AdviceImportance(std::int64_t saved, std::int64_t peak);

struct Room {
  std::int64_t capacity = -1;  // or -1
  std::int64_t used = 0;
  std::string whose;  // "the card's"
};

Room HostRoom(const ProcessReport& process);

// Says how many steps fit before the room is used up, if its size is known.
void AddStepsLeft(const Room& room, double bytes_per_step, Finding& finding);

}  // namespace memtrace
