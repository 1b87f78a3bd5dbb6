#ifndef SHARDOPT_DIAGNOSTICS_SOURCEFRAMES_H
#define SHARDOPT_DIAGNOSTICS_SOURCEFRAMES_H

// Source positions inside MLIR locations. An importer records a call stack as a chain of call-site
// locations, innermost frame first.

#include "Diagnostics/Message.h"

#include "mlir/IR/Location.h"

namespace shardopt {

/// One frame. A `quote` of the line travels with it, since the file may be on another machine.
mlir::Location makeFrame(mlir::MLIRContext *context, const SourcePosition &position);

/// Every position in `location`, innermost first.
std::vector<SourcePosition> getFrames(mlir::Location location);

/// Tells `isFrameworkFile` about Python packages. A folder inside one must come before it.
void addPackages(llvm::ArrayRef<llvm::StringRef> folders, bool areFramework = true);

/// Whether a file belongs to a framework, not to the model that is written with it.
bool isFrameworkFile(llvm::StringRef file);

/// The innermost frame of the model's own code, else the innermost frame, else no position.
SourcePosition getModelFrame(mlir::Location location);

} // namespace shardopt

#endif // SHARDOPT_DIAGNOSTICS_SOURCEFRAMES_H
