#ifndef SHARDOPT_VERIFY_PERDEVICE_BORDERS_H
#define SHARDOPT_VERIFY_PERDEVICE_BORDERS_H

// Where per-device code declares layouts: its arguments and results.

#include "Verify/PerDevice/Context.h"

namespace shardopt::perdevice {

/// The state that `layout` promises for `value`. What it leaves open is unknown.
State getDeclaredState(Context &context, mlir::Operation *op, mlir::Value value, LayoutAttr layout,
                       unsigned index = 0);

/// A value that leaves per-device code.
struct Border {
  mlir::Operation *op;
  mlir::Value value;
  /// Null for a value that must be whole.
  LayoutAttr layout;
  /// "result 0".
  std::string subject;
  /// The sub-axes about which nothing is promised.
  AxisMask ignored = 0;
};

void checkBorder(Context &context, const Border &border, const State &state);

} // namespace shardopt::perdevice

#endif // SHARDOPT_VERIFY_PERDEVICE_BORDERS_H
