// From the numbers in a trace to dense ones.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace memtrace {

// Takes memory in proportion to its entries, however large the ids are.
class IdMap {
 public:
  static constexpr std::uint32_t kAbsent = ~std::uint32_t{0};

  [[nodiscard]] std::uint32_t Find(std::int64_t id) const {
    if (const auto at = static_cast<std::uint64_t>(id); at < dense_.size() && dense_[at] != kAbsent) [[likely]] {
      return dense_[at];
    }
    return FindSparse(id);
  }

  // `id` must be absent.
  void Insert(std::int64_t id, std::uint32_t value) {
    const auto at = static_cast<std::uint64_t>(id);
    if (at >= 4096 + 8 * ++size_) {
      sparse_[id] = value;
      return;
    }
    if (at >= dense_.size()) dense_.resize(at + 1, kAbsent);
    dense_[at] = value;
  }

 private:
  [[gnu::noinline]] std::uint32_t FindSparse(std::int64_t id) const {
    const auto found = sparse_.find(id);
    return found == sparse_.end() ? kAbsent : found->second;
  }

  std::vector<std::uint32_t> dense_;
  absl::flat_hash_map<std::int64_t, std::uint32_t> sparse_;
  std::uint64_t size_ = 0;
};

}  // namespace memtrace
