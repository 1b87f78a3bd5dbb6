#ifndef SHARDOPT_FRAMEWORKS_STABLEHLO_IMPORT_UNREAD_H
#define SHARDOPT_FRAMEWORKS_STABLEHLO_IMPORT_UNREAD_H

#include "Diagnostics/Finding.h"

#include "mlir/IR/BuiltinOps.h"

namespace shardopt {

inline constexpr llvm::StringLiteral kSdySharding = "sdy.sharding";

/// Reports each sharding that the import would lose, for its notation or its place. Without a mesh
/// nothing is split, so GSPMD's `{replicated}` holds.
void reportUnreadShardings(mlir::ModuleOp module, bool hasMesh, FindingList &findings);

} // namespace shardopt

#endif // SHARDOPT_FRAMEWORKS_STABLEHLO_IMPORT_UNREAD_H
