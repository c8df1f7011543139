// The lines on stderr that say why a card refused a request. They follow those about the tensors.
#pragma once

#include "cuda/contents.h"
#include "format/oom_diagnosis.h"
#include "format/pools.h"
#include "shim/base/text.h"

namespace memtrace::cuda {

struct RefusedOnCard {
  int device = 0;
  Contents card{};
  format::Placement placement{};
  format::CardFigures figures{};
};

using OomLines = shim::Text<2048>;

// Rearranges `oom.card` as it goes.
OomLines DescribeRefusal(RefusedOnCard& oom);

}  // namespace memtrace::cuda
