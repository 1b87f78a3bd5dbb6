#ifndef SHARDOPT_ANALYSIS_ORIGINS_H
#define SHARDOPT_ANALYSIS_ORIGINS_H

#include "Analysis/Program.h"

namespace shardopt {

/// An annotation that splits one factor of its node.
struct Origin {
  NodeId node;
  FactorId factor;
};

/// The annotations upstream from which `axis` reaches a dimension of `tensor`, the nearest first.
/// It is traced on demand, because only a message needs it.
llvm::SmallVector<Origin> findOrigins(const Program &program, const Placement &placement,
                                      TensorId tensor, unsigned dim, Cut axis);

/// The annotations that split the major end of a dimension of `tensor`. It follows the rules alone,
/// so it also finds those that propagation has chosen to reshard on the way.
llvm::SmallVector<Origin> findMajorOrigins(const Program &program, TensorId tensor, unsigned dim);

/// The axes that split the program's data along its batch, where that is a dimension of `tensor`
/// other than `dim`. On a weight, such an axis only stores it: it is gathered before its use.
Cuts findBatchAxes(const Program &program, TensorId tensor, unsigned dim);

/// Whether `factor` is the major end of `dim`, and so orders its elements before all others.
bool isMajor(const FactorRule &rule, const DimRule &dim, FactorId factor);

} // namespace shardopt

#endif // SHARDOPT_ANALYSIS_ORIGINS_H
