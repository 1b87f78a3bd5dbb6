#ifndef SHARDOPT_FRAMEWORKS_TORCH_TMTENSOR_H
#define SHARDOPT_FRAMEWORKS_TORCH_TMTENSOR_H

// torch-mlir leaves a few ops of its own `tm_tensor` dialect among the linalg that it emits: `scan`
// for cumsum, `sort` for top-k, and `scatter` for assignments by index.

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Dialect.h"

namespace shardopt {

/// Reads the dialect's syntax into unregistered ops.
class TMTensorDialect : public mlir::Dialect {
public:
  explicit TMTensorDialect(mlir::MLIRContext *context);
  static constexpr llvm::StringLiteral getDialectNamespace() { return "tm_tensor"; }

  std::optional<ParseOpHook> getParseOperationHook(llvm::StringRef name) const override;
};

/// Rewrites scans, sorts and scatters as linalg ops, which can be split and run. Other ops, and
/// malformed ones, stay as they are and have no rule.
void expandTorchOps(mlir::ModuleOp module);

} // namespace shardopt

MLIR_DECLARE_EXPLICIT_TYPE_ID(shardopt::TMTensorDialect)

#endif // SHARDOPT_FRAMEWORKS_TORCH_TMTENSOR_H
