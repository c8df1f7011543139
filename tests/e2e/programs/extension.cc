// A C++ extension, loaded with ctypes, that makes tensors and throws.
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <stdexcept>
#include <vector>

// Returns how many of the three exceptions arrived as what they were thrown as.
extern "C" int ThrowThreeWays() {
  int caught = 0;
  try {
    const at::Tensor held = at::empty({6001}, at::kByte);
    throw std::out_of_range("from the extension");
  } catch (const std::out_of_range&) {
    ++caught;
  }
  try {
    at::empty({6002}, at::kByte).transpose(0, 5);
  } catch (const c10::Error&) {
    ++caught;
  }
  try {
    at::empty({int64_t{1} << 60}, at::kByte);
  } catch (const c10::Error&) {
    ++caught;
  }
  at::empty({6003}, at::kByte);
  return caught;
}

// Returns how often the deleter ran.
extern "C" int WrapBlobs() {
  std::vector<char> memory(8000);
  int deleted = 0;
  at::from_blob(memory.data(), {7001}, at::kByte);
  const auto deleter = [&](void* data) { deleted += data == memory.data(); };
  at::from_blob(memory.data(), {7002}, deleter, at::kByte);
  at::empty({7003}, at::kByte);
  return deleted;
}
