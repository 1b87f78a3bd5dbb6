#ifndef SHARDOPT_VERIFY_PERDEVICE_SUBAXES_H
#define SHARDOPT_VERIFY_PERDEVICE_SUBAXES_H

#include "shardopt/Dialect/Shard.h"

#include "llvm/ADT/bit.h"

namespace shardopt::perdevice {

/// A set of sub-axes. A mesh has at most 24.
using AxisMask = uint32_t;

inline AxisMask bitOf(unsigned subAxis) { return AxisMask{1} << subAxis; }

/// The axes over which an op of the dialect works. None for one that stays on its device.
Cuts getGroup(mlir::Operation *op);

/// The mesh's axes, cut so finely that every axis or part that a module names is a few of them.
class SubAxes {
public:
  /// Nothing if the module names no mesh, or several.
  static std::optional<SubAxes> find(mlir::ModuleOp module);

  const Mesh &getMesh() const { return mesh; }
  unsigned size() const { return subAxes.size(); }
  Cut operator[](unsigned subAxis) const { return subAxes[subAxis]; }

  /// The sub-axes of `axes`, from major to minor.
  llvm::SmallVector<unsigned, 4> list(llvm::ArrayRef<Cut> axes) const;
  llvm::SmallVector<unsigned, 4> list(AxisMask mask) const { return list(getCuts(mask)); }
  AxisMask getMask(llvm::ArrayRef<Cut> axes) const;
  Cuts getCuts(AxisMask mask) const;
  /// Axes that the module cuts in ways that do not nest, such as 6 into 2 x 3 and into 3 x 2.
  /// Nothing is known about them.
  AxisMask getUnnested() const { return unnested; }

  /// "dp and mp".
  std::string spell(AxisMask mask) const;

private:
  Mesh mesh;
  llvm::SmallVector<Cut> subAxes;
  AxisMask unnested = 0;
};

} // namespace shardopt::perdevice

#endif // SHARDOPT_VERIFY_PERDEVICE_SUBAXES_H
