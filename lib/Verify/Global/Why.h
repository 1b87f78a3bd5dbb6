#ifndef SHARDOPT_VERIFY_GLOBAL_WHY_H
#define SHARDOPT_VERIFY_GLOBAL_WHY_H

#include "Verify/Global/Verifier.h"

namespace shardopt {

/// Emits a remark on the layout of each value that `value` names: by its `shard.name`, as an
/// argument, or as the LINE or FILE:LINE of the op that computes it.
mlir::LogicalResult explainLayout(ModuleAnalysis &analysis, llvm::StringRef value,
                                  const VerifyOptions &options);

} // namespace shardopt

#endif // SHARDOPT_VERIFY_GLOBAL_WHY_H
