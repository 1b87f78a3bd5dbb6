#ifndef SHARDOPT_FRAMEWORKS_STABLEHLO_IMPORT_REDUCTIONS_H
#define SHARDOPT_FRAMEWORKS_STABLEHLO_IMPORT_REDUCTIONS_H

#include "mlir/IR/Operation.h"

namespace shardopt {

/// No collective applies the body of a reduction such as an argmax, so its operands would have to
/// be gathered. This makes it reduce blocks first, which devices can do each on its own, so that
/// only a value for each block is gathered. It leaves any other `stablehlo.reduce` as it is.
void reduceByBlocks(mlir::Operation *reduce, int64_t numDevices);

} // namespace shardopt

#endif // SHARDOPT_FRAMEWORKS_STABLEHLO_IMPORT_REDUCTIONS_H
