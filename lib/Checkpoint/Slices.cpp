#include "Checkpoint/Slices.h"

#include "Plan/Plan.h"

#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace shardopt::checkpoint {

Slice Slice::getWhole(ArrayRef<int64_t> shape) {
  Slice slice = {TensorShape(shape), {}};
  for (int64_t size : shape)
    slice.runs.push_back({{0, 0, size}});
  return slice;
}

bool Slice::isWhole(size_t dim, int64_t size) const {
  return shape[dim] == size && runs[dim].size() == 1 && runs[dim].front() == Run{0, 0, size};
}

int64_t Slice::countHeld(size_t dim) const {
  return sum_of(map_range(runs[dim], [](const Run &run) { return run.length; }), int64_t{0});
}

int64_t Slice::countHeld() const {
  int64_t count = 1;
  for (size_t dim = 0; dim < runs.size(); ++dim)
    count *= countHeld(dim);
  return count;
}

int64_t Slice::countShared(const Slice &other) const {
  auto end = [](const Run &run) { return run.globalBegin + run.length; };
  int64_t count = 1;
  for (size_t dim = 0; dim < runs.size(); ++dim) {
    int64_t shared = 0;
    for (ArrayRef<Run> left = runs[dim], right = other.runs[dim];
         !left.empty() && !right.empty();) {
      if (end(right.front()) < end(left.front()))
        std::swap(left, right);
      shared += std::max<int64_t>(
          end(left.front()) - std::max(left.front().globalBegin, right.front().globalBegin), 0);
      left = left.drop_front();
    }
    count *= shared;
  }
  return count;
}

std::string Slice::str() const {
  constexpr size_t kMaxRuns = 6;
  auto spellRun = [](const Run &run) {
    return itostr(run.globalBegin) + ":" + itostr(run.globalBegin + run.length);
  };
  auto spellDim = [&](ArrayRef<Run> all) {
    return all.empty() ? "nothing"
                       : join(map_range(all.take_front(kMaxRuns), spellRun), " + ") +
                             (all.size() > kMaxRuns ? " + ..." : "");
  };
  return "[" + join(map_range(runs, spellDim), ", ") + "]";
}

bool Distribution::isHeldBy(int64_t rank) const {
  return rank < mesh->getNumDevices() &&
         (stages.empty() || is_contained(stages, mesh->getCut(stageAxis).coordinate(rank)));
}

Slice Distribution::getSlice(ArrayRef<int64_t> shape, int64_t index) const {
  int64_t device = deviceInGroup(layout.getAxes(), 0, index);
  Slice slice = {layout.getLocalShape(shape), {}};
  for (auto [split, size] : zip_equal(layout.getSplits(), shape))
    slice.runs.push_back(split.getRuns(size, device));
  return slice;
}

/// Every slice lists its runs, so their number has a limit.
static bool isWithinLimits(const DimSpec &dim) {
  constexpr uint64_t kMaxRuns = 1 << 16, kMaxPadding = 1 << 20;
  uint64_t runs = std::max<size_t>(dim.weights.size(), 1);
  for (const CutSpec &cut : dim.cuts)
    runs = SaturatingMultiply<uint64_t>(runs, cut.axis.empty() ? cut.size : 1);
  return runs <= kMaxRuns && static_cast<uint64_t>(dim.padding) <= kMaxPadding;
}

SmallVector<LayoutFault, 0> Distribution::resolve(ArrayRef<int64_t> shape) {
  SmallVector<LayoutFault, 0> faults;
  LayoutFault tooLarge = {LayoutFault::Indivisible, -1, -1,
                          "has more segments or padding in " + str() + " than a checkpoint can"};
  if (!all_of(spec.dims, isWithinLimits))
    return {tooLarge};
  layout = resolveLayout(spec, *mesh, shape, faults);
  if (!is_contained(shape, kDynamicSize) && !countElements(layout.getLocalShape(shape)))
    faults.push_back(tooLarge);
  if (!stages.empty() && overlapsAny(mesh->getCut(stageAxis), layout.getAxes()))
    faults.push_back({LayoutFault::AxisUsedTwice, -1, -1,
                      "belongs to a stage, so it cannot be split over the pipeline axis '" +
                          mesh->getAxes()[stageAxis].name + "'"});
  return faults;
}

TensorShape Distribution::getWholeShape(ArrayRef<int64_t> sliceShape) const {
  TensorShape shape;
  for (auto [split, size] : zip_equal(layout.getSplits(), sliceShape))
    shape.push_back(static_cast<int64_t>(std::min<uint64_t>(
        SaturatingMultiply<uint64_t>(size, split.getCount()), kMaxTensorElements + 1)));
  return shape;
}

bool Distribution::isPadded() const {
  return any_of(layout.getSplits(), [](const Split &split) { return split.isPadded(); });
}

Distribution Distribution::with(const Layout &other) const {
  Distribution changed = *this;
  changed.layout = other;
  changed.spec = getSpec(other, *mesh);
  changed.isOptimizerSharded = isOptimizerSharded && other[0] == layout[0];
  return changed;
}

std::string Distribution::str() const { return spellPlanLayout(spec); }

static std::string describeSplit(const Split &split, const Mesh &mesh) {
  if (split.isWhole())
    return "whole";
  return "split " + itostr(split.getCount()) + " ways " + (split.isPlain() ? "over " : "as ") +
         getSpec(split, mesh).str();
}

std::string explainChange(const Distribution &file, const Distribution &net, bool isState) {
  // The meshes may differ, so two cuts are the same if they have one name and one size.
  auto nameCuts = [](const Split &split, const Mesh &mesh) {
    SmallVector<std::pair<std::string, int64_t>> cuts;
    for (Cut cut : split.getCuts())
      cuts.emplace_back(getSpec(cut, mesh).str(), cut.size);
    return cuts;
  };
  SmallVector<std::string> clauses;
  for (unsigned dim = 0; dim < file.layout.getRank(); ++dim) {
    const Split &from = file.layout[dim], &to = net.layout[dim];
    std::string before = describeSplit(from, *file.mesh), after = describeSplit(to, *net.mesh);
    auto fromCuts = nameCuts(from, *file.mesh), toCuts = nameCuts(to, *net.mesh);
    if (before == after && fromCuts == toCuts)
      continue;
    bool extends = from.isPlain() && to.isPlain() && toCuts.size() > fromCuts.size() &&
                   std::equal(fromCuts.begin(), fromCuts.end(), toCuts.begin());
    bool forOptimizer =
        dim == 0 && extends &&
        (net.isOptimizerSharded || toCuts.back().first == "dp" || (isState && !from.isWhole()));
    std::string clause =
        "on dimension " + utostr(dim) + " the file is " + before + ", and the net ";
    if (extends && !from.isWhole())
      clause += "splits it again over " +
                getSpec(Split(to.getCuts().drop_front(fromCuts.size())), *net.mesh).str();
    else
      clause += "has it " + after;
    if (forOptimizer)
      clause += " for the optimizer";
    else if (dim == 0 && net.isOptimizerSharded)
      clause += ", the last cut being the optimizer's";
    clauses.push_back(clause);
  }
  if (clauses.empty())
    return "the file numbers its ranks by the mesh " + file.mesh->str() + ", and the net by " +
           net.mesh->str();
  return join(clauses, "; ");
}

bool isCoarsening(const Layout &coarse, const Layout &fine) {
  return all_of_zip(coarse.getSplits(), fine.getSplits(), [](const Split &a, const Split &b) {
    return a.isWhole() || (a.getWeights() == b.getWeights() &&
                           a.getCuts() == b.getCuts().take_front(a.getCuts().size()));
  });
}

/// The split near `split` that turns `size` into `sliceSize`, if there is one.
static std::optional<Split> fitSplit(const Split &split, int64_t size, int64_t sliceSize,
                                     Cuts &free) {
  auto fits = [&](const Split &candidate) {
    return candidate.divides(size) && candidate.getLocalSize(size) == sliceSize;
  };
  for (size_t kept = split.getCuts().size() + 1; kept-- > 0;) {
    Split start(split.getCuts().take_front(kept), split.getWeights(), split.getPadding());
    if (fits(start))
      return start;
  }
  for (ArrayRef<Cut> start : {split.getCuts(), ArrayRef<Cut>()})
    for (const Cut &axis : free) {
      Cuts cuts(start);
      cuts.push_back(axis);
      if (Split longer(cuts, split.getWeights()); fits(longer)) {
        free.erase(&axis);
        return longer;
      }
    }
  if (Split padded(split.getCuts(), split.getWeights(), std::max<int64_t>(sliceSize, 1));
      fits(padded) && sliceSize * (split.getCount() - 1) < size)
    return padded;
  return std::nullopt;
}

std::vector<Distribution> findFittingLayouts(const Distribution &given,
                                             const Distribution *parameter, ArrayRef<int64_t> shape,
                                             ArrayRef<int64_t> sliceShape) {
  std::vector<Distribution> found;
  if (shape.size() != sliceShape.size())
    return found;
  if (parameter && parameter->layout.getRank() == shape.size() &&
      parameter->layout.divides(shape) &&
      equal(parameter->layout.getLocalShape(shape), sliceShape)) {
    found.push_back(*parameter);
    if (*parameter->mesh == *given.mesh)
      found.back() = given.with(parameter->layout);
  }

  // The axes of the dimensions that fit are taken. The others may go anywhere.
  Cuts taken;
  if (!given.stages.empty())
    taken.push_back(given.mesh->getCut(given.stageAxis));
  TensorShape expected = given.layout.getLocalShape(shape);
  for (unsigned dim = 0; dim < shape.size(); ++dim)
    if (sliceShape[dim] <= expected[dim])
      taken.append(given.layout[dim].getAxes());
  Cuts free = subtractAxes(given.mesh->getCuts(), taken);
  Layout layout = given.layout;
  for (unsigned dim = 0; dim < shape.size(); ++dim) {
    std::optional<Split> split = fitSplit(layout[dim], shape[dim], sliceShape[dim], free);
    if (!split)
      return found;
    layout = layout.withSplit(dim, *split);
  }
  Distribution near = given.with(layout);
  if (near.resolve(shape).empty() && (found.empty() || found.front().spec != near.spec))
    found.push_back(near);
  return found;
}

} // namespace shardopt::checkpoint
