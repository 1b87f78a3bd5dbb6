#ifndef SHARDOPT_CHECKPOINT_TENSORFILE_H
#define SHARDOPT_CHECKPOINT_TENSORFILE_H

// Where each tensor lies in a file of weights.

#include "Checkpoint/File.h"
#include "Support/Wording.h"

#include "llvm/ADT/SmallVector.h"

#include <map>
#include <optional>
#include <vector>

namespace shardopt::checkpoint {

using TensorShape = llvm::SmallVector<int64_t, 4>;

constexpr size_t kMaxTensorRank = 32;
/// Leaves room to count bits and add padding without overflow.
constexpr int64_t kMaxTensorElements = int64_t(1) << 50;

/// Nothing if a size is negative, or the shape is past the limits.
std::optional<int64_t> countElements(llvm::ArrayRef<int64_t> shape);

/// Data passes through bit for bit, so all that matters of a type is its name and its width.
struct ElementType {
  /// A type that is new to us takes its width from `bytes` over `elements`.
  static llvm::Expected<ElementType> get(llvm::StringRef name, int64_t elements, uint64_t bytes);
  bool isKnown() const;
  bool isFloat() const;
  /// Nothing unless this is a type of real numbers in whole bytes. A NaN is
  /// infinitely far from everything else.
  std::optional<double> findLargestDifference(const char *a, const char *b, size_t bytes) const;
  bool operator==(const ElementType &) const = default;

  /// As in safetensors. One that is new to us keeps the name that its file has for it.
  std::string name;
  int64_t bits = 8;
};

struct Extent {
  uint64_t getEnd() const { return offset + size; }

  uint64_t offset = 0, size = 0;
};

struct StoredTensor {
  uint64_t getByteSize() const;
  /// `offset` counts from the start of the tensor's data.
  llvm::Error read(const ByteSource &file, uint64_t offset,
                   llvm::MutableArrayRef<char> buffer) const;
  llvm::Error write(const File &file, uint64_t offset, llvm::ArrayRef<char> data) const;
  /// Up to `size` bytes. A read that fails here fails again in the transfer, which says so.
  std::string sample(const ByteSource &file, uint64_t offset, uint64_t size) const;

  std::string name;
  ElementType type;
  TensorShape shape;
  /// The row-major data is these extents, joined.
  llvm::SmallVector<Extent, 1> extents;
};

/// Safetensors' metadata, or the strings of a .ckpt.
using Strings = std::map<std::string, std::string>;

struct TensorIndex {
  std::vector<StoredTensor> tensors;
  Strings strings;
  std::optional<uint32_t> checksum;
  /// The file says that each slice was saved by one of its holders only.
  bool deduplicated = false;
  /// Where each tensor starts in its whole, as PyTorch's distributed checkpoints say.
  std::map<std::string, TensorShape> offsets;
};

/// A file to write, without its tensor data.
struct FileSkeleton {
  uint64_t size = 0;
  std::vector<std::pair<uint64_t, std::string>> fragments;
};

/// Continues the CRC-32 `checksum` over a part of a file.
llvm::Expected<uint32_t> addToChecksum(uint32_t checksum, const ByteSource &file, Extent extent);

} // namespace shardopt::checkpoint

#endif // SHARDOPT_CHECKPOINT_TENSORFILE_H
