#ifndef SHARDOPT_LAYOUT_LAYOUT_H
#define SHARDOPT_LAYOUT_LAYOUT_H

#include "shardopt/Layout/Split.h"

namespace shardopt {

/// How the partial results of a reduction combine. `Max` and `Min` treat integers as signed.
enum class Combiner : uint8_t { Sum, Product, Max, Min, UnsignedMax, UnsignedMin, And, Or, Xor };

llvm::StringRef spellCombiner(Combiner combiner);
std::optional<Combiner> parseCombiner(llvm::StringRef text);

/// A block of a tensor that a device holds: a run in each dimension.
using Box = llvm::SmallVector<Run, 4>;

/// Which device holds which elements of a tensor: a split per dimension, and the axes over which
/// the devices hold only contributions to a pending reduction. The tensor is replicated over
/// every other axis. No two of the axes may overlap.
class Layout {
public:
  /// A whole tensor on every device.
  explicit Layout(unsigned rank = 0) : splits(rank) {}
  explicit Layout(llvm::ArrayRef<Split> splits, llvm::ArrayRef<Cut> partialAxes = {},
                  Combiner combiner = Combiner::Sum);

  unsigned getRank() const { return splits.size(); }
  llvm::ArrayRef<Split> getSplits() const { return splits; }
  const Split &operator[](unsigned dim) const { return splits[dim]; }
  llvm::ArrayRef<Cut> getPartialAxes() const { return partialAxes; }
  Combiner getCombiner() const { return combiner; }

  bool isPartial() const { return !partialAxes.empty(); }
  /// Whether every device holds the complete tensor.
  bool isWhole() const;
  /// The axes that split a dimension, then the partial ones.
  Cuts getAxes() const;

  Layout withSplit(unsigned dim, Split split) const;
  Layout withPartial(llvm::ArrayRef<Cut> axes, Combiner combiner) const;
  Layout withoutPartial() const { return Layout(splits); }

  /// Whether this layout can describe a tensor of `shape`. The functions below require it.
  bool divides(llvm::ArrayRef<int64_t> shape) const;
  llvm::SmallVector<int64_t, 4> getLocalShape(llvm::ArrayRef<int64_t> shape) const;
  /// The elements on each device, padding included. A dynamic dimension counts as one element.
  double getLocalElements(llvm::ArrayRef<int64_t> shape) const;
  /// The blocks that `device` holds, in local row-major order.
  llvm::SmallVector<Box, 1> getBoxes(llvm::ArrayRef<int64_t> shape, int64_t device) const;

  friend bool operator==(const Layout &, const Layout &) = default;
  friend llvm::hash_code hash_value(const Layout &layout);

private:
  llvm::SmallVector<Split, 4> splits;
  Cuts partialAxes;
  Combiner combiner = Combiner::Sum;
};

/// The elements of a whole tensor. A dynamic dimension counts as one element.
double countWholeElements(llvm::ArrayRef<int64_t> shape);

} // namespace shardopt

#endif // SHARDOPT_LAYOUT_LAYOUT_H
