#include "shardopt/Layout/Layout.h"

#include "llvm/ADT/STLExtras.h"

using namespace llvm;

namespace shardopt {

static constexpr StringLiteral kCombinerNames[] = {"sum",  "product", "max", "min", "umax",
                                                   "umin", "and",     "or",  "xor"};

StringRef spellCombiner(Combiner combiner) { return kCombinerNames[static_cast<int>(combiner)]; }

std::optional<Combiner> parseCombiner(StringRef text) {
  for (auto [index, name] : enumerate(kCombinerNames))
    if (text == name)
      return static_cast<Combiner>(index);
  return std::nullopt;
}

Layout::Layout(ArrayRef<Split> splits, ArrayRef<Cut> axes, Combiner givenCombiner)
    : splits(splits), partialAxes(sortAxes(axes)),
      combiner(partialAxes.empty() ? Combiner::Sum : givenCombiner) {}

bool Layout::isWhole() const {
  return !isPartial() && all_of(splits, [](const Split &split) { return split.isWhole(); });
}

Cuts Layout::getAxes() const {
  Cuts axes;
  for (const Split &split : splits)
    axes.append(split.getAxes());
  axes.append(partialAxes);
  return axes;
}

Layout Layout::withSplit(unsigned dim, Split split) const {
  Layout changed = *this;
  changed.splits[dim] = std::move(split);
  return changed;
}

Layout Layout::withPartial(ArrayRef<Cut> axes, Combiner newCombiner) const {
  return Layout(splits, axes, newCombiner);
}

bool Layout::divides(ArrayRef<int64_t> shape) const {
  return all_of_zip(splits, shape,
                    [](const Split &split, int64_t size) { return split.divides(size); });
}

SmallVector<int64_t, 4> Layout::getLocalShape(ArrayRef<int64_t> shape) const {
  SmallVector<int64_t, 4> local;
  for (auto [split, size] : zip_equal(splits, shape))
    local.push_back(split.getLocalSize(size));
  return local;
}

double Layout::getLocalElements(ArrayRef<int64_t> shape) const {
  double elements = 1;
  for (auto [split, size] : zip_equal(splits, shape))
    elements *= size == kDynamicSize ? 1.0 / static_cast<double>(split.getCount())
                                     : static_cast<double>(split.getLocalSize(size));
  return elements;
}

double countWholeElements(ArrayRef<int64_t> shape) {
  return Layout(shape.size()).getLocalElements(shape);
}

SmallVector<Box, 1> Layout::getBoxes(ArrayRef<int64_t> shape, int64_t device) const {
  SmallVector<Box, 1> boxes(1);
  for (auto [split, size] : zip_equal(splits, shape)) {
    SmallVector<Run, 1> runs = split.getRuns(size, device);
    SmallVector<Box, 1> longer;
    for (const Box &box : boxes)
      for (const Run &run : runs)
        longer.emplace_back(box).push_back(run);
    boxes = std::move(longer);
  }
  return boxes;
}

hash_code hash_value(const Layout &layout) {
  size_t mixed = layout.getRank();
  for (const Split &split : layout.splits)
    mixed = mixed * 1000003 + hash_value(split);
  for (Cut axis : layout.partialAxes)
    mixed = mixed * 1000003 + axis.stride;
  return llvm::hash_value(mixed);
}

} // namespace shardopt
