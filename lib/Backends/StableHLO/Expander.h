#ifndef SHARDOPT_BACKENDS_STABLEHLO_EXPANDER_H
#define SHARDOPT_BACKENDS_STABLEHLO_EXPANDER_H

#include "shardopt/Layout/Mesh.h"

#include "mlir/IR/Operation.h"

namespace shardopt {

/// Replaces the per-device `shard.*` ops by StableHLO for replicas, whose ids are the devices'.
/// Each op must be on tensors of static shape, and be no send or receive. An op without
/// results, such as a call that prints, is left to the first device.
void expandToStableHLO(llvm::ArrayRef<mlir::Operation *> ops, const Mesh &mesh);

} // namespace shardopt

#endif // SHARDOPT_BACKENDS_STABLEHLO_EXPANDER_H
