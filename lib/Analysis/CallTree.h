#ifndef SHARDOPT_ANALYSIS_CALLTREE_H
#define SHARDOPT_ANALYSIS_CALLTREE_H

#include "Analysis/Graph.h"

namespace shardopt {

/// The calls below one entry function.
class CallTree {
public:
  /// Reports what would keep the calls from being expanded: recursion, a function of several
  /// blocks, or a program past the limits. It takes time in proportion to the text.
  mlir::LogicalResult check(mlir::FunctionOpInterface entry, FindingList &findings);

  /// Null unless `op` passes exactly its operands to a function with a body.
  mlir::FunctionOpInterface getCallee(mlir::Operation *op);

  /// After `check`, about how many ops the expanded program has.
  uint64_t getExpandedOps(mlir::FunctionOpInterface entry) const {
    return extents.lookup(entry).ops;
  }

private:
  struct Extent {
    uint64_t ops = 0;
    unsigned depth = 0;
    bool isComplete = false;
  };

  mlir::FailureOr<Extent> measure(mlir::FunctionOpInterface function, unsigned depth,
                                  FindingList &findings);

  mlir::SymbolTableCollection symbols;
  llvm::DenseMap<mlir::Operation *, Extent> extents;
};

} // namespace shardopt

#endif // SHARDOPT_ANALYSIS_CALLTREE_H
