#include "reporting/facts/source_rules.h"

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <string_view>

namespace memtrace::source_rules {
namespace {

bool Mentions(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return text.find(part) != std::string_view::npos; });
}

}  // namespace

Zone ZoneOpenedBy(const Frame& frame, std::string_view file) {
  if (frame.function == "step" && Mentions(frame.class_name, {"Optim", "Adam", "SGD"})) return Zone::kOptimizer;
  const bool rebuilds =
      file.ends_with("/torch/nn/parallel/distributed.py") && Mentions(frame.source, {"_rebuild_buckets"});
  return rebuilds ? Zone::kBuckets : Zone::kPlain;
}

bool CallsClosure(const Frame& frame) { return Mentions(frame.source, {"closure()"}); }

bool WorksOnGradients(const Frame& frame) {
  constexpr std::string_view kWord = ".grad";
  const std::string_view source = frame.source;
  for (std::size_t at = source.find(kWord); at != std::string_view::npos; at = source.find(kWord, at + 1)) {
    const char next = at + kWord.size() < source.size() ? source[at + kWord.size()] : ' ';
    if (next != '(' && next != '_' && (next < 'a' || next > 'z')) return true;
  }
  return false;
}

Hint HintOf(const Frame& frame, Zone zone) {
  const std::string_view source = frame.source;
  if (zone == Zone::kOptimizer) {
    const bool state =
        source.starts_with("buf = ") || (source.starts_with("state[") && Mentions(source, {"zeros", "full"}));
    return state ? Hint::kState : Hint::kNone;
  }
  if (zone == Zone::kBackwardCall) return Hint::kNone;
  if (Mentions(source,
               {"torch.rand", "torch.normal(", "torch.tensor(", "as_tensor(", "from_numpy(", "torch.stack(",
                "torch.FloatTensor(", "torch.LongTensor(", "pad_sequence(", ".to(", ".cuda(", ".pin_memory("})) {
    return Hint::kData;
  }
  const bool blank = Mentions(source, {"torch.zeros", "torch.ones", "torch.empty", "torch.full", "torch.arange("});
  return blank ? Hint::kBlank : Hint::kNone;
}

}  // namespace memtrace::source_rules
