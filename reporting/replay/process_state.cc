#include "reporting/replay/process_state.h"

namespace memtrace {

std::vector<int> ProcessState::Devices() const {
  std::vector<int> named = {format::kCpuDevice};
  for (int device = 0; device < format::kMaxCudaDevices; ++device) {
    if (device_at(device).named) named.push_back(device);
  }
  return named;
}

}  // namespace memtrace
