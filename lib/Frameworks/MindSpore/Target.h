#ifndef SHARDOPT_FRAMEWORKS_MINDSPORE_TARGET_H
#define SHARDOPT_FRAMEWORKS_MINDSPORE_TARGET_H

// MindSpore as a target, and the parts of it that have files of their own.

#include "Frameworks/MindSpore/Rules/Primitive.h"
#include "Verify/Global/Checker.h"

namespace shardopt::ms {

using enum Severity;

inline constexpr llvm::StringLiteral kUnsupported = "unsupported-strategy";

/// `isAscend` limits which groups of ranks can be formed; see `findUnlinkedGroup`.
std::unique_ptr<Target> createTarget(llvm::VersionTuple release, bool isAscend,
                                     mlir::ModuleOp module);

/// The notation of a dump's users, who write Python.
std::unique_ptr<Notation> createNotation(llvm::StringRef framework);

/// What is known of a primitive beside its rule; null for any other node. `target` is MindSpore.
const Primitive *describe(const Target &target, const Node &node);

/// Adds a finding about the whole program, which is shown at the model's `construct`.
void reportProgram(Checker &checker, Severity severity, llvm::StringRef rule,
                   const llvm::Twine &text, const llvm::Twine &fix = "");

/// `isDump` says that MindSpore wrote the program, which may otherwise be any MLIR.
void checkLimits(Checker &checker, bool isDump, bool isAscend);
void checkPrimitives(Checker &checker);
void checkContext(Checker &checker, mlir::Operation *module);
std::string describeAssumptions(Checker &checker);
bool checkRounds(Checker &checker);
void reportBackwardCell(Checker &checker, TensorId tensor, Use use);
void addTransfers(const Workload &workload, TensorId tensor, std::vector<Transfer> &all);

/// The ranks of a group over `digits` of a rank within its stage that MindSpore refuses on Ascend,
/// or none. A group must take the same devices from each of its servers: one, all, or a pair or
/// four that the server links directly. MindSpore checks that only if a stage's devices are no
/// power of two.
std::vector<int64_t> findUnlinkedGroup(llvm::ArrayRef<Cut> digits, const Devices &devices);

struct Gather {
  Cuts axes;
  /// What a device puts in, as a share of its part under the first layout.
  double share;
};

/// The all-gathers with which MindSpore changes a layout when `enable_alltoall` is off.
llvm::SmallVector<Gather> planRedistribution(const Layout &from, const Layout &to);

} // namespace shardopt::ms

#endif // SHARDOPT_FRAMEWORKS_MINDSPORE_TARGET_H
