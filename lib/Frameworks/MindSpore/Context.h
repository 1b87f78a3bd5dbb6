#ifndef SHARDOPT_FRAMEWORKS_MINDSPORE_CONTEXT_H
#define SHARDOPT_FRAMEWORKS_MINDSPORE_CONTEXT_H

// MindSpore's parallel context, as far as it changes what is legal. MindSpore leaves it out of its
// dumps, so it is known only if the Python package, or the user, has appended it.

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Operation.h"

namespace shardopt::ms {

/// On the module: a dictionary with the keys below, which are MindSpore's names.
inline constexpr llvm::StringLiteral kContext = "ms.context";
inline constexpr llvm::StringLiteral kParallelMode = "parallel_mode", kSearchMode = "search_mode";
inline constexpr llvm::StringLiteral kInterleave = "pipeline_interleave";
inline constexpr llvm::StringLiteral kScheduler = "pipeline_scheduler";
inline constexpr llvm::StringLiteral kOptimizerShards = "optimizer_weight_shard_size";
inline constexpr llvm::StringLiteral kStrategyFile = "strategy_ckpt_load_file";
/// A word, or a strategy for each input.
inline constexpr llvm::StringLiteral kDatasetStrategy = "dataset_strategy";
/// A strategy for each parameter that it names.
inline constexpr llvm::StringLiteral kParameterPlan = "parameter_plan";
/// On the module: the types of the inputs that a dataset strategy describes.
inline constexpr llvm::StringLiteral kDatasetTypes = "ms.dataset_types";

class Context {
public:
  explicit Context(mlir::Operation *module)
      : settings(module->getAttrOfType<mlir::DictionaryAttr>(kContext)) {}

  /// Null if it is not known.
  template <typename Kind>
  Kind get(llvm::StringRef key) const {
    return settings ? settings.getAs<Kind>(key) : nullptr;
  }
  llvm::StringRef getWord(llvm::StringRef key) const {
    auto word = get<mlir::StringAttr>(key);
    return word ? word.getValue() : "";
  }
  std::optional<bool> interleaves() const {
    auto flag = get<mlir::BoolAttr>(kInterleave);
    return flag ? std::optional(flag.getValue()) : std::nullopt;
  }

  /// In the other modes each device runs the whole graph, whatever its strategies say.
  bool splitsGraph() const {
    return getWord(kParallelMode).empty() || getWord(kParallelMode).ends_with("auto_parallel");
  }
  /// Whether MindSpore searches for the strategies that are not given, and has no defaults.
  bool searches() const { return getWord(kParallelMode) == "auto_parallel"; }
  /// Whether its search also replaces those that are given.
  bool replacesStrategies() const {
    return searches() && getWord(kSearchMode) == "recursive_programming";
  }

private:
  mlir::DictionaryAttr settings;
};

} // namespace shardopt::ms

#endif // SHARDOPT_FRAMEWORKS_MINDSPORE_CONTEXT_H
