// The checks of a checkpoint that need its layouts and none of its data.

#include "Checkpoint/Checks.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

namespace shardopt::checkpoint {
namespace {

bool hasTarget(const CheckpointTensor &tensor) {
  return tensor.isSound && !tensor.target.distributions.empty() && !tensor.target.isAtFault;
}

const Distribution *findHolder(const Listing &listing, int64_t rank) {
  const auto *found =
      find_if(listing.distributions, [&](auto &each) { return each.isHeldBy(rank); });
  return found == listing.distributions.end() ? nullptr : found;
}

/// The first rank of `wanted` that does not have its slice under `had`.
std::optional<int64_t> findFirstMisfit(const Listing &had, const Listing &wanted,
                                       ArrayRef<int64_t> shape, int64_t ranks) {
  std::set<std::tuple<const void *, const void *, int64_t, int64_t>> agreeing;
  for (int64_t rank = 0; rank < ranks; ++rank) {
    const Distribution *to = findHolder(wanted, rank), *from = findHolder(had, rank);
    if (!to)
      continue;
    if (!from)
      return rank;
    int64_t fromIndex = from->getSliceIndex(rank), toIndex = to->getSliceIndex(rank);
    if (agreeing.emplace(from, to, fromIndex, toIndex).second &&
        from->getSlice(shape, fromIndex) != to->getSlice(shape, toIndex))
      return rank;
  }
  return std::nullopt;
}

/// The sizes of the fused segments of a dimension, in lowest terms. Empty if it has none.
TensorShape getSegments(const Split &split) {
  if (!split.getWeights().empty())
    return TensorShape(split.getWeights());
  bool isSegmented = !split.isWhole() && !split.getCuts().front().isAxis();
  return TensorShape(isSegmented ? split.getCuts().front().size : 0, 1);
}

/// A pair whose dimensions run in step: a bias and its weight, or state and its parameter.
void compareSegments(const CheckpointTensor &follower, const CheckpointTensor &leader,
                     Listing CheckpointTensor::*side, Problems &log) {
  const Distribution &own = (follower.*side).distributions.front();
  const Distribution &other = (leader.*side).distributions.front();
  ArrayRef<int64_t> shape = follower.transfer.shape, otherShape = leader.transfer.shape;
  for (unsigned dim = 0; dim < shape.size(); ++dim)
    for (unsigned otherDim = 0; otherDim < otherShape.size(); ++otherDim) {
      const Split &split = own.layout[dim], &otherSplit = other.layout[otherDim];
      bool inStep = shape == otherShape ? dim == otherDim
                                        : shape.size() == 1 && shape[0] == otherShape[otherDim] &&
                                              split.getAxes() == otherSplit.getAxes();
      if (!inStep || split.isWhole() || otherSplit.isWhole() ||
          getSegments(split) == getSegments(otherSplit))
        continue;
      Message *message = log.errorFor(
          follower.name, "segment-mismatch", own.origin,
          formatv("has the layout {0}, but '{1}' has {2}, so their fused segments end up in "
                  "different orders",
                  own.str(), leader.name, other.str()),
          own.str() + other.str());
      if (message) {
        message->notes.push_back({other.origin, "the other layout comes from here"});
        message->fix = "declare the same segments for both";
      }
      return;
    }
}

/// What a layer of this name usually holds side by side.
StringRef findFusedParts(StringRef name) {
  for (StringRef part : split(name, '.')) {
    if (part.contains_insensitive("qkv") || part == "c_attn" || part == "query_key_value" ||
        part.equals_insensitive("w_pack") || part == "in_proj_weight")
      return "Q, K and V";
    if (part.contains("gate_up") || part == "w_gate_hidden" || part == "w13")
      return "gate and up";
  }
  return "";
}

/// A plain cut of a fused weight moves the data faithfully, but its pieces are not what a rank
/// computes with, and the shapes would never tell.
void checkFusedName(const CheckpointTensor &tensor, Problems &log) {
  StringRef parts = findFusedParts(tensor.name);
  if (parts.empty() || tensor.parameter || !hasTarget(tensor))
    return;
  const Distribution &from = tensor.getDistribution(), &to = tensor.target.distributions.front();
  ArrayRef<int64_t> shape = tensor.transfer.shape;
  if (shape.empty())
    return;
  unsigned dim = max_element(shape) - shape.begin();
  if (from.layout[dim].getCount() == to.layout[dim].getCount())
    return;
  for (const Distribution *side : {&from, &to}) {
    if (side->layout[dim].isWhole() || !getSegments(side->layout[dim]).empty() ||
        !side->origin.line)
      continue;
    LayoutSpec fused = side->spec;
    auto &cuts = fused.dims[dim].cuts;
    cuts.insert(cuts.begin(), {"", 0, parts.starts_with("Q") ? 3 : 2});
    if (Message *message = log.addFor(
            tensor.name, Severity::Warning, "undeclared-segments", side->origin,
            "seems to fuse " + parts + ", but " + side->str() + " cuts it into contiguous pieces"))
      message->fix = "if each rank computes with its share of every part, write " +
                     spellPlanLayout(fused) + ", or segments(4|1|1) for unequal parts";
  }
}

Message *reportMisfit(const CheckpointTensor &tensor, int64_t rank, Problems &log) {
  const Distribution &to = *findHolder(tensor.target, rank);
  const Distribution *from = findHolder(tensor.source, rank);
  if (tensor.stored.empty())
    return log.errorFor(tensor.name, "slice-mismatch", to.origin,
                        "is not in the files, which have it only as '" + tensor.target.tiedTo +
                            "'");
  if (!from)
    return log.errorFor(tensor.name, "slice-mismatch", to.origin,
                        formatv("is needed on rank {0}, but the files have it only in stage {1}",
                                rank, listNumbers(tensor.getDistribution().stages)));
  ArrayRef<int64_t> shape = tensor.transfer.shape;
  Slice had = from->getSlice(shape, from->getSliceIndex(rank));
  Slice wanted = to.getSlice(shape, to.getSliceIndex(rank));
  std::string why = explainChange(*from, to, tensor.parameter);
  Message *message = log.errorFor(
      tensor.name, "slice-mismatch", to.origin,
      (had.shape == wanted.shape
           ? formatv("has shape {0} in both the net and the file, so it would load, but with the "
                     "wrong elements: ",
                     formatShape(had.shape))
                 .str()
           : formatv("has shape {0} in the net and {1} in the file: ", formatShape(wanted.shape),
                     formatShape(had.shape))
                 .str()) +
          why);
  if (!message)
    return nullptr;
  std::vector<std::string> suppliers;
  for (const SliceCopies &source : tensor.transfer.sources)
    if (source.slice.overlaps(wanted))
      suppliers.push_back(itostr(source.copies.front().rank));
  message->notes.push_back(
      {{},
       formatv("of the whole {0}, rank {1} holds {2} and needs {3}{4}", formatShape(shape), rank,
               had.str(), wanted.str(),
               suppliers.empty() ? ""
                                 : (suppliers.size() == 1 ? ", from rank " : ", from ranks ") +
                                       joinWords(suppliers))});
  message->notes.push_back({from->origin, "the file's layout is " + from->str()});
  return message;
}

/// A tied copy that the files lack gets the original's data, and one that they have must equal it.
void bindTie(CheckpointTensor &copy, const CheckpointTensor &original, Problems &log) {
  if (copy.stored.empty()) {
    copy.source = original.source;
    copy.source.tiedTo = original.name;
    copy.transfer = original.transfer;
    copy.gaps = original.gaps;
    copy.isSound = true;
  } else if (copy.transfer.shape != original.transfer.shape ||
             copy.transfer.type != original.transfer.type) {
    log.errorFor(copy.name, "slice-mismatch", copy.getDistribution().origin,
                 formatv("is {0} of {1}, but is tied to '{2}', which is {3} of {4}",
                         formatShape(copy.transfer.shape), copy.transfer.type.getName(),
                         original.name, formatShape(original.transfer.shape),
                         original.transfer.type.getName()));
  } else if (copy.gaps.empty()) {
    append_range(copy.transfer.witnesses, original.transfer.sources);
  }
}

} // namespace

void resolveTargets(Inventory &inventory, Problems &log) {
  for (CheckpointTensor &tensor : inventory.tensors) {
    const CheckpointTensor *original = inventory.find(tensor.getOriginalName());
    if (original && original != &tensor && original->isSound && !tensor.getOriginalName().empty() &&
        (tensor.isSound || tensor.stored.empty()))
      bindTie(tensor, *original, log);
    if (!hasTarget(tensor))
      continue;
    if (tensor.target.shape && *tensor.target.shape != tensor.transfer.shape) {
      tensor.target.isAtFault = true;
      if (Message *message = log.errorFor(
              tensor.name, "slice-mismatch", tensor.target.distributions.front().origin,
              formatv("is {0} as a whole in {1}, but {2} in the checkpoint, read under {3}",
                      formatShape(*tensor.target.shape), inventory.target->describe(),
                      formatShape(tensor.transfer.shape), inventory.scheme.describe())))
        message->fix = "check that --from is the layout under which the checkpoint was saved";
      continue;
    }
    resolveListing(tensor.target, tensor.name, tensor.transfer.shape, log);
  }
}

void checkSegments(const Inventory &inventory, Problems &log) {
  for (const CheckpointTensor &tensor : inventory.tensors) {
    checkFusedName(tensor, log);
    StringRef stem = tensor.name;
    const CheckpointTensor *leader = tensor.parameter;
    if (!leader && stem.consume_back("bias"))
      leader = inventory.find((stem + "weight").str());
    if (!leader || !leader->isSound || !tensor.isSound)
      continue;
    compareSegments(tensor, *leader, &CheckpointTensor::source, log);
    if (hasTarget(tensor) && hasTarget(*leader) && inventory.target->path != inventory.scheme.path)
      compareSegments(tensor, *leader, &CheckpointTensor::target, log);
  }
}

void checkState(const Inventory &inventory, Problems &log) {
  for (const CheckpointTensor &state : inventory.tensors) {
    const CheckpointTensor *parameter = state.parameter;
    if (!parameter || !state.isSound || !parameter->isSound || state.isCounter() ||
        state.transfer.shape != parameter->transfer.shape)
      continue;
    for (const SliceCopies &source : state.transfer.sources) {
      int64_t rank = source.copies.front().rank;
      const Distribution *holder = findHolder(parameter->source, rank);
      std::optional<Slice> own;
      if (holder)
        own = holder->getSlice(state.transfer.shape, holder->getSliceIndex(rank));
      // Either may be split further than the other.
      if (own &&
          own->countShared(source.slice) == std::min(own->countHeld(), source.slice.countHeld()))
        continue;
      const Distribution &layout = state.getDistribution(), &other = parameter->getDistribution();
      if (Message *message = log.addFor(
              state.name, Severity::Warning, "state-layout", layout.origin,
              formatv("does not follow '{0}': rank {1} holds {2} of the state, and {3} of the "
                      "parameter",
                      parameter->name, rank, source.slice.str(), own ? own->str() : "nothing"),
              layout.str() + other.str()))
        message->fix = "give it the parameter's stage and its layout " + other.str() +
                       ", or split that further";
      break;
    }
  }
}

void checkAgainstRecord(const Inventory &inventory, Problems &log) {
  const std::optional<Record> &record = inventory.folder.record;
  if (!record || inventory.scheme.path == inventory.folder.path)
    return;
  for (const CheckpointTensor &tensor : inventory.tensors) {
    auto found = record->tensors.find(tensor.name);
    if (!tensor.isSound || tensor.stored.empty() || found == record->tensors.end())
      continue;
    Listing recorded = found->second;
    if (recorded.shape == tensor.transfer.shape &&
        resolveListing(recorded, tensor.name, tensor.transfer.shape, log) &&
        !findFirstMisfit(recorded, tensor.source, tensor.transfer.shape, inventory.scheme.ranks))
      continue;
    const Distribution &written = recorded.distributions.front(), &read = tensor.getDistribution();
    if (Message *message = log.addFor(
            tensor.name, Severity::Warning, "record-mismatch", read.origin,
            formatv("was written as {0} on the mesh {1}, but --from reads it as {2} on {3}",
                    written.str(), written.mesh->str(), read.str(), read.mesh->str())))
      message->fix = "leave --from out, unless you mean to give the slices another meaning";
  }
}

void checkLoads(const Inventory &inventory, const CheckpointOptions &options, Problems &log) {
  int64_t had = inventory.scheme.ranks, wanted = inventory.target->ranks;
  std::string command = makeReshardCommand(options, options.to, options.refit);
  if (wanted > had)
    log.error("slice-mismatch", {inventory.folder.path},
              formatv("the checkpoint has {0}, but {1} has {2}", countNoun(had, "rank"),
                      inventory.target->describe(), wanted))
        .fix = command;
  for (const CheckpointTensor &tensor : inventory.tensors) {
    if (!hasTarget(tensor) || (tensor.source.isAnywhere && tensor.target.isAnywhere))
      continue;
    Listing source = tensor.stored.empty() ? Listing() : tensor.source;
    if (std::optional<int64_t> rank =
            findFirstMisfit(source, tensor.target, tensor.transfer.shape,
                            tensor.stored.empty() ? wanted : std::min(had, wanted)))
      if (Message *message = reportMisfit(tensor, *rank, log))
        message->fix = command;
  }
}

} // namespace shardopt::checkpoint
