#ifndef SHARDOPT_VERIFY_PERDEVICE_CHAIN_H
#define SHARDOPT_VERIFY_PERDEVICE_CHAIN_H

// A reshard may reorder a device's elements, send blocks, and reorder them again, so the values in
// between have no layout. What it does is found by following single elements back through its ops.

#include "Verify/PerDevice/SubAxes.h"

namespace shardopt::perdevice {

using Index = llvm::SmallVector<int64_t, 4>;

/// An element on a device.
struct Point {
  int64_t device;
  Index index;
};

/// Whether a value has a layout, and so ends a chain.
bool endsChain(mlir::Value value);

/// The movements between two values that have layouts.
class Chain {
public:
  Chain(const SubAxes &subAxes, mlir::Value target);

  /// The source's element that ends up at `point`. Nothing for one that no op wrote.
  std::optional<Point> follow(const Point &point) const { return trace(point).source; }
  /// Whether `holds` accepts each of some points of the target, or all if there are few.
  bool probe(llvm::function_ref<bool(const Point &)> holds) const;
  /// Whether the blocks cannot be right, whatever the source holds.
  bool isBroken() const;

  mlir::Value target;
  /// Null if there are several.
  mlir::Value source;
  llvm::SmallDenseMap<mlir::Operation *, Cuts, 4> groups;
  AxisMask reduced = 0, kept = 0, fetched = 0, involved = 0;
  bool hasBlocks = false, hasPermute = false, reorders = false;
  /// The last op that takes elements from another device, or else the last with a table of blocks.
  mlir::Operation *suspect = nullptr;

private:
  struct Trace {
    std::optional<Point> source;
    /// A table asks for an element that nothing wrote, or it is not reduced exactly once.
    bool isFaulty = false;
  };

  void add(mlir::Operation *op);
  /// At a reduction it goes on from the last device of the group.
  Trace trace(Point point) const;

  const SubAxes &subAxes;
};

} // namespace shardopt::perdevice

#endif // SHARDOPT_VERIFY_PERDEVICE_CHAIN_H
