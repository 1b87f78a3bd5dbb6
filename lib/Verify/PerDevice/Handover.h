#ifndef SHARDOPT_VERIFY_PERDEVICE_HANDOVER_H
#define SHARDOPT_VERIFY_PERDEVICE_HANDOVER_H

// A backward pass gets what it needs from the forward pass as tensors that join the devices' parts,
// whatever their states are. Such a tensor means nothing as a whole, and no op looks into it.

#include "Analysis/CallTree.h"
#include "shardopt/Dialect/Shard.h"

namespace shardopt::perdevice {

/// Where a result of a `shard.manual` goes, through calls, loops, branches and stacks of its like.
struct Handover {
  /// The operands of other such ops, in which each device gets its own part back.
  llvm::SmallVector<mlir::OpOperand *, 1> takers;
  /// Global code computes with it.
  bool isRead = false;
  /// The program returns it.
  bool isReturned = false;
};

class Handovers {
public:
  Handovers(mlir::ModuleOp module, CallTree &calls);

  Handover follow(mlir::Value result);

private:
  CallTree &calls;
  llvm::DenseMap<mlir::Operation *, llvm::SmallVector<mlir::Operation *, 1>> callers;
};

} // namespace shardopt::perdevice

#endif // SHARDOPT_VERIFY_PERDEVICE_HANDOVER_H
