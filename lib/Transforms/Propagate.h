#ifndef SHARDOPT_TRANSFORMS_PROPAGATE_H
#define SHARDOPT_TRANSFORMS_PROPAGATE_H

#include "Analysis/Program.h"

namespace shardopt {

/// Writes the layout of every argument, result and op. If a layout or strategy is at fault, it
/// changes nothing, reports all that the verifier finds, and fails.
mlir::LogicalResult propagateModule(ModuleAnalysis &analysis);

} // namespace shardopt

#endif // SHARDOPT_TRANSFORMS_PROPAGATE_H
