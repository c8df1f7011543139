// Weights that stay in a mapped checkpoint, or in another owner's memory such as a NumPy array's, and the peak that
// counts them together with the tensors that PyTorch allocated.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "reporting/facts/code_roles.h"
#include "reporting/facts/holding.h"
#include "reporting/replay/observer.h"

namespace memtrace {

// While a model is loaded, converted or moved, its mapped weights are only being copied, and the system can drop their
// pages as it goes. So the copies that are made then are not added to them. At any other time, both count.
class MappedParameters final : public Observer {
 public:
  struct Peak {
    std::int64_t bytes = 0;
    Instant at;
  };

  MappedParameters(const ProcessState& state, CodeRoles& roles) : state_(state), roles_(roles) {}

  void BeforeBlocksReplaced() override;
  void OnPreamble(const Preamble& preamble) override;
  void OnAlloc(const Block& block) override {
    if (!live_.empty()) Allocated(block);
  }
  void OnFree(const Block& block) override {
    if (block.gauge() == format::Gauge::kBorrowed && !block.grouped) Retire(block.index, state_.now.tick);
  }
  void OnParameter(const Block& block, std::int64_t offset, std::int64_t size) override;
  void OnDescribed(const Block& block, std::int64_t offset, const format::Description& description) override;

  [[nodiscard]] std::vector<Part> At(int device, Instant at) const;
  // `gauge` is one of the two that count tensors. Its tick is 0 if there never were mapped weights.
  [[nodiscard]] Peak PeakWith(int device, format::Gauge gauge) const {
    return devices_.Get(device + 1).peaks[static_cast<std::size_t>(gauge)];
  }
  [[nodiscard]] std::int64_t most(int device) const { return devices_.size() == 0 ? 0 : devices_.Get(device + 1).most; }

 private:
  struct Mapping {
    ContextId context = 0;
    std::int64_t since_tick = 0;
    std::int64_t freed_tick = INT64_MAX;
    std::int64_t bytes = 0;
    std::map<std::int64_t, std::int64_t> ranges;  // end by offset; they do not touch
    std::map<std::int64_t, Part> parameters;      // by offset; their bytes add up to the mapping's
  };
  struct Device {
    std::int64_t live = 0;
    std::int64_t most = 0;
    std::array<Peak, 2> peaks;
  };

  void Allocated(const Block& block);
  void OfferPeak(int device);
  void Retire(std::uint32_t index, std::int64_t tick);

  const ProcessState& state_;
  CodeRoles& roles_;
  SideTable<Device> devices_;
  std::map<std::uint32_t, Mapping> live_;  // by Block::index
  std::vector<Mapping> freed_;
};

}  // namespace memtrace
