#ifndef SHARDOPT_FRAMEWORKS_STABLEHLO_TARGET_H
#define SHARDOPT_FRAMEWORKS_STABLEHLO_TARGET_H

#include "Analysis/Target.h"

namespace shardopt::hlo {

std::unique_ptr<Target> createTarget(llvm::VersionTuple release, mlir::ModuleOp module);

} // namespace shardopt::hlo

#endif // SHARDOPT_FRAMEWORKS_STABLEHLO_TARGET_H
