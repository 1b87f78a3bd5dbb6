// Matches the stored slices of one tensor against its layout.

#include "Checkpoint/Inventory.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

namespace shardopt::checkpoint {
namespace {

SmallVector<int64_t> getRanks(ArrayRef<StoredSlice> slices) {
  return map_to_vector(slices, [](const StoredSlice &slice) { return slice.rank; });
}

/// The slices grouped by shape, the commonest first.
std::vector<std::vector<StoredSlice>> groupByShape(ArrayRef<StoredSlice> slices) {
  MapVector<ArrayRef<int64_t>, std::vector<StoredSlice>> byShape;
  for (const StoredSlice &slice : slices)
    byShape[slice.tensor->shape].push_back(slice);
  std::vector<std::vector<StoredSlice>> groups;
  for (auto &[shape, group] : byShape)
    groups.push_back(std::move(group));
  std::stable_sort(groups.begin(), groups.end(),
                   [](const auto &a, const auto &b) { return a.size() > b.size(); });
  return groups;
}

class TensorMatcher {
public:
  TensorMatcher(CheckpointTensor &tensor, const Inventory &inventory, Problems &log)
      : tensor(tensor), transfer(tensor.transfer), distributions(tensor.source.distributions),
        inventory(inventory), options(inventory.options), log(log) {}

  void run() {
    sortHolders();
    if (tensor.source.isAtFault || !checkTypes() || !findShape() ||
        !resolveListing(tensor.source, tensor, transfer.shape, log))
      return;
    tensor.isSound = true;
    std::vector<std::vector<SliceCopies>> found(distributions.size());
    std::vector<std::vector<Slice>> gaps(distributions.size());
    for (size_t index = 0; index < distributions.size(); ++index) {
      tensor.isSound &= checkShapes(distributions[index], holders[index]);
      if (tensor.isSound)
        collectSlices(distributions[index], holders[index], found[index], gaps[index]);
    }
    if (!tensor.isSound)
      return;
    // Where stages split it differently, one that has all of it is read and the rest compared.
    size_t best =
        min_element(gaps, [](auto &a, auto &b) { return a.size() < b.size(); }) - gaps.begin();
    std::swap(distributions[0], distributions[best]);
    tensor.gaps = std::move(gaps[best]);
    transfer.sources = std::exchange(found[best], {});
    for (const std::vector<SliceCopies> &others : found)
      if (tensor.gaps.empty())
        append_range(transfer.witnesses, others);
  }

private:
  SourcePosition locate(const StoredSlice &slice) const { return {slice.file->getPath().str()}; }

  void sortHolders() {
    holders.resize(distributions.size());
    std::vector<StoredSlice> strays;
    for (const StoredSlice &slice : tensor.stored) {
      auto *holder = find_if(distributions, [&](auto &each) { return each.isHeldBy(slice.rank); });
      (holder == distributions.end() ? strays : holders[holder - distributions.begin()])
          .push_back(slice);
      if (holder != distributions.end())
        held.push_back(slice);
    }
    if (!strays.empty() && !tensor.source.isAtFault)
      log.addFor(tensor.name, Severity::Warning, "stray-tensor", locate(strays.front()),
                 "is on " + listRanks(getRanks(strays)) + ", outside its stage in " +
                     inventory.scheme.describe() + ", and is not read there");
  }

  bool checkTypes() {
    const StoredSlice *first = nullptr;
    for (const StoredSlice &slice : held) {
      first = first ? first : &slice;
      if (slice.tensor->type == first->tensor->type)
        continue;
      log.errorFor(tensor.name, "slice-mismatch", locate(slice),
                   formatv("is {0} on rank {1}, but {2} on rank {3}", slice.tensor->type.name,
                           slice.rank, first->tensor->type.name, first->rank));
      return false;
    }
    transfer.type = (first ? *first : tensor.stored.front()).tensor->type;
    return true;
  }

  /// The shape that the record has for a padded tensor, whose slices cannot tell.
  std::optional<TensorShape> findUnpaddedShape() const {
    if (const std::optional<Record> &record = inventory.folder.record)
      if (auto found = record->tensors.find(tensor.name); found != record->tensors.end())
        return found->second.shape;
    return std::nullopt;
  }

  bool findShape() {
    size_t index = find_if(holders, [](auto &slices) { return !slices.empty(); }) - holders.begin();
    ArrayRef<StoredSlice> slices = index < holders.size() ? holders[index] : tensor.stored;
    ArrayRef<int64_t> sliceShape = findCommonestShape(slices);
    std::optional<TensorShape> shape = tensor.source.shape;
    if (const CheckpointTensor *parameter = tensor.parameter;
        !shape && parameter && parameter->isSound && !tensor.isCounter() &&
        parameter->transfer.shape.size() == sliceShape.size()) {
      shape = parameter->transfer.shape;
      hasParameterShape = true;
    }
    if (!shape) {
      Listing unsized = {{distributions[index < holders.size() ? index : 0]}};
      if (!resolveListing(unsized, tensor, TensorShape(sliceShape.size(), kDynamicSize), log))
        return false;
      const Distribution &distribution = unsized.distributions.front();
      tensor.isShapeInferred = !distribution.isPadded();
      shape = tensor.isShapeInferred ? distribution.getWholeShape(sliceShape) : findUnpaddedShape();
      if (!shape)
        return reportUnknownShape(distribution, sliceShape), false;
    }
    if (!countElements(*shape)) {
      log.errorFor(tensor.name, "bad-input", distributions.front().origin,
                   "would have the impossible shape " + formatShape(*shape));
      return false;
    }
    transfer.shape = *shape;
    return true;
  }

  void reportUnknownShape(const Distribution &distribution, ArrayRef<int64_t> sliceShape) {
    if (Message *message = log.errorFor(tensor.name, "unknown-shape", distribution.origin,
                                        "is padded, and its slices, " +
                                            formatShape(distribution.getWholeShape(sliceShape)) +
                                            " together, do not tell how much of that is padding"))
      message->fix =
          "give its shape without padding in the plan: 'shapes: {" + tensor.name + ": [...]}'";
  }

  /// The slice of a rank, which may have left out the padding at its end, as PyTorch does.
  std::optional<Slice> findSlice(const Distribution &distribution,
                                 const StoredSlice &stored) const {
    Slice slice = distribution.getSlice(transfer.shape, distribution.getSliceIndex(stored.rank));
    if (slice.shape == stored.tensor->shape)
      return slice;
    for (size_t dim = 0; dim < slice.shape.size(); ++dim) {
      slice.shape[dim] = 0;
      for (Run &run : slice.runs[dim])
        run.localBegin = std::exchange(slice.shape[dim], slice.shape[dim] + run.length);
    }
    return slice.shape == stored.tensor->shape ? std::optional(slice) : std::nullopt;
  }

  bool checkShapes(Distribution &distribution, ArrayRef<StoredSlice> slices) {
    TensorShape expected = distribution.layout.getLocalShape(transfer.shape);
    std::vector<StoredSlice> wrong;
    copy_if(slices, std::back_inserter(wrong), [&](const StoredSlice &slice) {
      return slice.tensor->shape != expected && !findSlice(distribution, slice);
    });
    for (const std::vector<StoredSlice> &group : groupByShape(wrong))
      if (reportShape(distribution, group, /*isUnanimous=*/group.size() == slices.size()))
        return true;
    return wrong.empty();
  }

  /// Returns true if `--refit` settled it.
  bool reportShape(Distribution &distribution, ArrayRef<StoredSlice> group, bool isUnanimous) {
    ArrayRef<int64_t> actual = group.front().tensor->shape;
    const Distribution *parameter = tensor.parameter && tensor.parameter->isSound
                                        ? &tensor.parameter->getDistribution()
                                        : nullptr;
    std::vector<Distribution> fits =
        findFittingLayouts(distribution, parameter, transfer.shape, actual);
    auto coarser = find_if(fits, [&](const Distribution &fit) {
      return fit.mesh == distribution.mesh && isCoarsening(fit.layout, distribution.layout);
    });
    bool canRefit = isUnanimous && coarser != fits.end();
    if (canRefit && options.refit) {
      log.addFor(tensor.name, Severity::Remark, "slice-mismatch", distribution.origin,
                 "is read as " + coarser->str() + ", and not as " + distribution.str());
      distribution = *coarser;
      return true;
    }

    TensorShape expected = distribution.layout.getLocalShape(transfer.shape);
    Message *message =
        log.errorFor(tensor.name, "slice-mismatch", locate(group.front()),
                     formatv("has shape {0} on {1}, but its layout {2} gives a rank {3} of {4}",
                             formatShape(actual), listRanks(getRanks(group)), distribution.str(),
                             formatShape(expected), formatShape(transfer.shape)));
    if (!message)
      return false;
    message->notes.push_back({distribution.origin, "the layout comes from here"});
    if (hasParameterShape)
      message->notes.push_back({{},
                                "it is state, which must follow the shape of its parameter '" +
                                    tensor.parameter->name + "'"});
    if (!fits.empty()) {
      const Distribution &fit = canRefit ? *coarser : fits.front();
      message->notes.push_back({{},
                                "it would fit the layout " + fit.str() + ": " +
                                    explainChange(fit, distribution, tensor.parameter)});
    }
    if (isUnanimous && actual.size() == expected.size()) {
      TensorShape together = distribution.getWholeShape(actual);
      int64_t spare = countElements(together).value_or(0) - *countElements(transfer.shape);
      if (spare != 0 && !canRefit && !distribution.isPadded())
        message->notes.push_back(
            {{},
             formatv("together the slices make {0}, so {1} elements {2}", formatShape(together),
                     std::abs(spare), spare > 0 ? "overlap or are padding" : "are in a gap")});
    }
    if (canRefit)
      message->fix = makeReshardCommand(
          options, options.to.empty() ? inventory.scheme.path : options.to, /*refit=*/true);
    else if (isUnanimous && !fits.empty())
      message->fix = "if that is how it was saved, say so in the plan that you give to --from";
    return false;
  }

  void collectSlices(const Distribution &distribution, ArrayRef<StoredSlice> slices,
                     std::vector<SliceCopies> &found, std::vector<Slice> &gaps) {
    std::map<int64_t, SliceCopies> byIndex;
    for (const StoredSlice &stored : slices) {
      auto [entry, isNew] = byIndex.try_emplace(distribution.getSliceIndex(stored.rank));
      if (isNew)
        entry->second.slice = *findSlice(distribution, stored);
      if (entry->second.slice.shape == stored.tensor->shape)
        entry->second.copies.push_back(stored);
      else
        transfer.witnesses.push_back({*findSlice(distribution, stored), {stored}});
    }
    for (int64_t index = 0, count = distribution.countSlices(); index < count; ++index) {
      if (auto entry = byIndex.find(index); entry != byIndex.end())
        found.push_back(std::move(entry->second));
      else if (Slice slice = distribution.getSlice(transfer.shape, index); slice.countHeld() > 0)
        addGap(gaps, std::move(slice));
    }
  }

  /// Joins a gap to the last one if, in one dimension, it continues each of its runs.
  static void addGap(std::vector<Slice> &gaps, Slice gap) {
    auto continues = [](const Run &first, const Run &second) {
      return first.globalBegin + first.length == second.globalBegin;
    };
    for (size_t dim = 0; !gaps.empty() && dim < gap.runs.size(); ++dim) {
      Slice joined = gaps.back();
      joined.runs[dim] = gap.runs[dim];
      if (joined.runs != gap.runs || !all_of_zip(gaps.back().runs[dim], gap.runs[dim], continues))
        continue;
      for (auto [run, first] : zip(joined.runs[dim], gaps.back().runs[dim]))
        run = {first.globalBegin, first.localBegin, first.length + run.length};
      gaps.pop_back();
      return addGap(gaps, std::move(joined));
    }
    gaps.push_back(std::move(gap));
  }

  CheckpointTensor &tensor;
  Transfer &transfer;
  SmallVectorImpl<Distribution> &distributions;
  const Inventory &inventory;
  const CheckpointOptions &options;
  Problems &log;
  /// The stored slices of each distribution, and of all of them.
  std::vector<std::vector<StoredSlice>> holders;
  std::vector<StoredSlice> held;
  bool hasParameterShape = false;
};

} // namespace

ArrayRef<int64_t> findCommonestShape(ArrayRef<StoredSlice> slices) {
  return groupByShape(slices).front().front().tensor->shape;
}

void matchSlices(CheckpointTensor &tensor, const Inventory &inventory, Problems &log) {
  if (inventory.folder.pieces)
    matchPieces(tensor, *inventory.folder.pieces, log);
  else
    TensorMatcher(tensor, inventory, log).run();
}

bool resolveListing(Listing &listing, const CheckpointTensor &tensor, ArrayRef<int64_t> shape,
                    Problems &log) {
  for (Distribution &distribution : listing.distributions)
    for (const LayoutFault &fault : distribution.resolve(shape)) {
      listing.isAtFault = true;
      Message *message =
          log.errorFor(tensor.name, fault.getRule(), distribution.origin, fault.message);
      if (!message || fault.kind != LayoutFault::Indivisible || fault.dim < 0)
        continue;
      // Padding would move the scales away from their groups.
      if (tensor.isQuantized) {
        message->fix = "choose a degree that divides it";
        continue;
      }
      LayoutSpec padded = distribution.spec;
      padded.dims[fault.dim].padding = 1;
      SmallVector<LayoutFault> left;
      resolveLayout(padded, *distribution.mesh, shape, left);
      if (left.empty() && distribution.origin.line)
        message->fix = "choose a degree that divides it, or pad it: " + spellPlanLayout(padded);
    }
  return !listing.isAtFault;
}

} // namespace shardopt::checkpoint
