// The sentences about an out-of-memory error. Each follows from figures in the report.
#pragma once

#include <string>

#include "reporting/model/report.h"

namespace memtrace {

// "train.py:9 asked for 1.00 GiB with 2.00 GiB alive.", and who holds that.
std::string RequestSentence(const Oom& oom);
// "Out of memory on cuda:0 in rank 3: ", the request and, for a card, why it was refused. `who` may be empty.
std::string Sentence(const Oom& oom, const std::string& who = "");

// For an OOM on a card.
std::string ExplainVerdict(const CardOom& card);
std::string AdviseOn(const Oom& oom);

}  // namespace memtrace
