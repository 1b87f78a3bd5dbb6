#ifndef SHARDOPT_TRANSFORMS_PLANEXPORT_H
#define SHARDOPT_TRANSFORMS_PLANEXPORT_H

#include "Analysis/Program.h"

namespace shardopt {

/// Writes the plan that gives every argument of a verified module its layout and stage, the
/// inferred ones included.
mlir::LogicalResult exportPlan(ModuleAnalysis &analysis, llvm::raw_ostream &out);

} // namespace shardopt

#endif // SHARDOPT_TRANSFORMS_PLANEXPORT_H
