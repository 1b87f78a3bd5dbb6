#ifndef SHARDOPT_ANALYSIS_PROGRAM_H
#define SHARDOPT_ANALYSIS_PROGRAM_H

#include "Analysis/Placement.h"
#include "Analysis/Stages.h"

#include <map>

namespace shardopt {

/// Everything that the analyses know about one entry function. It is stale once the IR changes.
class Program {
public:
  /// Faults of the mesh and of the program's structure go to `findings`. Returns null if they
  /// leave nothing to analyse.
  static std::unique_ptr<Program> analyze(mlir::FunctionOpInterface entry, FindingList &findings);

  const Graph &getGraph() const { return *graph; }
  const Devices &getDevices() const { return devices; }
  const Target &getTarget() const { return *target; }
  const Stages &getStages() const { return stages; }

  /// Null for a node without an annotation that counts.
  const Resolution *getResolution(NodeId node) const { return resolutions[node]; }

  /// Whether the user chose how a node is split, on the node itself or on one of its results.
  bool isAnnotated(NodeId node) const;

  /// The target's default for an op that is not annotated.
  std::optional<FactorCounts> getDefaultCounts(NodeId node) const;
  /// Those counts as a constraint, with their faults if the target would refuse its own default.
  const Resolution *getDefaultResolution(NodeId node);

  /// The annotations, completed by propagation.
  const Placement &getPlacement();
  /// What the target itself would do: its defaults where it has any, and propagation elsewhere.
  const Placement &getTargetPlacement();

private:
  std::vector<const Constraint *> getConstraints() const;

  std::unique_ptr<Graph> graph;
  Devices devices;
  std::unique_ptr<Target> target;
  Stages stages;
  std::deque<Resolution> distinctResolutions;
  std::vector<const Resolution *> resolutions;
  std::map<std::pair<const FactorRule *, FactorCounts>, const Resolution *> defaultResolutions;
  std::optional<Placement> placement, targetPlacement;
};

/// The programs of a module, as an MLIR analysis. The passes share it, so that `--fix-borders
/// --verify` solves a program that needs no repair only once. A pass that edits the module calls
/// `invalidate`, and the programs are analysed again when they are next needed.
class ModuleAnalysis {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ModuleAnalysis)

  explicit ModuleAnalysis(mlir::Operation *op) : module(llvm::cast<mlir::ModuleOp>(op)) {}

  /// Calls `visit` on each entry function that is not lowered yet. The faults of their structure go
  /// to `findings`. Returns whether all could be analysed.
  bool forEachProgram(FindingList &findings, llvm::function_ref<void(Program &)> visit);
  void invalidate() { entries.reset(); }

  mlir::ModuleOp module;
  /// Propagation lays out the unannotated ops, so the target's defaults do not apply to them.
  bool isPropagated = false;
  bool isLowered = false;

private:
  struct Entry {
    std::unique_ptr<Program> program;
    FindingList faults;
  };
  std::optional<std::deque<Entry>> entries;
};

} // namespace shardopt

#endif // SHARDOPT_ANALYSIS_PROGRAM_H
