#ifndef SHARDOPT_VERIFY_PERDEVICE_ATOMS_H
#define SHARDOPT_VERIFY_PERDEVICE_ATOMS_H

#include "shardopt/Dialect/Shard.h"

#include "llvm/ADT/bit.h"

namespace shardopt::states {

/// A set of atoms. A mesh has at most 24.
using AtomMask = uint32_t;

inline AtomMask bitOf(unsigned atom) { return AtomMask{1} << atom; }

/// The mesh's axes, cut so finely that every axis or part that a module names is a few of them.
class Atoms {
public:
  /// Nothing if the module names no mesh, or several.
  static std::optional<Atoms> find(mlir::ModuleOp module);

  const Mesh &getMesh() const { return mesh; }
  unsigned size() const { return atoms.size(); }
  Cut operator[](unsigned atom) const { return atoms[atom]; }

  Cuts resolve(AxesAttr axes) const;
  /// The atoms of `axes`, from major to minor.
  llvm::SmallVector<unsigned, 4> list(llvm::ArrayRef<Cut> axes) const;
  AtomMask getMask(llvm::ArrayRef<Cut> axes) const;
  Cuts getCuts(AtomMask mask) const;
  /// Axes that the module cuts in ways that do not nest, such as 6 into 2 x 3 and into 3 x 2.
  /// Nothing is known about them.
  AtomMask getOpaque() const { return opaque; }

  /// "dp and mp".
  std::string spell(AtomMask mask) const;

private:
  Mesh mesh;
  llvm::SmallVector<Cut> atoms;
  AtomMask opaque = 0;
};

} // namespace shardopt::states

#endif // SHARDOPT_VERIFY_PERDEVICE_ATOMS_H
