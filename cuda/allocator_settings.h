// The settings of PyTorch's allocator, so that advice can build on them.
#pragma once

namespace memtrace::cuda {

// The name of the environment variable that PyTorch takes them from, or null if there are none.
const char* SettingsVariable();

void RecordSettings();

}  // namespace memtrace::cuda
