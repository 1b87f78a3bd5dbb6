#ifndef SHARDOPT_VERIFY_PERDEVICE_NUMBER_H
#define SHARDOPT_VERIFY_PERDEVICE_NUMBER_H

#include "Rules/Arithmetic.h"
#include "Verify/PerDevice/Atoms.h"

namespace shardopt::states {

/// The one value that all elements of a tensor are known to have on each device: a constant, or
/// what the program computes from the device's position.
struct Number {
  /// A number that tells more devices apart is not worked out.
  static constexpr int64_t kMaxValues = 1 << 16;

  /// The device's position in its group over `axes`.
  static std::optional<Number> ofPosition(const Atoms &atoms, llvm::ArrayRef<Cut> axes);
  /// Calls `compute` for a device of each kind that `over` tells apart, and keeps only the atoms
  /// that matter. Nothing if a call gives nothing.
  static std::optional<Number> tabulate(const Atoms &atoms, AtomMask over,
                                        llvm::function_ref<std::optional<double>(int64_t)> compute);
  /// Elementwise arithmetic with results of type `element`.
  static std::optional<Number> compute(const Atoms &atoms, Arithmetic kind,
                                       llvm::ArrayRef<const Number *> operands, mlir::Type element);

  double at(const Atoms &all, int64_t device) const;

  /// Those that it depends on.
  AtomMask atoms = 0;
  /// One for each position in the group over `atoms`.
  llvm::SmallVector<double, 1> values;

  friend bool operator==(const Number &, const Number &) = default;
};

/// The value of a scalar attribute, if it is real.
std::optional<double> toNumber(mlir::Attribute attribute);

} // namespace shardopt::states

#endif // SHARDOPT_VERIFY_PERDEVICE_NUMBER_H
