#ifndef SHARDOPT_TRANSFORMS_CELLS_H
#define SHARDOPT_TRANSFORMS_CELLS_H

// The cells (sub-modules) of a model, as an importer records them in `shard.scope`.

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/SetVector.h"

namespace shardopt {

/// A scope starts at the outermost training wrapper (`network.network.model.layers.0`), and the
/// names of parameters start at the model (`model.layers.0.weight`). Plans may use either.
class Cells {
public:
  explicit Cells(mlir::ModuleOp module);

  llvm::ArrayRef<mlir::StringAttr> getScopes() const { return scopes.getArrayRef(); }
  /// The scope without its wrappers first, and then with more and more of them.
  llvm::SmallVector<llvm::StringRef> getPaths(mlir::StringAttr scope) const;
  /// Whether `scope` is the model as a whole, or something around it.
  bool isWrapper(mlir::StringAttr scope) const { return wrappers.starts_with(scope.str() + "."); }

private:
  llvm::SetVector<mlir::StringAttr> scopes;
  /// Such as `network.network.`.
  llvm::StringRef wrappers;
};

/// Sets `shard.stage` on the unmarked ops for which `getStage` has one. The body of a function that
/// serves several layers has the scope of just one of them, so it is left alone, and each call
/// takes the stage of the parameters that it passes.
void markStages(llvm::ArrayRef<mlir::FunctionOpInterface> entries,
                llvm::function_ref<std::optional<int64_t>(mlir::Operation *)> getStage);

} // namespace shardopt

#endif // SHARDOPT_TRANSFORMS_CELLS_H
