#ifndef SHARDOPT_VERIFY_GLOBAL_VERIFIER_H
#define SHARDOPT_VERIFY_GLOBAL_VERIFIER_H

#include "Analysis/Program.h"

namespace shardopt {

/// A change that removes the cause of a finding.
struct Repair {
  /// What to tell the user once it is made.
  Finding report;
  /// Findings with the same cause are reported together; see `FindingList::add`.
  std::string cause = {};
  /// New annotations for nodes. A null one removes an op's strategy.
  llvm::SmallVector<std::pair<NodeId, mlir::Attribute>, 1> annotations = {};
  /// A use that must read a copy of its operand.
  std::optional<Use> copiedUse = {};
};

struct VerifyOptions {
  /// Propagation will lay out the unannotated ops, so the target's defaults do not apply.
  bool assumesPropagation = false;
  /// If given, it receives a repair for every finding that has one.
  std::vector<Repair> *repairs = nullptr;
  /// The severity of certainly running out of memory, which must not stop the report that
  /// explains it.
  Severity overflow = Severity::Error;
  /// Whether to report what the lowering would refuse. A report lowers the program by itself.
  bool checksLowering = true;
};

/// The checks of layouts and strategies, which a program must pass to be propagated.
void checkLayouts(Program &program, FindingList &findings, const VerifyOptions &options = {});

/// The check of the values that stages send one another.
void checkBorders(Program &program, FindingList &findings, const VerifyOptions &options = {});

/// Every check.
void verifyProgram(Program &program, FindingList &findings, const VerifyOptions &options = {});

/// Emits a remark on the layout of each value that `value` names: by its `shard.name`, as an
/// argument, or as the LINE or FILE:LINE of the op that computes it.
mlir::LogicalResult explainLayout(ModuleAnalysis &analysis, llvm::StringRef value,
                                  const VerifyOptions &options);

/// Reports code outside the functions that are analysed.
void reportUnreadFunctions(mlir::ModuleOp module, FindingList &findings);

} // namespace shardopt

#endif // SHARDOPT_VERIFY_GLOBAL_VERIFIER_H
