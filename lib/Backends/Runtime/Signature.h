#ifndef SHARDOPT_BACKENDS_RUNTIME_SIGNATURE_H
#define SHARDOPT_BACKENDS_RUNTIME_SIGNATURE_H

#include "Backends/Runtime/HostTensor.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace shardopt {

/// A global tensor that goes into or comes out of the devices. A scalar has no dimensions.
struct Port {
  std::string name;
  mlir::Location location;
  Scalar scalar;
  /// It may be dynamic.
  HostTensor::Shape shape;
  Layout layout;
  /// Only the devices at `stageCoordinate` of this axis hold it.
  Cut stageAxis = {};
  int64_t stageCoordinate = 0;

  /// The identity of a pending reduction. It is made beforehand, because devices must not touch the
  /// MLIR context from their threads.
  HostTensor identity = {};

  /// Prints `4x16xf32`.
  std::string spellType() const;
};

/// How a function, global or lowered, takes and gives global tensors.
struct Signature {
  /// Reports a type that cannot be run, or annotations that contradict the local types.
  static mlir::FailureOr<Signature> read(mlir::func::FuncOp function);

  /// A single device, unless the function is lowered.
  Mesh mesh;
  std::vector<Port> arguments, results;
};

/// The function called `name`, or by default `@main` or the only one that nothing calls.
mlir::FailureOr<mlir::func::FuncOp> findEntry(mlir::ModuleOp module, llvm::StringRef name = {});

/// Random arguments that suit `function`: valid indices, positive values under a root or in a
/// divisor, and otherwise mixed signs. It fills the tensors of `inputs` that have no data yet, and
/// reports an argument whose shape is dynamic.
mlir::LogicalResult seedInputs(mlir::func::FuncOp function, const Signature &signature,
                               uint64_t seed, std::vector<HostTensor> &inputs);

} // namespace shardopt

#endif // SHARDOPT_BACKENDS_RUNTIME_SIGNATURE_H
