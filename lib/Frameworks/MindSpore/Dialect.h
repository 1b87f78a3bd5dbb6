#ifndef SHARDOPT_FRAMEWORKS_MINDSPORE_DIALECT_H
#define SHARDOPT_FRAMEWORKS_MINDSPORE_DIALECT_H

// The `ms` dialect has an op for each MindSpore primitive, under MindSpore's name:
//
//     %y = ms.MatMul(%x, %w, false, true) : (tensor<8x4xf32>, tensor<2x4xf32>) -> tensor<8x2xf32>
//
// Every release adds primitives and users define their own, so the ops are not registered. Only
// tensors are operands. The other arguments are kept by position in `ms.arguments`.

#include "mlir/IR/Dialect.h"
#include "mlir/IR/Operation.h"

namespace shardopt::ms {

/// On an op: all its arguments, with `unit` for each tensor and an array for a tuple. It is left
/// out if all are tensors.
inline constexpr llvm::StringLiteral kArguments = "ms.arguments";
/// The argument that stands for a number or tuple that is known only at run time.
inline constexpr llvm::StringLiteral kUnknownArgument = "?";
/// On an op: what each dynamic dimension of its operands is known to be a multiple of.
inline constexpr llvm::StringLiteral kDivisors = "ms.divisors";
/// On an op: it has a side effect, as a view has, and must wait for an earlier one.
inline constexpr llvm::StringLiteral kAfterEffect = "ms.after_effect";
/// On an op: its result's layout has a dimension `("None", axis)`, which is how MindSpore wants a
/// reduce-scatter of whole rows spelt.
inline constexpr llvm::StringLiteral kScattersWhole = "ms.scatters_whole";
/// MindSpore's own attribute for an op whose layouts the user gives and answers for.
inline constexpr llvm::StringLiteral kSelfDefined = "self_define_shard";
/// On a function: its own ops are outside the differentiated network, as an optimizer's are.
inline constexpr llvm::StringLiteral kUpdate = "ms.update";
/// On a function: it reads this variable of an enclosing graph, which names several values there.
inline constexpr llvm::StringLiteral kAmbiguous = "ms.ambiguous";
/// On an argument of the entry function: its gradient is computed.
inline constexpr llvm::StringLiteral kTrainable = "ms.trainable";
/// On the module: the model is in training mode; uses `lazy_inline`; uses `Cell.shard`.
inline constexpr llvm::StringLiteral kTraining = "ms.training";
inline constexpr llvm::StringLiteral kLazyInline = "ms.lazy_inline";
inline constexpr llvm::StringLiteral kPropagation = "ms.propagation";

/// Ops for what a dump does not spell as a primitive: a tensor constant, the backward pass, the
/// jump back to the start of a loop, and a call of a function that is chosen at run time.
inline constexpr llvm::StringLiteral kConstant = "Constant";
inline constexpr llvm::StringLiteral kBackward = "Backward";
inline constexpr llvm::StringLiteral kLoopBack = "LoopBack";
inline constexpr llvm::StringLiteral kIndirectCall = "IndirectCall";

class MindSporeDialect : public mlir::Dialect {
public:
  explicit MindSporeDialect(mlir::MLIRContext *context);
  static constexpr llvm::StringLiteral getDialectNamespace() { return "ms"; }

  std::optional<ParseOpHook> getParseOperationHook(llvm::StringRef name) const override;
  llvm::unique_function<void(mlir::Operation *, mlir::OpAsmPrinter &)>
  getOperationPrinter(mlir::Operation *op) const override;
};

bool isPrimitive(mlir::Operation *op);

/// The values of a tuple of integers or booleans. One of those alone counts as a tuple of one.
std::optional<llvm::SmallVector<int64_t, 4>> getIntegers(mlir::Attribute literal);

/// How many tensors an entry of `kArguments` stands for.
unsigned countTensors(mlir::Attribute argument);

} // namespace shardopt::ms

MLIR_DECLARE_EXPLICIT_TYPE_ID(shardopt::ms::MindSporeDialect)

#endif // SHARDOPT_FRAMEWORKS_MINDSPORE_DIALECT_H
