#ifndef SHARDOPT_BACKENDS_RUNTIME_EXECUTABLE_H
#define SHARDOPT_BACKENDS_RUNTIME_EXECUTABLE_H

#include "Backends/Runtime/Sites.h"

namespace mlir {
class ExecutionEngine;
} // namespace mlir

namespace shardopt {

/// Where and why a device stopped. The reason is empty if another device failed first.
struct DeviceFailure {
  /// -1 if it was not at a site.
  int64_t site = -1;
  std::string reason;
};

/// A function compiled for this machine. It must not outlive the function's context.
class Executable {
public:
  /// Compiles a copy of `entry` and of what it calls. Level 0 compiles quickest, and 1 to 3 are
  /// LLVM's levels. Returns null after reporting why it cannot.
  static std::unique_ptr<Executable> compile(mlir::func::FuncOp entry, unsigned optLevel);
  ~Executable();

  /// Runs as `device`, whose first outputs are then the function's results. Several devices may
  /// run at once. The arguments are only read.
  std::optional<DeviceFailure> run(Device &device, llvm::ArrayRef<HostTensor> arguments) const;

  /// That of the function for site -1.
  mlir::Location getLocation(int64_t site) const {
    return site < 0 || site >= std::ssize(sites) ? location : sites[site].location;
  }

private:
  explicit Executable(mlir::Location location);

  mlir::Location location;
  std::vector<RuntimeSite> sites;
  std::unique_ptr<mlir::ExecutionEngine> engine;
  void (*entryPoint)(void **) = nullptr;
};

} // namespace shardopt

#endif // SHARDOPT_BACKENDS_RUNTIME_EXECUTABLE_H
