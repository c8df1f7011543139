// The process's one tracer, and the lock that guards it. Only core/ includes this: hooks go through record.h.
#pragma once

#include <atomic>
#include <cstdint>

#include "shim/base/lock.h"
#include "shim/base/pages.h"
#include "shim/core/record.h"
#include "shim/core/record_graph.h"
#include "shim/core/turns.h"
#include "shim/process/heap_watch.h"
#include "shim/process/identity.h"
#include "shim/process/libraries.h"
#include "shim/process/memory_sampler.h"
#include "shim/process/requests.h"
#include "shim/stacks/known_walks.h"
#include "shim/stacks/operators.h"
#include "shim/stacks/python.h"
#include "shim/stacks/stack_builder.h"
#include "shim/stacks/unwinder.h"
#include "shim/trace/recorder.h"

namespace memtrace::shim {

// Trivial, so that it needs no constructor or destructor and works at any point of a thread's life.
struct ThreadState {
  bool busy = false;        // inside memtrace
  bool unrecorded = false;  // see SetUnrecorded
  std::uint32_t id = 0;
  int* errno_address = nullptr;
  RunningNode node;
  PythonFrame gradient_read{};  // where it last read a tensor's `grad`
  std::uintptr_t stack_top = 0;
  std::uint64_t instructions = 0;     // a hash of where each of its Python frames was, at the latest CurrentContext
  LineTurn calls;                     // follows its calls of outermost modules
  LineTurn blocks;                    // follows its blocks
  std::uint64_t before_operator = 0;  // the blocks of its latest operator were born after this time
  std::uint64_t updated_in = 0;       // one more than the process's backward calls at its latest optimizer update
};
extern constinit thread_local ThreadState this_thread;

// What this process has found out and done so far. Fork starts it afresh.
struct Progress {
  std::uint64_t next_sample = 0;
  bool sampling = false;
  bool role_is_settled = false;
  bool shutdown_is_recorded = false;
  bool backward_has_run = false;
  Id newest_context = 0;  // the newest whose stack was searched for a clue to the role
  int ooms_shown = 0;
  std::uint64_t last_oom_shown = 0;
  bool oom_message_is_begun = false;
  bool latest_oom_is_unshown = false;
  int threads = 0;
  Id files_with_library = 0;  // the catalog's files up to this one have had their library looked up
  int libraries = 0;
};

struct OpenMapping {
  const void* address;
  Gauge gauge;
};

// `identity`, `python` and the flags are written before the program's first tensor, and then read without the lock.
// `sampler` and `requests` belong to the thread that set `progress.sampling`. The rest belongs to `lock`.
struct Tracer {
  SpinLock lock;
  bool initialized = false;
  bool stands_aside = false;  // another copy of the library traces this process
  bool can_unwind = false;
  int unwinding = 0;  // how many threads are inside libunwind, which has locks of its own
  Progress progress;
  Python python;
  StackBuilder stacks;
  Recorder recorder;
  UnwindCache unwind_cache;
  KnownWalks known_walks;
  Operators operators;
  NativeStack walked{};  // the cache's latest result, which is too large for the program's stack
  FlatMap<std::uint64_t, std::uint64_t> borrowers;  // how many storages wrap each address
  FlatMap<std::uint64_t, OpenMapping> mappings;     // by owner
  MemorySampler sampler;
  HeapWatch heap_watch;
  Requests requests;
  Identity identity;
  Libraries libraries;
  PageVector<char> oom_evidence;  // the rest of a message that has been begun
};
MEMTRACE_SHARED Immortal<Tracer> tracer;

// Holds the lock and keeps errno. It is false, and holds nothing, if the thread is already inside memtrace: in a signal
// handler, say, or in a malloc that libunwind made. Functions that need the lock take one as proof.
class Section {
 public:
  Section() : entered_(!this_thread.busy) {
    if (!entered_) [[unlikely]] {
      return;
    }
    this_thread.busy = true;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (this_thread.id == 0 && !IntroduceThread()) [[unlikely]] {
      entered_ = false;
      return;
    }
    errno_ = *this_thread.errno_address;
    tracer->lock.lock();
  }

  ~Section() {
    if (!entered_) [[unlikely]] {
      return;
    }
    tracer->lock.unlock();
    *this_thread.errno_address = errno_;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    this_thread.busy = false;
  }

  Section(const Section&) = delete;
  Section& operator=(const Section&) = delete;

  explicit operator bool() const { return entered_; }
  // NOLINTBEGIN(readability-convert-member-functions-to-static): having a section is the point
  Recorder& recorder() const { return tracer->recorder; }
  std::uint32_t thread() const { return this_thread.id; }

  // Runs `work` without the lock. Pointers into the tables do not outlive this.
  template <typename Work>
  void Unlocked(Work work) const {
    tracer->lock.unlock();
    work();
    tracer->lock.lock();
  }
  // NOLINTEND(readability-convert-member-functions-to-static)

 private:
  // False in a copy of the library that stands aside. The thread then stays busy for good, and records nothing.
  static bool IntroduceThread();

  bool entered_;
  int errno_ = 0;
};

}  // namespace memtrace::shim
