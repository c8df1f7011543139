// The library's hash table. The standard one would call malloc.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "shim/base/digest.h"
#include "shim/base/pages.h"

namespace memtrace::shim {

// A hash table with linear probing, in pages. A key is an integer or a Digest; a key of all zero bits cannot be stored.
// Inserting or erasing moves other values.
template <typename Key, typename Value>
class FlatMap {
 public:
  Value* Find(const Key& key) {
    if (size_ == 0) return nullptr;
    Entry& entry = entries_[Probe(key)];
    return IsEmpty(entry.key) ? nullptr : &entry.value;
  }

  // Starts loading what a Find of this key will need.
  void Prefetch(const Key& key) const {
    if (size_ != 0) __builtin_prefetch(&entries_[Hash(key) & (entries_.size() - 1)]);
  }

  // Replaces an older value. Returns null when there is no memory.
  Value* Insert(const Key& key, const Value& value) {
    if (size_ * 3 >= entries_.size() * 2 && !Grow()) return nullptr;
    Entry& entry = entries_[Probe(key)];
    size_ += IsEmpty(entry.key) ? 1 : 0;
    entry = {key, value};
    return &entry.value;
  }

  void Erase(const Key& key) {
    if (size_ == 0) return;
    std::size_t hole = Probe(key);
    if (IsEmpty(entries_[hole].key)) return;
    const std::size_t mask = entries_.size() - 1;
    for (std::size_t next = (hole + 1) & mask; !IsEmpty(entries_[next].key); next = (next + 1) & mask) {
      if (((next - Hash(entries_[next].key)) & mask) < ((next - hole) & mask)) continue;
      entries_[hole] = entries_[next];
      hole = next;
    }
    SetEmpty(entries_[hole].key);
    --size_;
  }

  // Calls `visit(key, value)` for each entry, in no order.
  template <typename Visit>
  void ForEach(Visit visit) const {
    for (const Entry& entry : entries_) {
      if (!IsEmpty(entry.key)) visit(entry.key, entry.value);
    }
  }

  std::size_t size() const { return size_; }

 private:
  struct Entry {
    Key key;
    Value value;
  };

  static std::uint64_t Hash(std::uint64_t key) { return Mix(key); }
  static std::uint64_t Hash(const Digest& key) { return key.low; }
  static bool IsEmpty(std::uint64_t key) { return key == 0; }
  static bool IsEmpty(const Digest& key) { return (key.low | key.high) == 0; }
  static void SetEmpty(std::uint64_t& key) { key = 0; }
  static void SetEmpty(Digest& key) { key = {0, 0}; }

  std::size_t Probe(const Key& key) const {
    const std::size_t mask = entries_.size() - 1;
    std::size_t index = Hash(key) & mask;
    while (entries_[index].key != key && !IsEmpty(entries_[index].key)) index = (index + 1) & mask;
    return index;
  }

  [[gnu::noinline]] bool Grow() {
    PageVector<Entry> other;
    if (!other.Resize(std::max<std::size_t>(entries_.size() * 2, 128))) return false;
    std::swap(other, entries_);
    for (const Entry& entry : other) {
      if (!IsEmpty(entry.key)) entries_[Probe(entry.key)] = entry;
    }
    return true;
  }

  PageVector<Entry> entries_;
  std::size_t size_ = 0;
};

}  // namespace memtrace::shim
