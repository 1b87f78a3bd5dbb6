#ifndef SHARDOPT_FRAMEWORKS_MINDSPORE_IMPORT_STRATEGIES_H
#define SHARDOPT_FRAMEWORKS_MINDSPORE_IMPORT_STRATEGIES_H

#include "mlir/IR/Attributes.h"
#include "llvm/Support/Error.h"

namespace shardopt::ms {

/// A `#shard.strategy` from a literal with tuples of counts, or a `#shard.matrix_strategy` from
/// one with layouts. Null for `None`.
llvm::Expected<mlir::Attribute> convertStrategy(mlir::Attribute literal);

/// Some calls give an entry, `()`, to arguments that are not tensors. Removes those.
mlir::Attribute keepTensorEntries(mlir::Attribute strategy,
                                  llvm::ArrayRef<mlir::Attribute> arguments);

mlir::Attribute appendFreeEntries(mlir::Attribute strategy, unsigned count);

/// Whether the first layout of `literal` has a dimension of the form `("None", axis)`.
bool namesNoAxis(mlir::Attribute literal);

} // namespace shardopt::ms

#endif // SHARDOPT_FRAMEWORKS_MINDSPORE_IMPORT_STRATEGIES_H
