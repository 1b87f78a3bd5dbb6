#ifndef SHARDOPT_TRANSFORMS_VERIFY_H
#define SHARDOPT_TRANSFORMS_VERIFY_H

#include "Verify/Global/Verifier.h"

namespace shardopt {

/// Verifies each entry function and emits the findings, with all that `--lower` would add.
mlir::LogicalResult verifyModule(ModuleAnalysis &analysis, const VerifyOptions &options = {});

} // namespace shardopt

#endif // SHARDOPT_TRANSFORMS_VERIFY_H
