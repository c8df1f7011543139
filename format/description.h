// What a block is: its shape and dtype, the operator that made it, its layer, and what it was seen to be used for.
//
// Shapes vary without limit in a server, so no table holds them. Each block carries its own description, in the
// writer's ledger, in the trace and in the reader, and a description is small and of a fixed size.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace memtrace::format {

struct Dtype {
  std::string_view name;
  std::uint8_t bytes;
};

// A trace gives a dtype as c10::ScalarType's number plus one, and 0 if it is not known. PyTorch only ever appends to
// that list.
inline constexpr auto kDtypes = std::to_array<Dtype>(
    // clang-format off
    {{"", 0}, {"uint8", 1}, {"int8", 1}, {"int16", 2}, {"int32", 4}, {"int64", 8}, {"float16", 2}, {"float32", 4},
     {"float64", 8}, {"complex32", 4}, {"complex64", 8}, {"complex128", 16}, {"bool", 1}, {"qint8", 1}, {"quint8", 1},
     {"qint32", 4}, {"bfloat16", 2}, {"quint4x2", 1}, {"quint2x4", 1}, {"bits1x8", 1}, {"bits2x4", 1}, {"bits4x2", 1},
     {"bits8", 1}, {"bits16", 2}, {"float8_e5m2", 1}, {"float8_e4m3fn", 1}, {"float8_e5m2fnuz", 1},
     {"float8_e4m3fnuz", 1}, {"uint16", 2}, {"uint32", 4}, {"uint64", 8}, {"uint1", 1}, {"uint2", 1}, {"uint3", 1},
     {"uint4", 1}, {"uint5", 1}, {"uint6", 1}, {"uint7", 1}, {"int1", 1}, {"int2", 1}, {"int3", 1}, {"int4", 1},
     {"int5", 1}, {"int6", 1}, {"int7", 1}, {"float8_e8m0fnu", 1}, {"float4_e2m1fn_x2", 1}, {"bcomplex32", 4},
     {"float8_e5m3fnu", 1}});
// clang-format on

constexpr Dtype DtypeOf(std::uint8_t number) { return kDtypes[number < kDtypes.size() ? number : 0]; }

// What the library saw a block being made as, or used as.
enum class Use : std::uint8_t {
  kUnknown = 0,
  kScratch = 1,         // raw memory that a library took inside an operator
  kWeightCast = 2,      // autocast's copy of a parameter
  kData = 3,            // made from Python's data, or copied from the CPU to a card
  kBuffer = 4,          // a module's registered buffer
  kOptimizerState = 5,  // in an optimizer's `state`
  kConstant = 6,        // saved for backward, though it needs no gradient and no module or node made it
  kLeaf = 7,            // requires a gradient, and is neither an nn.Parameter nor updated by the program
};
inline constexpr std::size_t kUseCount = 8;

inline constexpr std::size_t kMostDimensions = 12;

// A tensor's dtype and sizes. The sizes take seven bits to a byte, so any tensor of up to ten dimensions that fits in
// memory fits here.
class Shape {
 public:
  constexpr Shape() = default;

  // Stays unknown if a size is negative, as a symbolic one is, or if the sizes do not fit.
  constexpr Shape(std::uint8_t dtype, std::span<const std::int64_t> sizes) {
    if (dtype == 0 || sizes.size() > kMostDimensions) return;
    std::size_t used = 0;
    for (const std::int64_t size : sizes) {
      for (auto rest = static_cast<std::uint64_t>(size);; rest >>= 7) {
        if (used == packed_.size() || rest >= kTooLarge) {
          packed_ = {};
          return;
        }
        packed_[used++] = static_cast<std::uint8_t>(rest < 0x80 ? rest : rest | 0x80);
        if (rest < 0x80) break;
      }
    }
    dtype_ = dtype;
    rank_ = static_cast<std::uint8_t>(sizes.size());
  }

  [[nodiscard]] constexpr bool known() const { return dtype_ != 0; }
  [[nodiscard]] constexpr std::uint8_t dtype() const { return dtype_; }

  // Calls `visit(size)` for each dimension, the outermost first.
  template <typename Visit>
  constexpr void ForEachSize(Visit visit) const {
    for (std::size_t left = rank_, at = 0; left > 0; --left) {
      std::uint64_t size = 0;
      for (int shift = 0, byte = 0x80; byte >= 0x80; shift += 7) {
        byte = packed_[at++];
        size |= static_cast<std::uint64_t>(byte & 0x7f) << shift;
      }
      visit(size);
    }
  }

  // The bytes of its elements, or 0 if it is not known.
  [[nodiscard]] constexpr std::uint64_t Bytes() const {
    std::uint64_t bytes = DtypeOf(dtype_).bytes;
    ForEachSize([&bytes](std::uint64_t size) { bytes *= size; });
    return bytes;
  }

  constexpr auto operator<=>(const Shape&) const = default;

 private:
  static constexpr std::uint64_t kTooLarge = std::uint64_t{1} << 53;

  std::uint8_t dtype_ = 0;
  std::uint8_t rank_ = 0;
  std::array<std::uint8_t, 15> packed_{};
};

// Layers and operators are ids that the trace defines. 0 means not known.
struct Description {
  std::uint32_t layer = 0;
  std::uint16_t op = 0;
  Use use = Use::kUnknown;
  Shape shape{};

  constexpr auto operator<=>(const Description&) const = default;
};
static_assert(sizeof(Description) == 24, "it has no padding, so its bytes can be hashed");

using Words = std::array<std::uint64_t, 3>;
constexpr Words WordsOf(const Description& description) { return std::bit_cast<Words>(description); }

// In a row, a description is the operator, the layer, the use, the dtype, and then the sizes up to the row's end.
inline constexpr std::size_t kFieldsBeforeSizes = 4;

}  // namespace memtrace::format
