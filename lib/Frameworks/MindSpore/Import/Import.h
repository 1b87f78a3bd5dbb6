#ifndef SHARDOPT_FRAMEWORKS_MINDSPORE_IMPORT_IMPORT_H
#define SHARDOPT_FRAMEWORKS_MINDSPORE_IMPORT_IMPORT_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBufferRef.h"

namespace shardopt {

/// Whether `text` starts as a MindSpore text dump does, of any compiler phase.
bool isMindSporeDump(llvm::StringRef text);

/// Imports the graph as it is just before MindSpore's parallel passes. Reports
/// a `bad-input` finding and returns null for any other text.
mlir::OwningOpRef<mlir::ModuleOp> importMindSporeDump(llvm::MemoryBufferRef buffer,
                                                      mlir::MLIRContext *context);

/// The dump to check among those in `folder` and its subfolders.
llvm::Expected<std::string> findMindSporeDump(llvm::StringRef folder);

} // namespace shardopt

#endif // SHARDOPT_FRAMEWORKS_MINDSPORE_IMPORT_IMPORT_H
