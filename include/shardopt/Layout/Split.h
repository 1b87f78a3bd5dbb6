#ifndef SHARDOPT_LAYOUT_SPLIT_H
#define SHARDOPT_LAYOUT_SPLIT_H

#include "shardopt/Layout/Mesh.h"

#include <limits>

namespace shardopt {

/// The size of a dimension that is known only at run time. It equals MLIR's marker.
inline constexpr int64_t kDynamicSize = std::numeric_limits<int64_t>::min();

/// Consecutive elements of one dimension that a device holds consecutively.
struct Run {
  int64_t globalBegin = 0;
  int64_t localBegin = 0;
  int64_t length = 0;

  friend bool operator==(const Run &, const Run &) = default;
};

/// The product of the cuts' sizes. It saturates, so that an absurd product divides nothing.
int64_t countPieces(llvm::ArrayRef<Cut> cuts);
/// How many of those pieces one device has.
int64_t countLocalPieces(llvm::ArrayRef<Cut> cuts);
/// The cuts before the last run of axes. They divide exactly, with or without padding.
llvm::ArrayRef<Cut> dropLastAxes(llvm::ArrayRef<Cut> cuts);

/// How one dimension is divided among devices. What the two devices of axis `x` hold of 0..7:
///
///     _                   0 1 2 3 4 5 6 7    0 1 2 3 4 5 6 7
///     x                   0 1 2 3            4 5 6 7
///     (segments(2), x)    0 1 4 5            2 3 6 7
///     (segments(3|1), x)  0 1 2 6            3 4 5 7
///     (x, pad(3))         0 1 2 3 4 5        6 7 . . . .
///
/// The dimension is first divided into unequal segments in the ratio of `getWeights()`, if there
/// are any. Each is then divided by the cuts in turn. Padding lengthens the pieces that the last
/// run of axes divides, so that each device's part is the same multiple of `getPadding()`.
///
/// A split does not know its dimension's size. Construction gives it a canonical form, so that two
/// splits which `normalize` leaves alone are equal when they place the elements alike.
class Split {
public:
  /// The whole dimension on every device.
  Split() = default;
  explicit Split(llvm::ArrayRef<Cut> cuts, llvm::ArrayRef<int64_t> weights = {},
                 int64_t padding = 0);

  llvm::ArrayRef<Cut> getCuts() const { return cuts; }
  llvm::ArrayRef<int64_t> getWeights() const { return weights; }
  /// Zero if there is no padding.
  int64_t getPadding() const { return padding; }

  /// The cuts that are axes.
  Cuts getAxes() const;
  /// How many different parts the devices hold.
  int64_t getCount() const { return countDevices(cuts); }

  bool isWhole() const { return cuts.empty(); }
  bool isPadded() const { return padding != 0; }
  /// Whether it has neither padding nor unequal segments.
  bool isRegular() const;
  /// Whether each device holds one contiguous block, without padding.
  bool isPlain() const;

  /// Whether this split can divide `size` elements. The functions below require it.
  bool divides(int64_t size) const;
  /// This split without padding, if `size` needs none.
  Split normalize(int64_t size) const;
  /// The elements on each device, padding included.
  int64_t getLocalSize(int64_t size) const;
  /// What `device` holds, in order. Local elements outside every run are padding.
  llvm::SmallVector<Run, 1> getRuns(int64_t size, int64_t device) const;

  /// The sizes of the unequal segments, or `size` alone.
  llvm::SmallVector<int64_t, 4> getSegmentSizes(int64_t size) const;

  /// The longest start of this split that overlaps none of `taken`.
  Split avoid(llvm::ArrayRef<Cut> taken) const;
  /// The longest start of this split that divides `size`.
  Split fit(int64_t size) const;

  /// Views the dimension as row-major `sizes` and gives each its split, as a reshape does. What
  /// cannot be expressed is dropped from the minor end, so `compose` gives back this split only
  /// if no data needs to move.
  llvm::SmallVector<Split, 2> distribute(llvm::ArrayRef<int64_t> sizes) const;
  /// Merges row-major dimensions into one. Of several splits, none may have weights or padding.
  static Split compose(llvm::ArrayRef<Split> splits, llvm::ArrayRef<int64_t> sizes);

  /// The split that applies this one, which has no weights, to each of consecutive segments.
  Split overSegments(llvm::ArrayRef<int64_t> segmentSizes) const;
  /// The inverse of `overSegments`, or the whole dimension if this split has other segments.
  Split withinSegments(llvm::ArrayRef<int64_t> segmentSizes) const;

  friend bool operator==(const Split &, const Split &) = default;
  friend llvm::hash_code hash_value(const Split &split);

private:
  Cuts cuts;
  llvm::SmallVector<int64_t, 0> weights;
  int64_t padding = 0;
};

} // namespace shardopt

#endif // SHARDOPT_LAYOUT_SPLIT_H
