// Which framework a stack runs under, so that advice can be given in its terms.
#pragma once

#include <algorithm>
#include <string>

#include "absl/strings/match.h"
#include "reporting/model/finding.h"
#include "reporting/replay/definitions.h"

namespace memtrace {

inline bool RunsIn(ContextId context, const Definitions& definitions, const char* part_of_path) {
  return std::ranges::any_of(definitions.FramesOf(definitions.contexts[context].stack), [&](FrameId id) {
    return absl::StrContains(definitions.files[definitions.frames[id].file], part_of_path);
  });
}

inline Framework FrameworkOf(ContextId context, const Definitions& definitions) {
  const auto in = [&](const char* part_of_path) { return RunsIn(context, definitions, part_of_path); };
  if (in("/transformers/trainer.py")) return Framework::kTrainer;
  if (in("/transformers/models/")) return Framework::kTransformers;
  return in("/lightning/pytorch/") || in("/pytorch_lightning/") ? Framework::kLightning : Framework::kNone;
}

}  // namespace memtrace
