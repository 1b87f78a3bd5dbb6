#ifndef SHARDOPT_CHECKPOINT_TENSORFILE_H
#define SHARDOPT_CHECKPOINT_TENSORFILE_H

// Where each tensor lies in a file of weights.
//
// Reading a file gives an index and touches no tensor data. Writing is the
// mirror image: a format lays the file out first, and the data is then written
// into its extents in any order.

#include "Checkpoint/File.h"
#include "Checkpoint/Json.h"
#include "Support/Wording.h"

#include "llvm/ADT/SmallVector.h"

#include <map>
#include <optional>
#include <vector>

namespace shardopt::checkpoint {

enum class FileFormat : uint8_t { Safetensors, MindSpore };

using TensorShape = llvm::SmallVector<int64_t, 4>;

constexpr size_t kMaxTensorRank = 32;
/// Leaves room to count bits and add padding without overflow.
constexpr int64_t kMaxTensorElements = int64_t(1) << 50;

/// Nothing if a size is negative, or the shape is past the limits.
std::optional<int64_t> countElements(llvm::ArrayRef<int64_t> shape);

/// Data passes through bit for bit, so all that matters of a type is its width
/// and its name in each format. A name is empty where a format has none.
struct ElementType {
  /// A type that is new to us takes its width from `bytes` over `elements`.
  static llvm::Expected<ElementType> get(FileFormat format, llvm::StringRef name, int64_t elements,
                                         uint64_t bytes);
  llvm::StringRef getName(FileFormat format) const {
    return format == FileFormat::MindSpore ? mindSporeName : safetensorsName;
  }
  llvm::StringRef getName() const {
    return safetensorsName.empty() ? mindSporeName : safetensorsName;
  }
  bool isKnown() const;
  bool isFloat() const;
  /// Nothing unless this is a type of real numbers in whole bytes. A NaN is
  /// infinitely far from everything else.
  std::optional<double> findLargestDifference(const char *a, const char *b, size_t bytes) const;
  bool operator==(const ElementType &other) const {
    return getName() == other.getName() && bits == other.bits;
  }

  std::string safetensorsName, mindSporeName;
  int64_t bits = 8;
};

struct Extent {
  uint64_t offset = 0, size = 0;
};

struct StoredTensor {
  uint64_t getByteSize() const;
  /// `offset` counts from the start of the tensor's data.
  llvm::Error read(const ByteSource &file, uint64_t offset,
                   llvm::MutableArrayRef<char> buffer) const;
  llvm::Error write(const File &file, uint64_t offset, llvm::ArrayRef<char> data) const;

  std::string name;
  ElementType type;
  TensorShape shape;
  /// The row-major data is these extents, joined.
  llvm::SmallVector<Extent, 1> extents;
};

struct TensorIndex {
  FileFormat format = FileFormat::Safetensors;
  std::vector<StoredTensor> tensors;
  /// Safetensors' metadata, or the strings of a .ckpt.
  std::map<std::string, std::string> strings;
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

llvm::Expected<TensorIndex> readSafetensors(const ByteSource &file);
llvm::Expected<TensorIndex> readMindSporeCheckpoint(const ByteSource &file);

/// These two fill in the extents of `index`.
FileSkeleton layOutSafetensors(TensorIndex &index);
FileSkeleton layOutMindSporeCheckpoint(TensorIndex &index);

/// The CRC-32 that MindSpore stores as `index.checksum`.
llvm::Expected<uint32_t> computeChecksum(const ByteSource &file, const TensorIndex &index);
/// "crc_num" and a ten-byte number end a .ckpt that has a checksum.
constexpr uint64_t kChecksumTrailerSize = 17;

} // namespace shardopt::checkpoint

#endif // SHARDOPT_CHECKPOINT_TENSORFILE_H
