#ifndef SHARDOPT_BACKENDS_STABLEHLO_EXPORT_H
#define SHARDOPT_BACKENDS_STABLEHLO_EXPORT_H

#include "mlir/IR/BuiltinOps.h"

namespace shardopt {

/// Turns a lowered StableHLO module into plain StableHLO for one replica per device. The mesh and
/// the layouts of the entry's arguments and results remain as `shardopt.*` attributes.
mlir::LogicalResult exportStableHLO(mlir::ModuleOp module);

} // namespace shardopt

#endif // SHARDOPT_BACKENDS_STABLEHLO_EXPORT_H
