#ifndef SHARDOPT_CHECKPOINT_FORMATS_STRATEGYFILE_H
#define SHARDOPT_CHECKPOINT_FORMATS_STRATEGYFILE_H

// MindSpore's strategy files.

#include "Checkpoint/TensorFile.h"

namespace shardopt::checkpoint {

/// How one stage splits one parameter.
struct StrategyEntry {
  bool hasSameSplit(const StrategyEntry &other) const {
    return deviceMatrix == other.deviceMatrix && tensorMap == other.tensorMap &&
           optimizerShards == other.optimizerShards;
  }

  std::string name;
  int64_t stage = 0;
  /// The ranks of one stage fill this matrix in row-major order.
  TensorShape deviceMatrix;
  /// For each dimension, the matrix axes that cut it, major first. Axes count
  /// from the right, and -1 is none.
  llvm::SmallVector<TensorShape, 2> tensorMap;
  /// Among how many replicas dimension 0 is cut again: 0 none, -1 all.
  int64_t optimizerShards = 0;
  /// Split by hand into unequal pieces, or by field.
  bool irregular = false;
  /// Only the JSON form has it.
  std::optional<TensorShape> shape;
};

/// Tells a strategy from weights and from a plan, by how the file starts.
bool isStrategyFile(llvm::StringRef path);

/// Reads protobuf or JSON, merged or of one stage. Entries are in range.
llvm::Expected<std::vector<StrategyEntry>> parseStrategy(llvm::StringRef bytes);

} // namespace shardopt::checkpoint

#endif // SHARDOPT_CHECKPOINT_FORMATS_STRATEGYFILE_H
