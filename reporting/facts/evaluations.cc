#include "reporting/facts/evaluations.h"

#include <algorithm>
#include <cstddef>
#include <utility>

namespace memtrace {

inline void Evaluations::Begin() {
  // The first and the latest are kept, and those in which a peak lies.
  constexpr std::size_t kMostStretches = 1 << 14;
  if (stretches_.size() == kMostStretches) [[unlikely]] {
    const auto has_no_peak = [&](const Stretch& stretch) {
      return std::ranges::none_of(state_.Devices(), [&](int device) {
        const Nanos time = state_.level(device, format::Gauge::kTensors).seen_at.time;
        return stretch.from <= time && time <= stretch.to;
      });
    };
    const auto end = stretches_.end() - kMostStretches / 4;
    stretches_.erase(std::remove_if(stretches_.begin() + kMostStretches / 4, end, has_no_peak), end);
  }
  stretches_.push_back({{state_.now.time, state_.now.time}});
  ++begun_;
  open_ = true;
}

void Evaluations::Note(ContextId context, LayerId layer) {
  const Role role = roles_.Of(context);
  const bool recording = state_.context(context).grad_enabled();
  if (role.in_backward) trained_[layer] = 1;
  if (role.phase == Phase::kBackward || role.phase == Phase::kOptimizer || (recording && layer != 0)) {
    graph_waits_ = graph_waits_ || role.phase == Phase::kForward;
    open_ = false;
  } else if (layer != 0 && !graph_waits_ && !role.in_function) {
    if (!open_) Begin();
    Stretch& stretch = stretches_.back();
    stretch = {{stretch.from, state_.now.time}, layer, stretch.trained || trained_.Get(layer) != 0};
  } else if (open_ && (std::exchange(last_seen_[role.stack], begun_) == begun_ || !recording)) {
    // A line that comes round again is part of the evaluation's loop, as one that gathers the results is.
    stretches_.back().to = state_.now.time;
  }
}

std::vector<TimeSpan> Evaluations::Spans() const {
  std::vector<TimeSpan> spans;
  for (const Stretch& stretch : stretches_) {
    if (stretch.trained || trained_.Get(stretch.last_layer) != 0) spans.push_back({stretch.from, stretch.to});
  }
  return spans;
}

bool IsWithin(Nanos time, const std::vector<TimeSpan>& spans) {
  const auto span = std::ranges::lower_bound(spans, time, {}, &TimeSpan::to);
  return span != spans.end() && span->from <= time;
}

}  // namespace memtrace
