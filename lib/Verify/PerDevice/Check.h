#ifndef SHARDOPT_VERIFY_PERDEVICE_CHECK_H
#define SHARDOPT_VERIFY_PERDEVICE_CHECK_H

// The static check of per-device code; see docs/collectives.md.

#include "Diagnostics/Finding.h"

#include "mlir/IR/BuiltinOps.h"

namespace shardopt {

bool hasPerDeviceFunction(mlir::ModuleOp module);

/// Checks each per-device function and each `shard.manual`.
void checkCollectives(mlir::ModuleOp module, FindingList &findings);

/// Checks the per-device functions as the output of a lowering, in which nothing odd is deliberate.
/// It reads only their ops and the layouts of their arguments and results. All findings are errors.
void checkLoweredModule(mlir::ModuleOp module, FindingList &findings);

} // namespace shardopt

#endif // SHARDOPT_VERIFY_PERDEVICE_CHECK_H
