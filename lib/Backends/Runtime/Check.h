#ifndef SHARDOPT_BACKENDS_RUNTIME_CHECK_H
#define SHARDOPT_BACKENDS_RUNTIME_CHECK_H

// Compares a lowered program with the one that it came from.

#include "Backends/Runtime/Launch.h"
#include "Diagnostics/Finding.h"

namespace shardopt {

/// Runs the entries of both modules on seeded inputs, with devices as threads, and compares every
/// replica of every result. Anything that goes wrong is emitted as an error.
mlir::LogicalResult checkLowering(mlir::ModuleOp global, mlir::ModuleOp lowered, uint64_t seed);

/// Integers must be equal. A real number may be off by `tolerance` times the sum of its own size
/// and the tensor's mean size.
class Comparison {
public:
  /// Messages count devices modulo `numDevices`, for a mesh that has micro-batches as an axis.
  Comparison(const Mesh &mesh, double tolerance, int64_t numDevices = kMaxDevices)
      : mesh(mesh), tolerance(tolerance), numDevices(numDevices) {}

  /// Says how a replica differs from `expected`, in a clause that follows the tensor's name.
  std::optional<std::string> compare(const Port &port, const HostTensor &expected,
                                     llvm::function_ref<const HostTensor *(int64_t)> getPart);

  /// The largest error so far, in the unit of `tolerance`.
  double getLargestError() const { return largestError; }

private:
  const Mesh &mesh;
  double tolerance;
  int64_t numDevices;
  double largestError = 0;
};

double getDefaultTolerance(mlir::ModuleOp module);

/// Reports the first way in which two functions take or give different global tensors.
mlir::LogicalResult checkSameSignature(const Signature &global, const Signature &lowered,
                                       mlir::Location location);

/// An error `mismatch` for each result that differs, and a warning for one that is all NaN.
std::vector<Finding> compareResults(Comparison &comparison, const Signature &lowered,
                                    const DeviceReports &reports, const DeviceReport &expected);

/// Lowers and runs a copy of `global` with every value saved, and returns an error at the first op
/// whose result differs. `prepare` does to the copy whatever came before lowering. If the
/// lowered program came from elsewhere, it is `given`, and its ops stand in for those like them.
std::optional<Finding>
findFirstDivergence(mlir::func::FuncOp global, mlir::ModuleOp given,
                    llvm::function_ref<mlir::LogicalResult(mlir::ModuleOp)> prepare,
                    llvm::ArrayRef<HostTensor> inputs, unsigned optLevel, double tolerance);

} // namespace shardopt

#endif // SHARDOPT_BACKENDS_RUNTIME_CHECK_H
