#ifndef SHARDOPT_VERIFY_PERDEVICE_COMBINE_H
#define SHARDOPT_VERIFY_PERDEVICE_COMBINE_H

#include "Verify/PerDevice/Context.h"

namespace shardopt::perdevice {

/// A function of values whose states count dimensions alike.
struct Formula {
  mlir::Operation *op;
  Arithmetic kind;
  /// The sets of inputs, as bit masks, in which it is linear. Inputs from the 64th on share a bit.
  llvm::ArrayRef<uint64_t> linear;
  /// The type of the result's elements.
  mlir::Type element;
  DimMask unitDims = 0;
};

/// Keeps the readings under which a formula computes a device's share of a global result.
State combine(Context &context, const Formula &formula, llvm::ArrayRef<const State *> inputs);

/// The state of a value that is one of `choices`, as `selector` decides on each device.
State choose(Context &context, mlir::Operation *op, const State &selector,
             llvm::ArrayRef<const State *> choices, DimMask unitDims);

} // namespace shardopt::perdevice

#endif // SHARDOPT_VERIFY_PERDEVICE_COMBINE_H
