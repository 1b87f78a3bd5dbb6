#ifndef SHARDOPT_FRAMEWORKS_STABLEHLO_IMPORT_IMPORT_H
#define SHARDOPT_FRAMEWORKS_STABLEHLO_IMPORT_IMPORT_H

#include "mlir/IR/BuiltinOps.h"

namespace shardopt {

/// Whether MLIR text or bytecode names StableHLO's or Shardy's ops, which are not registered.
bool mentionsStableHLO(llvm::StringRef contents, bool isText);

/// The offset of the first such op that is not in generic form, and so cannot be parsed.
std::optional<size_t> findPrettyStableHLO(llvm::StringRef text);

/// Turns Shardy's meshes, shardings and constraints into annotations, and reports all that cannot
/// be partitioned. It leaves a module without StableHLO as it is.
mlir::LogicalResult importStableHLO(mlir::ModuleOp module);

} // namespace shardopt

#endif // SHARDOPT_FRAMEWORKS_STABLEHLO_IMPORT_IMPORT_H
