#include "reporting/facts/category_timeline.h"
#include "reporting/util/thin.h"

namespace memtrace {
namespace {

constexpr std::size_t kMaxSamples = 256;

}  // namespace

void CategoryTimeline::Begin(Instant now) {
  if (instants_.size() == kMaxSamples) {
    KeepEveryOther(instants_);
    for (auto& [device, samples] : samples_) KeepEveryOther(samples);
    spacing_ *= 2;
  }
  instants_.push_back(now);
  for (auto& [device, samples] : samples_) samples.emplace_back();
  next_tick_ = now.tick + spacing_;
}

void CategoryTimeline::Set(int device, const CategoryBytes& bytes) {
  std::vector<CategoryBytes>& samples = samples_[device];
  samples.resize(instants_.size());
  samples.back() = bytes;
}

void CategoryTimeline::MoveInSamples(const Block& block, Category from, Category to) {
  std::vector<CategoryBytes>& samples = samples_[block.device];
  samples.resize(instants_.size());
  for (std::size_t i = instants_.size(); i > 0 && instants_[i - 1].tick >= block.born.tick; --i) {
    samples[i - 1][static_cast<std::size_t>(from)] -= block.size;
    samples[i - 1][static_cast<std::size_t>(to)] += block.size;
  }
}

std::vector<CategoryPoint> CategoryTimeline::Points(int device) const {
  std::vector<CategoryPoint> points;
  if (const auto samples = samples_.find(device); samples != samples_.end()) {
    points.reserve(instants_.size());
    for (std::size_t i = 0; i < instants_.size(); ++i) points.push_back({instants_[i].time, samples->second[i]});
  }
  return points;
}

}  // namespace memtrace
