#ifndef SHARDOPT_FRAMEWORKS_MINDSPORE_TARGET_H
#define SHARDOPT_FRAMEWORKS_MINDSPORE_TARGET_H

// MindSpore as a target, and the parts of it that have files of their own.

#include "Frameworks/MindSpore/Rules/Primitive.h"
#include "Verify/Global/Checker.h"

namespace shardopt::ms {

/// `isAscend` limits which groups of ranks can be formed; see RankGroups.h.
std::unique_ptr<Target> createTarget(llvm::VersionTuple release, bool isAscend,
                                     mlir::ModuleOp module);

/// The notation of a dump's users, who write Python.
std::unique_ptr<Notation> createNotation(llvm::StringRef framework);

/// What is known of a primitive beside its rule; null for any other node. `target` is MindSpore.
const Primitive *describe(const Target &target, const Node &node);

/// `isDump` says that MindSpore wrote the program, which may otherwise be any MLIR.
void checkLimits(Checker &checker, bool isDump, bool isAscend);
void checkPrimitives(Checker &checker);
void checkContext(Checker &checker);
std::string describeAssumptions(Checker &checker);
bool checkRounds(Checker &checker);
void reportBackwardCell(Checker &checker, TensorId tensor, Use use);
void addTransfers(const Workload &workload, TensorId tensor, std::vector<Transfer> &all);

struct Gather {
  Cuts axes;
  /// What a device puts in, as a share of its part under the first layout.
  double share;
};

/// The all-gathers with which MindSpore changes a layout when `enable_alltoall` is off.
llvm::SmallVector<Gather> planRedistribution(const Layout &from, const Layout &to);

} // namespace shardopt::ms

#endif // SHARDOPT_FRAMEWORKS_MINDSPORE_TARGET_H
