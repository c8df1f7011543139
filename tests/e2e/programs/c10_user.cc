// Uses c10's allocators with no Python. Each block has a size of its own, by which the tests find it in the trace.
#include <c10/core/CPUAllocator.h>
#include <c10/core/Storage.h>
#include <c10/core/impl/alloc_cpu.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <latch>
#include <source_location>
#include <stdexcept>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#if __has_include(<c10/core/RefcountedDeleter.h>)
#include <c10/core/RefcountedDeleter.h>
#define HAS_REFCOUNTED_DELETER
#endif

// Before torch 2.3, `allocate` is const and there is no `copy_data`.
#ifndef HAS_COPY_DATA
#define HAS_COPY_DATA 1
#endif
#if HAS_COPY_DATA
#define ALLOCATE_CONST
#else
#define ALLOCATE_CONST const
#endif

namespace {

void Require(bool holds, std::source_location where = std::source_location::current()) {
  if (holds) return;
  std::fprintf(stderr, "%s:%u: does not hold\n", where.file_name(), where.line());
  std::_Exit(1);
}

c10::DataPtr Allocate(std::size_t size) { return c10::GetCPUAllocator()->allocate(size); }

bool Aligned(const void* data) { return reinterpret_cast<std::uintptr_t>(data) % 64 == 0; }

void Contract() {
  c10::Allocator* allocator = c10::GetCPUAllocator();
  Require(allocator == c10::GetAllocator(c10::DeviceType::CPU));
  Require(Allocate(0).get() == nullptr);

  c10::DataPtr block = Allocate(1001);
  Require(Aligned(block.get()) && block.get() == block.get_context() && block.device().is_cpu());
  Require(block.get_deleter() == allocator->raw_deleter());

  void* raw = allocator->raw_allocate(1002);
  Require(Aligned(raw));
  allocator->raw_deallocate(raw);
  allocator->raw_deleter()(Allocate(1003).release_context());
  allocator->raw_deallocate(nullptr);

  void* bypass = c10::alloc_cpu(1004);
  Require(Aligned(bypass));
  c10::free_cpu(bypass);
  Require(c10::alloc_cpu(0) == nullptr);
  c10::free_cpu(nullptr);

  errno = EDOM;
  Allocate(1005);
  Require(errno == EDOM);

#if HAS_COPY_DATA
  std::memset(block.get(), 7, 1001);
  Require(allocator->is_simple_data_ptr(block));
  const c10::DataPtr copy = allocator->clone(block.get(), 1000);
  Require(copy.get() != block.get() && std::memcmp(copy.get(), block.get(), 1000) == 0);
  char target[8] = {};
  allocator->copy_data(target, block.get(), 7);
  Require(target[6] == 7 && target[7] == 0);
#endif
}

void Refcounted() {
#ifdef HAS_REFCOUNTED_DELETER
  c10::Storage first(c10::Storage::use_byte_size_t(), 2001, c10::GetCPUAllocator());
  c10::Storage second = c10::newStorageImplFromRefcountedDataPtr(first);
  Require(first.data() == second.data());
  first = c10::Storage();
  Allocate(2002);
  second = c10::Storage();
  Allocate(2003);
#endif
}

class ProgramAllocator : public c10::Allocator {
 public:
  ProgramAllocator(std::function<c10::DataPtr(std::size_t)> allocate, c10::DeleterFnPtr raw_deleter)
      : allocate_(std::move(allocate)), raw_deleter_(raw_deleter) {}
  c10::DataPtr allocate(std::size_t size) ALLOCATE_CONST override {
    ++calls_;
    return allocate_(size);
  }
  c10::DeleterFnPtr raw_deleter() const override { return raw_deleter_; }
#if HAS_COPY_DATA
  void copy_data(void* to, const void* from, std::size_t size) const override { std::memcpy(to, from, size); }
#endif
  int calls() const { return calls_; }

 private:
  std::function<c10::DataPtr(std::size_t)> allocate_;
  c10::DeleterFnPtr raw_deleter_;
  mutable int calls_ = 0;
};

int counted_frees = 0;
void CountedFree(void* data) {
  ++counted_frees;
  std::free(data);
}

// The allocators are never destroyed, as c10 requires.
void LaterAllocators() {
  const c10::Device cpu(c10::DeviceType::CPU);
  const c10::DataPtr from_before = Allocate(3000);

  c10::Allocator* previous = c10::GetCPUAllocator();
  static auto* delegating =
      new ProgramAllocator([=](std::size_t size) { return previous->allocate(size); }, previous->raw_deleter());
  c10::SetCPUAllocator(delegating, 0);
  Allocate(3001);
  Require(delegating->calls() == 1);

  static auto* plain = new ProgramAllocator(
      [=](std::size_t size) -> c10::DataPtr {
        void* data = std::malloc(size);
        return {data, data, CountedFree, cpu};
      },
      CountedFree);
  c10::SetCPUAllocator(plain, 0);
  Allocate(3002);
  c10::GetCPUAllocator()->raw_deallocate(c10::GetCPUAllocator()->raw_allocate(3003));
  Require(plain->calls() == 2 && counted_frees == 2);

  static auto* with_header = new ProgramAllocator(
      [=](std::size_t size) -> c10::DataPtr {
        if (size == 3999) throw std::length_error("refused");
        auto* header = static_cast<char*>(std::malloc(size + 64));
        return {header + 64, header, CountedFree, cpu};
      },
      nullptr);
  c10::SetCPUAllocator(with_header, 255);
  c10::SetCPUAllocator(plain, 254);
  bool thrown = false;
  try {
    Allocate(3999);
  } catch (const std::length_error&) {
    thrown = true;
  }
  std::memset(Allocate(3004).get(), 1, 3004);
  Require(thrown && with_header->calls() == 2 && plain->calls() == 2 && counted_frees == 3);
}

// Hands its last block to the main thread to free.
template <int kIndex>
[[gnu::noinline]] void ThreadBody(std::latch& start, c10::DataPtr& last) {
  start.arrive_and_wait();
  for (int i = 0; i < 500; ++i) last = Allocate(4000 + kIndex);
}

template <int... kIndices>
void Threads(std::integer_sequence<int, kIndices...> /*indices*/) {
  std::latch start(sizeof...(kIndices));
  std::vector<c10::DataPtr> last(sizeof...(kIndices));
  const std::jthread threads[] = {std::jthread([&] { ThreadBody<kIndices>(start, last[kIndices]); })...};
}

void Churn(std::int64_t count) {
  const c10::DataPtr kept = Allocate(4096);
  for (std::int64_t i = 0; i < count; ++i) Allocate(64);
}

void Forks(std::int64_t count) {
  const auto allocate_on = [](const std::stop_token& stop) {
    while (!stop.stop_requested()) Allocate(64);
  };
  const std::jthread threads[] = {std::jthread(allocate_on), std::jthread(allocate_on)};
  for (std::int64_t i = 0; i < count; ++i) {
    const pid_t child = fork();
    if (child == 0) {
      Allocate(5000 + i);
      _exit(0);
    }
    int status = -1;
    Require(waitpid(child, &status, 0) == child && status == 0);
  }
}

}  // namespace

int main(int argc, char** argv) {
  Require(argc > 1);
  const std::string_view job = argv[1];
  const std::int64_t count = argc > 2 ? std::strtoll(argv[2], nullptr, 10) : 0;
  if (job == "contract") Contract();
  if (job == "refcounted") Refcounted();
  if (job == "later") LaterAllocators();
  if (job == "threads") Threads(std::make_integer_sequence<int, 8>());
  if (job == "churn" || job == "killed") Churn(count);
  if (job == "killed") std::raise(SIGKILL);
  if (job == "forks") Forks(count);
  std::puts("done");
  return 0;
}
