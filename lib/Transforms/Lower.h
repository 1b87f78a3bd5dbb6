#ifndef SHARDOPT_TRANSFORMS_LOWER_H
#define SHARDOPT_TRANSFORMS_LOWER_H

#include "shardopt/Layout/Layout.h"

#include "mlir/IR/BuiltinOps.h"

namespace shardopt {

class ModuleAnalysis;

/// What a device computes in place of a result of a global op.
struct LoweredValue {
  mlir::Value global, local;
  /// It rises along the global program.
  unsigned order;
  /// It has `microBatchAxis`, which belongs to no mesh, if the value is one micro-batch.
  Layout layout;
  Cut microBatchAxis, pipelineAxis;
  /// Whether it is complete only in the last micro-batch.
  bool accumulates;
};

/// Sees each value as it is built, and may add ops that use it.
using LoweringObserver = llvm::function_ref<void(mlir::OpBuilder &, const LoweredValue &)>;

/// Replaces each entry function by the program of one device; see docs/lowering.md. The module
/// must have passed `--verify`. After a failure, which it reports, the module is as it was.
mlir::LogicalResult lowerModule(mlir::ModuleOp module, LoweringObserver observer = {});

/// Verifies and then lowers, on one analysis.
mlir::LogicalResult verifyAndLowerModule(ModuleAnalysis &analysis);

} // namespace shardopt

#endif // SHARDOPT_TRANSFORMS_LOWER_H
