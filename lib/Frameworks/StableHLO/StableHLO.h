#ifndef SHARDOPT_FRAMEWORKS_STABLEHLO_STABLEHLO_H
#define SHARDOPT_FRAMEWORKS_STABLEHLO_STABLEHLO_H

// What Frameworks.cpp needs of StableHLO, beside its rules.

#include "Analysis/Target.h"

#include "mlir/IR/BuiltinOps.h"

namespace shardopt::hlo {

std::unique_ptr<Target> createTarget(llvm::VersionTuple release, mlir::ModuleOp module);

/// Stands in for StableHLO's and Shardy's dialects, whose ops stay unregistered and whose
/// attributes stay opaque. MLIR takes an op of no dialect that has one region for a possible symbol
/// table, and then finds no function or mesh from inside it.
void loadOpaqueDialects(mlir::MLIRContext *context);

/// Whether MLIR text or bytecode names StableHLO's or Shardy's ops, which are not registered.
bool mentionsStableHLO(llvm::StringRef contents, bool isText);

/// The offset of the first such op that is not in generic form, and so cannot be parsed.
std::optional<size_t> findPrettyStableHLO(llvm::StringRef text);

/// Turns Shardy's meshes, shardings and constraints into annotations, and reports all that cannot
/// be partitioned. It leaves a module without StableHLO as it is.
mlir::LogicalResult importStableHLO(mlir::ModuleOp module);

} // namespace shardopt::hlo

#endif // SHARDOPT_FRAMEWORKS_STABLEHLO_STABLEHLO_H
