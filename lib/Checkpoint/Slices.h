#ifndef SHARDOPT_CHECKPOINT_SLICES_H
#define SHARDOPT_CHECKPOINT_SLICES_H

// Which rank holds which slice of a tensor, and how messages say so.

#include "Checkpoint/TensorFile.h"
#include "Diagnostics/Message.h"
#include "shardopt/Layout/LayoutSpec.h"

namespace shardopt::checkpoint {

/// The elements that one rank holds: every combination of a run from each dimension.
struct Slice {
  static Slice getWhole(llvm::ArrayRef<int64_t> shape);

  bool isWhole(size_t dim, int64_t size) const;
  /// The elements of one dimension that are not padding.
  int64_t countHeld(size_t dim) const;
  int64_t countHeld() const;
  bool overlaps(const Slice &other) const { return countShared(other) > 0; }
  /// The elements that both hold.
  int64_t countShared(const Slice &other) const;
  /// "[0:4, 8:16]", or "[0:4 + 16:17, 0:8]" for several runs.
  std::string str() const;
  friend bool operator==(const Slice &, const Slice &) = default;

  /// As stored, padding included.
  TensorShape shape;
  llvm::SmallVector<llvm::SmallVector<Run, 1>, 2> runs;
};

/// How a tensor is spread over the ranks.
struct Distribution {
  bool isHeldBy(int64_t rank) const;
  int64_t countSlices() const { return countDevices(layout.getAxes()); }
  /// Ranks with the same index are replicas.
  int64_t getSliceIndex(int64_t rank) const { return indexInGroup(layout.getAxes(), rank); }
  Slice getSlice(llvm::ArrayRef<int64_t> shape, int64_t index) const;

  /// Sets `layout` from `spec`, and returns what is wrong with it for a tensor of `shape`.
  llvm::SmallVector<LayoutFault, 0> resolve(llvm::ArrayRef<int64_t> shape);
  /// The shape of the whole tensor, were there no padding.
  TensorShape getWholeShape(llvm::ArrayRef<int64_t> sliceShape) const;
  bool isPadded() const;
  /// This distribution with `other` for its layout.
  Distribution with(const Layout &other) const;
  /// The layout in the notation of plans.
  std::string str() const;

  std::shared_ptr<const Mesh> mesh;
  LayoutSpec spec = {};
  Layout layout = Layout();
  /// The mesh axis of the pipeline, and the coordinates on it that hold the tensor. None means all.
  unsigned stageAxis = 0;
  TensorShape stages = {};
  /// Dimension 0 ends in MindSpore's optimizer sharding.
  bool isOptimizerSharded = false;
  /// Where the layout is written.
  SourcePosition origin = {};
};

/// "the file is split 2 ways over mp, and the net splits it again over dp for the optimizer".
std::string explainChange(const Distribution &file, const Distribution &net, bool isState);

/// Layouts near that of `given` under which a tensor of `shape` has slices of `sliceShape`, the
/// likeliest first. `parameter` is where state gets its first guess from.
std::vector<Distribution> findFittingLayouts(const Distribution &given,
                                             const Distribution *parameter,
                                             llvm::ArrayRef<int64_t> shape,
                                             llvm::ArrayRef<int64_t> sliceShape);

/// Whether `coarse` is `fine` without some minor cuts, so that comparing replicas can confirm it.
bool isCoarsening(const Layout &coarse, const Layout &fine);

} // namespace shardopt::checkpoint

#endif // SHARDOPT_CHECKPOINT_SLICES_H
