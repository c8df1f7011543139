#include "reporting/util/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <new>
#include <system_error>
#include <thread>
#include <vector>

#include "reporting/util/status.h"

namespace memtrace {
namespace {

std::size_t UsableCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0) return kMaxThreads;
  return static_cast<std::size_t>(CPU_COUNT(&cores));
}

}  // namespace

absl::Status ParallelFor(std::size_t count, const std::function<absl::Status(std::size_t)>& task,
                         std::size_t most_threads) {
  std::vector<absl::Status> results(count);
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t index = next++; index < count; index = next++) {
      try {
        results[index] = task(index);
      } catch (const std::bad_alloc&) {
        results[index] = absl::ResourceExhaustedError("there is not enough memory to read this input");
      }
      if (!results[index].ok()) next = count;
    }
  };
  std::vector<std::thread> threads;
  try {
    while (threads.size() + 1 < std::min({count, UsableCores(), most_threads})) threads.emplace_back(work);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): those that started do the work.
  }
  work();
  for (std::thread& thread : threads) thread.join();
  for (const absl::Status& result : results) MEMTRACE_RETURN_IF_ERROR(result);
  return absl::OkStatus();
}

}  // namespace memtrace
