// Marks for C and C++ programs that use libtorch: the same as Python's memtrace.step() and memtrace.region().
//
// There is nothing to link (but -ldl before glibc 2.34). Without libmemtrace.so preloaded every call does nothing,
// so the marks can stay in production code. Any thread may call them. C99 or C++11, with GCC or Clang.
//
//   uint64_t eval = memtrace_region_begin("eval");        // in C++: memtrace::ScopedRegion eval("eval");
//   ...
//   memtrace_region_end(eval, NULL, 0);
//   memtrace_step();
#ifndef MEMTRACE_H_
#define MEMTRACE_H_

// NOLINTBEGIN(modernize-*,google-readability-casting,readability-identifier-naming): this is C as well.
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

// One device's tensor storage during a region, over all threads of the process.
struct memtrace_region_peak {
  int64_t device;           // -1 for the CPU, else the CUDA ordinal
  uint64_t start_bytes;     // alive when the region began
  uint64_t peak_bytes;      // the most alive at once, start_bytes included
  uint64_t own_peak_bytes;  // the most alive at once of what was allocated inside the region
};

// Stores the library's function `name` in *function, or returns 0. The answer is kept in *cache. A weak symbol would
// not do: in a program that is not position-independent the linker fixes it to null.
static inline int memtrace_internal_find(void** cache, const char* name, void* function) {
  void* found = __atomic_load_n(cache, __ATOMIC_RELAXED);
  if (!found) {
    void* program = dlopen(0, RTLD_LAZY);
    found = program ? dlsym(program, name) : 0;
    if (!found) {
      (void)dlerror();
      found = (void*)cache;
    }
    __atomic_store_n(cache, found, __ATOMIC_RELAXED);
  }
  if (found == (void*)cache) return 0;
  memcpy(function, (const void*)&found, sizeof found);
  return 1;
}

// Marks the end of a step. Reports then count these marks and no longer infer steps.
static inline void memtrace_step(void) {
  static void* cache;
  void (*mark)(void) = 0;
  if (memtrace_internal_find(&cache, "memtrace_mark_step", (void*)&mark)) mark();
}

// Begins a labelled span, and returns its number, or 0 if nothing is being recorded. `name` is UTF-8 and is copied.
// Regions may nest, overlap and repeat.
static inline uint64_t memtrace_region_begin(const char* name) {
  static void* cache;
  uint64_t (*begin)(const char*) = 0;
  return memtrace_internal_find(&cache, "memtrace_mark_region_begin", (void*)&begin) ? begin(name) : 0;
}

// Ends a span. Fills in up to `capacity` devices' figures, and returns how many. `peaks` may be NULL.
static inline int memtrace_region_end(uint64_t region, struct memtrace_region_peak* peaks, int capacity) {
  static void* cache;
  int (*end)(uint64_t, struct memtrace_region_peak*, int) = 0;
  return memtrace_internal_find(&cache, "memtrace_mark_region_end", (void*)&end) ? end(region, peaks, capacity) : 0;
}
// NOLINTEND(modernize-*,google-readability-casting,readability-identifier-naming)

#ifdef __cplusplus
namespace memtrace {

// A region that lasts as long as this object.
class ScopedRegion {
 public:
  explicit ScopedRegion(const char* name) : region_(memtrace_region_begin(name)) {}
  ScopedRegion(const ScopedRegion&) = delete;
  ScopedRegion& operator=(const ScopedRegion&) = delete;
  ~ScopedRegion() { memtrace_region_end(region_, nullptr, 0); }

 private:
  uint64_t region_;
};

}  // namespace memtrace
#endif

#endif  // MEMTRACE_H_
