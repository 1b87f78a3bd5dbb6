#ifndef SHARDOPT_FRAMEWORKS_STABLEHLO_OPAQUEDIALECTS_H
#define SHARDOPT_FRAMEWORKS_STABLEHLO_OPAQUEDIALECTS_H

#include "mlir/IR/MLIRContext.h"

namespace shardopt::hlo {

/// Stands in for StableHLO's and Shardy's dialects, whose ops stay unregistered and whose
/// attributes stay opaque. MLIR takes an op of no dialect that has one region for a possible symbol
/// table, and then finds no function or mesh from inside it.
void loadOpaqueDialects(mlir::MLIRContext *context);

} // namespace shardopt::hlo

#endif // SHARDOPT_FRAMEWORKS_STABLEHLO_OPAQUEDIALECTS_H
