// A place in the replay for a tracker that only one command needs.
#pragma once

#include <cstdint>

#include "reporting/replay/observer.h"

namespace memtrace {

// Passes on the events that change a level or mark a moment. Without a guest, each costs one test.
class Guest final : public Observer {
 public:
  // Before the first row is replayed. `guest` must outlive the last.
  void Admit(Observer& guest) { guest_ = &guest; }

#define MEMTRACE_TO_GUEST(call) \
  if (guest_ != nullptr) guest_->call
  void BeforeBlocksReplaced() override { MEMTRACE_TO_GUEST(BeforeBlocksReplaced()); }
  void OnPreamble(const Preamble& preamble) override { MEMTRACE_TO_GUEST(OnPreamble(preamble)); }
  void LimitRepeats(RepeatLimit& limit) override { MEMTRACE_TO_GUEST(LimitRepeats(limit)); }
  void OnAlloc(const Block& block) override { MEMTRACE_TO_GUEST(OnAlloc(block)); }
  void OnFree(const Block& block) override { MEMTRACE_TO_GUEST(OnFree(block)); }
  void OnBackwardBegin(ContextId context) override { MEMTRACE_TO_GUEST(OnBackwardBegin(context)); }
  void OnOom(const OomEvent& oom) override { MEMTRACE_TO_GUEST(OnOom(oom)); }
  void OnMemory(const MemorySample& sample) override { MEMTRACE_TO_GUEST(OnMemory(sample)); }
  void OnDeviceMemory(int device, std::int64_t used, format::Unmapped unmapped) override {
    MEMTRACE_TO_GUEST(OnDeviceMemory(device, used, unmapped));
  }
  void OnStepMark() override { MEMTRACE_TO_GUEST(OnStepMark()); }
  void OnShutdown() override { MEMTRACE_TO_GUEST(OnShutdown()); }
#undef MEMTRACE_TO_GUEST

 private:
  Observer* guest_ = nullptr;
};

}  // namespace memtrace
