#ifndef SHARDOPT_BACKENDS_RUNTIME_SITES_H
#define SHARDOPT_BACKENDS_RUNTIME_SITES_H

// The back end from `shard.*` ops to runtime calls. Each op becomes a numbered *site*: a closure
// that knows the op's attributes, and that compiled code calls with the op's buffers.

#include "Backends/Runtime/Device.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

#include <functional>

namespace shardopt {

struct RuntimeSite {
  struct Call {
    Device &device;
    /// The op's input, then its result, as far as it has them.
    llvm::ArrayRef<HostTensor> buffers;
    llvm::ArrayRef<int64_t> numbers;
  };
  /// Returns false if the device has failed.
  using Action = std::function<bool(const Call &)>;

  mlir::Location location;
  Action action;
  /// The buffers' types, whose dynamic sizes come with each call.
  llvm::SmallVector<HostTensor, 2> buffers = {};
};

/// Until `lowerToLLVM`, site N is a call to a declaration with this prefix and N.
inline constexpr llvm::StringLiteral kSitePrefix = "shardopt.site.";
/// A call to a declaration with this prefix and N saves its operand in `Device::outputs[N]`.
inline constexpr llvm::StringLiteral kOutputPrefix = "shardopt.output.";
inline constexpr llvm::StringLiteral kEntryName = "shardopt.entry";

/// What compiled code calls: `() -> index`, `(index) -> ()` for each buffer's address, dynamic
/// size and number in turn, and then `(site) -> ()`.
inline constexpr llvm::StringLiteral kDeviceIdFunction = "shardopt.device_id";
inline constexpr llvm::StringLiteral kPushFunction = "shardopt.push";
inline constexpr llvm::StringLiteral kSiteFunction = "shardopt.run_site";

/// `() -> index` before a loop, and `(index) -> ()` after pushing the buffers that an iteration
/// passes on; see `Device::releaseSince`.
inline constexpr llvm::StringLiteral kMarkFunction = "shardopt.mark";
inline constexpr llvm::StringLiteral kSweepFunction = "shardopt.sweep";

/// Null for a type that the runtime cannot store.
std::optional<Scalar> getScalar(mlir::Type elementType);
/// The one element of a scalar constant.
HostTensor getElement(mlir::TypedAttr value);

/// The action of a `shard.*` op that reads at most one tensor and makes at most one.
RuntimeSite::Action getAction(mlir::Operation *op);

/// N, if `op` calls the function named `prefix` and N.
std::optional<int64_t> getCalledNumber(mlir::Operation *op, llvm::StringRef prefix);

/// Emits a call that saves a tensor or a scalar as output `number`.
void emitOutput(mlir::OpBuilder &builder, mlir::ModuleOp module, mlir::Value value, int64_t number);

/// Replaces every `shard.*` op, output and assertion, and guards what could crash or read stray
/// memory. Reports the ops that cannot run.
mlir::LogicalResult expandSites(mlir::ModuleOp module, std::vector<RuntimeSite> &sites);

/// Finds or adds a declaration.
mlir::func::FuncOp declareFunction(mlir::ModuleOp module, llvm::StringRef name,
                                   mlir::TypeRange arguments, mlir::TypeRange results = {});

} // namespace shardopt

#endif // SHARDOPT_BACKENDS_RUNTIME_SITES_H
