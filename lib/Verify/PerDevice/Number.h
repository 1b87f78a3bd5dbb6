#ifndef SHARDOPT_VERIFY_PERDEVICE_NUMBER_H
#define SHARDOPT_VERIFY_PERDEVICE_NUMBER_H

#include "Rules/Arithmetic.h"
#include "Verify/PerDevice/SubAxes.h"

namespace shardopt::perdevice {

/// The one value that all elements of a tensor are known to have on each device: a constant, or
/// what the program computes from the device's position.
struct Number {
  /// A number that tells more devices apart is not worked out.
  static constexpr int64_t kMaxValues = 1 << 16;

  /// Calls `compute` for a device of each kind that `over` tells apart, and keeps only the sub-axes
  /// that matter. Nothing if a call gives nothing.
  static std::optional<Number> tabulate(const SubAxes &subAxes, AxisMask over,
                                        llvm::function_ref<std::optional<double>(int64_t)> compute);
  /// Elementwise arithmetic with results of type `element`.
  static std::optional<Number> compute(const SubAxes &subAxes, Arithmetic kind,
                                       llvm::ArrayRef<const Number *> operands, mlir::Type element);

  double at(const SubAxes &all, int64_t device) const;

  /// Those that it depends on.
  AxisMask subAxes = 0;
  /// One for each position in the group over `subAxes`.
  llvm::SmallVector<double, 1> values;

  friend bool operator==(const Number &, const Number &) = default;
};

/// The value of a scalar attribute, if it is real.
std::optional<double> toNumber(mlir::Attribute attribute);

} // namespace shardopt::perdevice

#endif // SHARDOPT_VERIFY_PERDEVICE_NUMBER_H
