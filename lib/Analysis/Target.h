#ifndef SHARDOPT_ANALYSIS_TARGET_H
#define SHARDOPT_ANALYSIS_TARGET_H

#include "Analysis/Constraint.h"

#include "llvm/Support/VersionTuple.h"

namespace shardopt {

namespace ms {
struct Primitive;
} // namespace ms

/// The limits and defaults of the framework that will run a program. The generic target has none.
class Target {
public:
  virtual ~Target() = default;

  /// Reads a value of `--target` or `shard.target`. `module` tells how the framework is set up.
  static llvm::Expected<std::unique_ptr<Target>> create(llvm::StringRef name,
                                                        mlir::ModuleOp module);

  /// Adds the faults of counts that the generic rules accept.
  virtual void checkCounts(const Node &node, const FactorCounts &counts, const Devices &devices,
                           std::vector<Fault> &faults) const {}

  /// The same for a strategy that names axes.
  virtual void checkLayouts(const Node &node, std::vector<Fault> &faults) const {}

  /// Whether the framework disregards a strategy on this op.
  virtual bool ignoresStrategy(const Node &node) const { return false; }

  /// How the framework splits an op that has no strategy, if it does not propagate one to it.
  virtual std::optional<FactorCounts> getDefaultCounts(const Node &node,
                                                       const Devices &devices) const {
    return std::nullopt;
  }

  /// Corrects the faults that a default has as a strategy, for what the framework does differently.
  virtual void reviewDefault(const Node &node, std::vector<Fault> &faults) const {}

  /// Whether the framework applies an op to each device's slices as they are, as it does an
  /// optimizer's. Such an op has no strategy or stage of its own, and nothing about it is checked.
  virtual bool isOutsideModel(const Node &node) const { return false; }

  /// What is known of a MindSpore primitive beside its rule; null for any other node.
  virtual const ms::Primitive *describe(const Node &node) const { return nullptr; }

  /// Whether the op's body relies on its layouts, so that no repair may change them.
  virtual bool fixesLayouts(const Node &node) const { return false; }

  /// Whether the framework looks through an op, as it does a cast, to the value that it reads.
  bool seesThrough(const Node &node) const {
    return node.kind == NodeKind::Op && !node.rule->isReshape && node.results.size() == 1 &&
           node.operands.size() == 1 && node.rule->operands[0].dims == node.rule->results[0].dims &&
           followsInput(node);
  }
  /// Whether an op keeps the layout of its input, and has neither a strategy nor a default.
  virtual bool followsInput(const Node &node) const { return false; }

  /// The framework's name for messages, such as "MindSpore 2.10". Empty for the generic target.
  std::string framework;
  /// The program was dumped by the framework: its micro-batches are already cut, and a repair is
  /// an edit to the user's Python.
  bool isDump = false;
  /// Counts cut a stage's devices in factor order, with the unused ones varying fastest.
  bool hasDeviceMatrix = false;
  /// An unmarked op takes the stage of its operands, even if a later one would send less.
  bool inheritsStages = false;
  /// A value may return to an earlier stage, and so start another round of the pipeline.
  bool interleavesStages = false;
  /// Some groups of ranks cannot be formed; see RankGroups.h.
  bool limitsRankGroups = false;
  bool acceptsReshapeBorders = false;
  /// A reshape that cuts through a device's part is resharded, and not reported as an error.
  bool reshardsReshapes = false;
  /// A sum may stay pending through linear ops.
  bool defersSums = true;
  bool allowsPadding = true;
  /// Layouts are written as JAX's `PartitionSpec`, so an open argument or result gets one that
  /// has only whole axes.
  bool usesPartitionSpecs = false;
};

std::unique_ptr<Target> createMindSporeTarget(llvm::VersionTuple version, bool isAscend,
                                              mlir::ModuleOp module);

} // namespace shardopt

#endif // SHARDOPT_ANALYSIS_TARGET_H
