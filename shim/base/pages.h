// Memory straight from the kernel. The shim never calls malloc under its lock: it also runs inside malloc's hooks, and
// fork takes malloc's locks after ours.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>
#include <type_traits>
#include <utility>

namespace memtrace::shim {

inline constexpr std::size_t kPageSize = 4096;

// Resizes a zero-filled region; 0 bytes stands for none. Returns null, and leaves the region as it was, on failure.
void* ResizePages(void* pages, std::size_t old_bytes, std::size_t new_bytes);

// Address space that all regions hold now. An upper bound on their resident size.
std::size_t OwnBytes();

// A vector whose growth can fail without harm. Growing moves the elements.
template <typename T>
class PageVector {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  constexpr PageVector() = default;
  PageVector(const PageVector&) = delete;
  PageVector& operator=(const PageVector&) = delete;
  PageVector(PageVector&& other) noexcept { Swap(other); }
  PageVector& operator=(PageVector&& other) noexcept {
    Swap(other);
    return *this;
  }
  ~PageVector() {
    if (data_ != nullptr) ResizePages(data_, bytes_, 0);
  }

  [[nodiscard]] bool Reserve(std::size_t count) { return count * sizeof(T) <= bytes_ || Grow(count); }

  // New elements are zero bytes, unless Truncate or Clear left older ones there.
  [[nodiscard]] bool Resize(std::size_t count) {
    if (!Reserve(count)) return false;
    size_ = count;
    return true;
  }

  bool Push(const T& value) {
    if (!Reserve(size_ + 1)) return false;
    data_[size_++] = value;
    return true;
  }

  bool Append(std::span<const T> values) {
    if (!Reserve(size_ + values.size())) return false;
    std::copy(values.begin(), values.end(), end());
    size_ += values.size();
    return true;
  }

  void Truncate(std::size_t count) { size_ = count; }
  void Clear() { size_ = 0; }
  void Pop() { --size_; }
  void Erase(T* element) {
    std::copy(element + 1, end(), element);
    --size_;
  }

  T& operator[](std::size_t index) { return data_[index]; }
  const T& operator[](std::size_t index) const { return data_[index]; }
  T& back() { return data_[size_ - 1]; }
  T* begin() { return data_; }
  T* end() { return data_ + size_; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

 private:
  [[gnu::noinline]] bool Grow(std::size_t count) {
    const std::size_t wanted = std::max(count * sizeof(T), bytes_ + (bytes_ / 4));
    const std::size_t bytes = (wanted + kPageSize - 1) / kPageSize * kPageSize;
    void* pages = ResizePages(data_, bytes_, bytes);
    if (pages == nullptr) return false;
    data_ = static_cast<T*>(pages);
    bytes_ = bytes;
    return true;
  }

  void Swap(PageVector& other) {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(bytes_, other.bytes_);
  }

  T* data_ = nullptr;
  std::size_t size_ = 0;
  std::size_t bytes_ = 0;
};

// Holds a global that hooks may still use while the process exits.
template <typename T>
union Immortal {
  constexpr Immortal() : value() {}
  Immortal(const Immortal&) = delete;
  Immortal& operator=(const Immortal&) = delete;
  ~Immortal() {}  // NOLINT(modernize-use-equals-default): a union's default would be deleted
  T* operator->() { return &value; }
  T& operator*() { return value; }

  T value;
};

}  // namespace memtrace::shim
