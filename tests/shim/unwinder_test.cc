// The expected stacks are libgcc's, through backtrace().
#include "shim/stacks/unwinder.h"

#include <alloca.h>
#include <execinfo.h>
#include <gtest/gtest.h>

#include <functional>
#include <random>
#include <thread>
#include <vector>

#include "shim/stacks/known_walks.h"

namespace memtrace::shim {
namespace {

using Addresses = std::vector<std::uintptr_t>;

struct Walked {
  Addresses expected;
  Addresses found;
  bool cached = false;
};

class Walker {
 public:
  Walker() { EXPECT_TRUE(LoadUnwinder()); }

  // Both stacks start at the caller.
  [[gnu::noinline]] Walked Walk() {
    Walked walked;
    std::array<void*, NativeStack::kCapacity> frames{};
    const int depth = backtrace(frames.data(), frames.size());
    for (int i = 1; i < depth; ++i) walked.expected.push_back(reinterpret_cast<std::uintptr_t>(frames[i]));
    NativeStack stack;
    walked.cached = cache_.Walk(CallerRegisters(), top_, stack);
    if (!walked.cached) {
      top_ = Unwind(stack);
      cache_.Learn(stack);
    }
    const auto addresses = stack.addresses();
    walked.found.assign(std::ranges::find(addresses, walked.expected.front()), addresses.end());
    return walked;
  }

 private:
  UnwindCache cache_;
  std::uintptr_t top_ = 0;
};

// NOLINTNEXTLINE(misc-no-recursion)
[[gnu::noinline]] void Descend(int depth, std::size_t frame_bytes, const std::function<void()>& at_bottom) {
  auto* room = static_cast<volatile char*>(alloca(frame_bytes));
  room[0] = 1;
  if (depth == 0) {
    at_bottom();
  } else {
    Descend(depth - 1, frame_bytes, at_bottom);
  }
  room[0] = 2;
}

// With both an aligned variable and alloca, GCC finds the caller's frame through a saved register.
// NOLINTNEXTLINE(misc-no-recursion)
[[gnu::noinline]] void DescendRealigned(int depth, std::size_t frame_bytes, const std::function<void()>& at_bottom) {
  alignas(64) volatile char aligned = 1;
  auto* room = static_cast<volatile char*>(alloca(frame_bytes));
  room[0] = aligned;
  if (depth == 0) {
    at_bottom();
  } else {
    DescendRealigned(depth - 1, frame_bytes, at_bottom);
  }
  aligned = room[0];
}

void CheckFramesOfChangingSizeAndNumber(decltype(&Descend) descend) {
  Walker walker;
  int cached = 0;
  for (int round = 1; round <= 20; ++round) {
    Walked walked;
    descend(round * 3, std::size_t{48} * round, [&] { walked = walker.Walk(); });
    EXPECT_EQ(walked.found, walked.expected) << "round " << round;
    cached += walked.cached ? 1 : 0;
  }
  EXPECT_GE(cached, 18);
}

TEST(Unwinder, RememberedStepsFollowFramesOfChangingSizeAndNumber) { CheckFramesOfChangingSizeAndNumber(Descend); }

TEST(Unwinder, RememberedStepsFollowFramesThatRealignTheStack) { CheckFramesOfChangingSizeAndNumber(DescendRealigned); }

TEST(Unwinder, ReachesTheStartOfAThread) { std::thread(CheckFramesOfChangingSizeAndNumber, Descend).join(); }

TEST(Unwinder, KeepsTheInnerPartOfADeepStack) {
  Walker walker;
  for (int round = 0; round < 3; ++round) {
    Walked walked;
    Descend(1000, 16, [&] { walked = walker.Walk(); });
    ASSERT_GT(walked.found.size(), NativeStack::kCapacity - 8);
    walked.found.resize(NativeStack::kCapacity - 8);
    walked.expected.resize(NativeStack::kCapacity - 8);
    EXPECT_EQ(walked.found, walked.expected);
  }
}

// Every stack of this test is offered under one hint, and compared with a walk of it.
class Recogniser {
 public:
  Recogniser() { EXPECT_TRUE(LoadUnwinder()); }

  [[gnu::noinline]] void Check() {
    const Registers from = CallerRegisters();
    NativeStack stack;
    if (!cache_.Walk(from, top_, stack)) {
      top_ = Unwind(stack);
      return cache_.Learn(stack);
    }
    const Digest* known = walks_.Recall({}, from, top_);
    if (known == nullptr) return walks_.Remember({}, from, stack);
    EXPECT_EQ(*known, stack.digest);
    EXPECT_EQ(walks_.Recall({}, from, from.sp + 64), nullptr);
    ++recognised_;
  }

  int recognised() const { return recognised_; }

 private:
  UnwindCache cache_;
  KnownWalks walks_;
  std::uintptr_t top_ = 0;
  int recognised_ = 0;
};

// A large frame leaves the return addresses of an earlier, deeper stack lying where they were.
TEST(KnownWalks, TellsApartStacksThatEndAtTheSamePlace) {
  Recogniser recogniser;
  const std::function<void()> check = [&] { recogniser.Check(); };
  std::mt19937 random(1);
  constexpr int kRounds = 20'000;
  for (int round = 0; round < kRounds; ++round) {
    const auto outer = random() % 2 == 0 ? Descend : DescendRealigned;
    const auto inner = random() % 2 == 0 ? Descend : DescendRealigned;
    const auto depth = static_cast<int>(random() % 3);
    const std::size_t inner_bytes = 16 * (1 + (random() % 4));
    const std::size_t outer_bytes = 16 * (1 + (random() % 12));
    outer(depth, outer_bytes, [&] { inner(1, inner_bytes, check); });
  }
  EXPECT_GT(recogniser.recognised(), kRounds / 2);
}

}  // namespace
}  // namespace memtrace::shim
