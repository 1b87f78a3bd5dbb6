#include "shardopt/Layout/Split.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/Support/MathExtras.h"

#include <numeric>

using namespace llvm;

namespace shardopt {

int64_t countPieces(ArrayRef<Cut> cuts) {
  int64_t product = 1;
  for (Cut cut : cuts)
    if (MulOverflow(product, cut.size, product))
      return std::numeric_limits<int64_t>::max();
  return product;
}

ArrayRef<Cut> dropLastAxes(ArrayRef<Cut> cuts) {
  while (!cuts.empty() && cuts.back().isAxis())
    cuts = cuts.drop_back();
  return cuts;
}

/// The length of a device's part of each piece that the last run of axes divides.
static int64_t getBlockSize(const Split &split, int64_t segmentSize) {
  ArrayRef<Cut> outer = dropLastAxes(split.getCuts());
  int64_t block = divideCeilSigned(segmentSize / countPieces(outer),
                                   countPieces(split.getCuts().drop_front(outer.size())));
  return split.isPadded() ? static_cast<int64_t>(alignTo(block, split.getPadding())) : block;
}

int64_t countLocalPieces(ArrayRef<Cut> cuts) { return countPieces(cuts) / countDevices(cuts); }

Split::Split(ArrayRef<Cut> givenCuts, ArrayRef<int64_t> givenWeights, int64_t givenPadding) {
  if (all_equal(givenWeights)) {
    appendCut(cuts, Cut::segments(std::max<int64_t>(givenWeights.size(), 1)));
    givenWeights = {};
  }
  for (Cut cut : givenCuts)
    appendCut(cuts, cut);
  if (!cuts.empty() && !cuts.back().isAxis())
    cuts.pop_back();
  if (cuts.empty())
    return;
  padding = givenPadding;
  int64_t unit = 0;
  for (int64_t weight : givenWeights)
    unit = std::gcd(unit, weight);
  for (int64_t weight : givenWeights)
    weights.push_back(weight / unit);
}

Cuts Split::getAxes() const {
  return Cuts(make_filter_range(cuts, [](Cut cut) { return cut.isAxis(); }));
}

bool Split::isRegular() const { return weights.empty() && !isPadded(); }

bool Split::isPlain() const {
  return isRegular() && all_of(cuts, [](Cut cut) { return cut.isAxis(); });
}

bool Split::divides(int64_t size) const {
  if (size == kDynamicSize)
    return true;
  int64_t total = weights.empty() ? 1 : sum_of(weights);
  return size % total == 0 &&
         size / total % countPieces(isPadded() ? dropLastAxes(cuts) : getCuts()) == 0;
}

SmallVector<int64_t, 4> Split::getSegmentSizes(int64_t size) const {
  if (weights.empty())
    return {size};
  int64_t unit = size / sum_of(weights);
  return map_to_vector<4>(weights, [&](int64_t weight) { return weight * unit; });
}

Split Split::normalize(int64_t size) const {
  if (isPadded() && size != kDynamicSize && getLocalSize(size) * getCount() == size)
    return Split(cuts, weights);
  return *this;
}

int64_t Split::getLocalSize(int64_t size) const {
  if (size == kDynamicSize)
    return size;
  if (!isPadded())
    return size / getCount();
  int64_t blocks = 0;
  for (int64_t segment : getSegmentSizes(size))
    blocks += getBlockSize(*this, segment);
  return blocks * countLocalPieces(cuts);
}

SmallVector<Run, 1> Split::getRuns(int64_t size, int64_t device) const {
  ArrayRef<Cut> outer = dropLastAxes(cuts);
  int64_t blockIndex = indexInGroup(getCuts().drop_front(outer.size()), device);
  int64_t localPieces = countLocalPieces(outer);
  SmallVector<Run, 1> runs;
  int64_t segmentBegin = 0, localBegin = 0;
  for (int64_t segment : getSegmentSizes(size)) {
    int64_t pieceSize = segment / countPieces(outer), block = getBlockSize(*this, segment);
    int64_t length = std::min(block, pieceSize - blockIndex * block);
    for (int64_t localPiece = 0; localPiece < localPieces && length > 0; ++localPiece) {
      int64_t piece = 0, place = 1, rest = localPiece;
      for (Cut cut : reverse(outer)) {
        piece += place * (cut.isAxis() ? cut.coordinate(device) : rest % cut.size);
        rest /= cut.isAxis() ? 1 : cut.size;
        place *= cut.size;
      }
      runs.push_back({segmentBegin + piece * pieceSize + blockIndex * block,
                      localBegin + localPiece * block, length});
    }
    segmentBegin += segment;
    localBegin += localPieces * block;
  }
  return runs;
}

Split Split::avoid(ArrayRef<Cut> taken) const {
  const Cut *clash = find_if(cuts, [&](Cut cut) { return overlapsAny(cut, taken); });
  if (clash == cuts.end())
    return *this;
  if (isPadded())
    return {};
  Cuts kept(cuts.begin(), clash);
  Cuts free = subtractAxes(*clash, taken);
  if (!free.empty() && free.front() == clash->major(free.front().size))
    kept.push_back(free.front());
  return Split(kept, weights);
}

Split Split::fit(int64_t size) const {
  if (divides(size))
    return *this;
  if (!isRegular())
    return {};
  return distribute({size, 1}).front();
}

SmallVector<Split, 2> Split::distribute(ArrayRef<int64_t> sizes) const {
  if (sizes.size() == 1)
    return {fit(sizes.front())};
  SmallVector<Split, 2> splits(sizes.size());
  if (!isRegular())
    return splits;
  const Cut *next = cuts.begin();
  Cut cut;
  for (auto [size, split] : zip_equal(sizes, splits)) {
    Cuts taken;
    int64_t left = size;
    while (left != 1 && (cut.size > 1 || next != cuts.end())) {
      if (cut.size == 1)
        cut = *next++;
      int64_t part = size == kDynamicSize ? cut.size : std::gcd(cut.size, left);
      taken.push_back(cut.major(part));
      cut = cut.minor(cut.size / part);
      left = size == kDynamicSize ? left : left / part;
      if (cut.size > 1)
        break;
    }
    split = Split(taken);
    if (left != 1)
      break;
  }
  return splits;
}

Split Split::compose(ArrayRef<Split> splits, ArrayRef<int64_t> sizes) {
  if (splits.size() == 1)
    return splits.front();
  Cuts cuts;
  for (auto [split, size] : zip_equal(splits, sizes)) {
    cuts.append(split.cuts);
    if (size == kDynamicSize || size == 0)
      break;
    cuts.push_back(Cut::segments(size / countPieces(split.cuts)));
  }
  return Split(cuts);
}

Split Split::overSegments(ArrayRef<int64_t> segmentSizes) const {
  return Split(cuts, segmentSizes, padding);
}

Split Split::withinSegments(ArrayRef<int64_t> segmentSizes) const {
  if (isWhole())
    return {};
  Cuts inner = cuts;
  if (auto count = static_cast<int64_t>(segmentSizes.size());
      count > 1 && all_equal(segmentSizes)) {
    if (inner.front().isAxis() || inner.front().size % count != 0)
      return {};
    inner.front().size /= count;
  }
  Split candidate(inner, {}, padding);
  return candidate.overSegments(segmentSizes) == *this ? candidate : Split();
}

hash_code hash_value(const Split &split) {
  // The solver hashes layouts in its inner loop, so this avoids a general hash per field.
  uint64_t mixed = split.padding + split.weights.size();
  for (Cut cut : split.cuts)
    mixed = (mixed * 0x9E3779B97F4A7C15 + cut.size) * 0x9E3779B97F4A7C15 + cut.stride;
  return {static_cast<size_t>(mixed)};
}

} // namespace shardopt
