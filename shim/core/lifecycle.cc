#include "shim/core/lifecycle.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <limits>

#include "shim/abi/torch.h"
#include "shim/base/modules.h"
#include "shim/base/notice.h"
#include "shim/base/own_stack.h"
#include "shim/base/redaction.h"
#include "shim/core/growth.h"
#include "shim/core/layers.h"
#include "shim/core/oom_messages.h"
#include "shim/core/record_looks.h"
#include "shim/process/messages.h"
#include "shim/process/retire.h"
#include "shim/process/role.h"

namespace memtrace::shim {

constinit thread_local ThreadState this_thread;
constinit Immortal<Tracer> tracer;
constinit Settings current_settings;
constinit HeapSampling heap_sampling;
constinit SpareBlocks spare_blocks;
constinit std::atomic<bool> spare_blocks_are_offered = false;
constinit std::atomic<std::uint32_t> wanted_looks{static_cast<std::uint32_t>(Look::kSetUp)};

bool Section::IntroduceThread() {
  this_thread.id = static_cast<std::uint32_t>(syscall(SYS_gettid));
  this_thread.errno_address = &errno;
  return !tracer->stands_aside;
}

namespace {

using format::Severity;

MEMTRACE_SYMBOL Symbol<int()> get_num_threads("_ZN2at15get_num_threadsEv");

constinit const char* is_single_threaded = nullptr;  // glibc's flag, from 2.32 on
constinit const int* loader_lock = nullptr;
constinit bool unwinder_is_missing = false;
constinit bool unwinder_lost_in_fork = false;
constinit thread_local bool locked_for_fork = false;
constinit bool alone_at_fork = false;

void OnCodeDeath(const void* code) {
  if (const Section section; section) tracer->stacks.ForgetCode(tracer->python, section.recorder().catalog(), code);
}

// The thread counts as busy from here to after the fork, so that other libraries' fork handlers can allocate.
void BeforeFork() {
  locked_for_fork = !std::exchange(this_thread.busy, true);
  if (locked_for_fork) tracer->lock.lock();
  alone_at_fork = is_single_threaded != nullptr && *is_single_threaded != 0;
}

void AfterFork() {
  if (!locked_for_fork) return;
  tracer->lock.unlock();
  this_thread.busy = false;
}

void AfterForkInChild() {
  const KeepErrno keep;
  this_thread.id = 0;
  OnOwnStack([] { tracer->recorder.ForgetParent(); });
  tracer->identity.AfterFork();
  tracer->sampler.AfterFork(/*is_worker=*/!this_thread.unrecorded);
  tracer->progress = {};
  tracer->libraries = {};
  *growth = {};
  ForgetWhatIsUnnamed();
  wanted_looks &= static_cast<std::uint32_t>(Look::kSetUp);
  // Another thread may have held the loader's lock or libunwind's, and nobody will release them now.
  const bool locks_are_free =
      alone_at_fork || (locked_for_fork && loader_lock != nullptr && *loader_lock == 0 && tracer->unwinding == 0);
  if (!locks_are_free && std::exchange(tracer->can_unwind, false)) unwinder_lost_in_fork = true;
  AfterFork();
}

void Initialize(bool before_threads) {
  if (std::exchange(tracer->initialized, true)) return;
  // The first copy passes its calls round this one, unless it is of a release that did not yet know to.
  if (IsSecondCopy()) {
    tracer->stands_aside = true;
    current_settings.cupti = false;
    return;
  }
  secret_values.AddEnvironment(environ);
  current_settings = ReadSettings(before_threads);
  tracer->identity.Capture(CurrentSettings(), before_threads);
  tracer->stacks.SetStart(tracer->identity.folder(), ReadClock(CLOCK_REALTIME));
  is_single_threaded = static_cast<const char*>(FindSymbol("__libc_single_threaded").address);
  pthread_atfork(BeforeFork, AfterFork, AfterForkInChild);
  // Registered before the program's own handlers, so it runs after them.
  on_exit([](int status, void*) { FinishTrace(status, format::ExitWay::kExit); }, nullptr);
  const bool sees_malloc = ModuleOf(FindSymbol("malloc").address).Holds(&heap_sampling);
  // A dry run's heap holds the stand-in's data, and says nothing of the job.
  heap_sampling.on_growth =
      sees_malloc && CurrentSettings().heap_on_growth && getenv("MEMTRACE_DRY_RUN_CARD") == nullptr;
  // MALLOC_PERTURB_ asks glibc to fill each block as it is freed and given out.
  spare_blocks_are_offered =
      CurrentSettings().reuse && sees_malloc && UsesGlibcMalloc() && getenv("MALLOC_PERTURB_") == nullptr;
  if (CurrentSettings().heap) {
    tracer->python.Attach(OnCodeDeath);
    heap_sampling.malloc = sees_malloc;
    heap_sampling.mmap = heap_sampling.malloc && UsesGlibcMalloc();
  }
}

constinit bool library_is_loaded = false;

// A process that has neither Python nor PyTorch pays for these lookups and nothing else.
[[gnu::constructor]] void OnLoad() {
  const KeepErrno keep;
  ResolveSymbols();
  if (FindSymbol("Py_GetVersion").address != nullptr) Initialize(true);
  library_is_loaded = true;
}

void WatchHeap(const Section& section, const MemorySample& sample) {
  // Without Python's stacks, a sample would need the loader's lock inside malloc.
  if (!heap_sampling.on_growth || sample.malloc_used < 0 || !tracer->python.readable()) return;
  Recorder& recorder = section.recorder();
  const auto tensors =
      static_cast<std::int64_t>(recorder.ledger().TotalsOf(format::kCpuDevice, Gauge::kOwnTensors).live);
  const bool wanted = tracer->heap_watch.Note(sample.malloc_used - tensors,
                                              growth->module_calls + growth->backward_calls, recorder.last_time());
  heap_sampling.paused = !wanted;
  if (wanted) heap_sampling.malloc = true;
}

void NoteWhatCannotBeSeen(Recorder& recorder) {
  const auto tell = [&recorder](const auto&... parts) {
    const auto sentence = Text<512>::Of(parts...);
    recorder.AddProblem(Severity::kUnseen, sentence.view());
    if (!tracer->identity.forked() && !recorder.series().worker()) Notice(sentence);
  };
  const Python& python = tracer->python;
  if (python.present() && !python.readable()) {
    tell("Python stacks are missing: this build of Python (", python.version(),
         ") is not one that memtrace can read. Bytes are still exact.");
  }
  if (unwinder_is_missing) {
    tell(
        "C++ stacks are missing: libunwind.so.8 could not be loaded. Install libunwind, or set MEMTRACE_NATIVE=never.");
  } else if (unwinder_lost_in_fork &&
             (CurrentSettings().native == format::NativeStacks::kAlways || !python.readable())) {
    tell(
        "C++ stacks are missing in a process that was forked while another thread may have held the loader's lock, "
        "where taking them can hang.");
  }
  if (CurrentSettings().heap && !heap_sampling.malloc) {
    tell("The heap is not sampled: another malloc comes before memtrace. Put libmemtrace.so first in LD_PRELOAD.");
  }
}

WriteMode PrepareTrace(PageVector<char>& process) {
  const WriteMode mode = SafeWriteMode(tracer->identity.run_folder().c_str());
  tracer->identity.Describe(CurrentSettings(), tracer->python.version(),
                            mode == WriteMode::kMapped ? "mapped" : "buffered", process);
  return mode;
}

void OpenTrace(Recorder& recorder, bool worker) {
  const Identity& identity = tracer->identity;
  if (worker) RetireWorkers(identity.run_folder(), identity.host(), CurrentSettings().max_size);
  recorder.Start({.stem = Path::Of(identity.run_folder(), '/', identity.Id()).view(),
                  .prepare = PrepareTrace,
                  .worker = worker,
                  .max_size = CurrentSettings().max_size,
                  .pack = CurrentSettings().pack});
  NoteWhatCannotBeSeen(recorder);
}

// On a thread that has not used it yet, at::get_num_threads sets up the thread pool, which could change the program.
// `import torch` or a backward call has done that on the main thread, so there the call only reads the count.
void NoteThreadCount(const Section& section) {
  const auto read = get_num_threads.IfResolved();
  const bool set_up = tracer->python.present() || tracer->progress.backward_has_run;
  if (read == nullptr || !set_up || section.thread() != static_cast<std::uint32_t>(tracer->identity.pid())) return;
  int threads = 0;
  section.Unlocked([&] { threads = read(); });
  if (std::exchange(tracer->progress.threads, threads) == threads) return;
  OnOwnStack([&] {
    section.recorder().AddNote({.type = format::Row::kFact, .number = threads, .name = Text<128>::Of("threads")});
  });
}

void Attach(const void* in_library) {
  // In a program that links libtorch, this comes before the library's own constructor.
  Initialize(!library_is_loaded);
  ResolveSymbols();
  if (tracer->stands_aside) return;
  tracer->python.Attach(OnCodeDeath);
  tracer->identity.FindTorch(ModuleOf(in_library).path, tracer->python.version());
  tracer->sampler.FindMalloc();
  torch::OnUnknownLayout([] {
    RecordProblem(Severity::kUnseen,
                  "This PyTorch's tensors have an unknown layout, so borrowed storage is missing, and parameters and "
                  "saved activations are not marked.");
  });
  if (CurrentSettings().native != format::NativeStacks::kNever) {
    tracer->can_unwind = LoadUnwinder();
    unwinder_is_missing = !tracer->can_unwind;
    loader_lock = FindLoaderLock();
  }
  // The script is at its `import torch`. Reading it here keeps its text, even if it is edited before the first tensor.
  if (const Section section; section) tracer->stacks.BuildPython(tracer->python, section.recorder().catalog(), 0);
}

}  // namespace

void AttachTorch(const void* in_library) {
  static constinit bool attached = false;
  const KeepErrno keep;
  if (!std::exchange(attached, true)) OnOwnStack([in_library] { Attach(in_library); });
}

void StartTraceSlow(const Section& section, Id context) {
  Recorder& recorder = section.recorder();
  Progress& progress = tracer->progress;
  if (!tracer->initialized || (recorder.started() && context <= progress.newest_context)) return;
  progress.newest_context = context;
  const Catalog& catalog = recorder.catalog();
  const RoleClue clue = RoleClueIn(catalog, context != 0 ? catalog.ContextOf(context).stack : 0);
  const bool worker = clue == RoleClue::kWorker || clue == RoleClue::kHelper;
  // Without a clue, a child of multiprocessing may yet turn out to be either.
  progress.role_is_settled = clue == RoleClue::kWorker || clue == RoleClue::kMain;
  if (!recorder.started()) {
    OnOwnStack([&] { OpenTrace(recorder, worker); });
    if (clue == RoleClue::kNone && context != 0 && !tracer->identity.forked()) progress.role_is_settled = true;
  } else if (clue != RoleClue::kNone) {
    recorder.SetWorker(worker);
  }
}

void SampleMemory(const Section& section, Sampling sampling) {
  Progress& progress = tracer->progress;
  Recorder& recorder = section.recorder();
  if (progress.sampling || !recorder.output().is_open()) return;
  if (sampling != Sampling::kWhatIsDue) recorder.StopPacking();
  progress.sampling = true;
  progress.next_sample = std::numeric_limits<std::uint64_t>::max();
  MemorySample sample;
  bool asked = false;
  section.Unlocked([&] {
    OnOwnStack([&] {
      sample = tracer->sampler.Measure(sampling);
      asked = sampling == Sampling::kWhatIsDue && tracer->requests.Take(tracer->identity);
    });
  });
  if (asked) AskForHolders(section);
  // malloc takes the spare blocks for the program's.
  const std::size_t spare = spare_blocks.bytes();
  if (std::cmp_greater(sample.malloc_used, spare)) sample.malloc_used -= static_cast<std::int64_t>(spare);
  recorder.Memory(section.thread(), sample, OwnBytes() + spare);
  if (sampling == Sampling::kWhatIsDue) WatchHeap(section, sample);
  if (sampling == Sampling::kWhatIsDue) NoteThreadCount(section);
  recorder.FlushIfStale();
  progress.next_sample = tracer->sampler.due();
  progress.sampling = false;
}

void NoteShutdownSlow(const Section& section) {
  if (!section.recorder().started() || std::exchange(tracer->progress.shutdown_is_recorded, true)) return;
  SampleMemory(section, Sampling::kEverything);
  NoteThreadCount(section);
  section.recorder().Shutdown(section.thread());
}

void FinishTrace(int status, format::ExitWay way) {
  // The child of vfork shares its parent's memory, and must not close its parent's trace.
  if (!tracer->initialized || getpid() != tracer->identity.pid()) return;
  const Section section;
  if (!section || !section.recorder().started()) return;
  Recorder& recorder = section.recorder();
  OnOwnStack([&] {
    // A program that calls _exit wants to be gone at once.
    FinishOomMessage(section, /*with_cause=*/way == format::ExitWay::kExit);
    if (status != 0 && way == format::ExitWay::kExit) ExplainUnshownOom(section);
  });
  // _exit may come from a signal handler that interrupted malloc.
  SampleMemory(section, way == format::ExitWay::kExit ? Sampling::kEverything : Sampling::kWithoutMalloc);
  recorder.Finish(section.thread(), status & 0xff, way);
  if (CurrentSettings().quiet || recorder.series().worker() || tracer->identity.forked()) return;
  OnOwnStack([&] {
    const Message message = DescribeExit(recorder, tracer->identity);
    section.Unlocked([&message] { Print(message.view()); });
  });
}

}  // namespace memtrace::shim
