// The checks of a checkpoint that need its layouts and none of its data.

#include "Checkpoint/Checks.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

namespace shardopt::checkpoint {
namespace {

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

/// Says so where a tensor is split only because it looks like the state of another.
void reportInferredState(const CheckpointTensor &state, const Inventory &inventory, Problems &log) {
  for (Listing CheckpointTensor::*side : {&CheckpointTensor::source, &CheckpointTensor::target}) {
    bool isSource = side == &CheckpointTensor::source;
    if (!isSource && !(state.hasTarget() && state.parameter->hasTarget()))
      return;
    const Distribution &own = (state.*side).distributions.front();
    if ((isSource ? inventory.scheme : *inventory.target).listings.contains(state.name) ||
        own.countSlices() == 1 ||
        own.origin.line != (state.parameter->*side).distributions.front().origin.line ||
        own.origin.column != (state.parameter->*side).distributions.front().origin.column)
      continue;
    if (Message *message = log.addFor(state.name, Severity::Warning, "state-layout", own.origin,
                                      "repeats the name and shape of '" + state.parameter->name +
                                          "', so it is taken for its state and split like it",
                                      getStateWord(state.name, state.parameter->name)))
      message->fix = "to confirm or change that, give it a layout of its own in a plan";
    return;
  }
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
                         formatShape(copy.transfer.shape), copy.transfer.type.name, original.name,
                         formatShape(original.transfer.shape), original.transfer.type.name));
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
    if (!tensor.hasTarget())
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
    resolveListing(tensor.target, tensor, tensor.transfer.shape, log);
  }
}

void checkState(const Inventory &inventory, Problems &log) {
  for (const CheckpointTensor &state : inventory.tensors) {
    const CheckpointTensor *parameter = state.parameter;
    if (!parameter || !state.isSound || !parameter->isSound || state.isCounter() ||
        state.transfer.shape != parameter->transfer.shape)
      continue;
    if (state.isParameterInferred)
      reportInferredState(state, inventory, log);
    if (inventory.folder.pieces)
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
        resolveListing(recorded, tensor, tensor.transfer.shape, log) &&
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

void checkLoads(const Inventory &inventory, Problems &log) {
  // The loaders of these formats cut the pieces anew.
  if (inventory.folder.pieces)
    return;
  int64_t had = inventory.scheme.ranks, wanted = inventory.target->ranks;
  std::string command = makeReshardCommand(inventory.options, inventory.options.to);
  if (wanted > had)
    log.error("slice-mismatch", {inventory.folder.path},
              formatv("the checkpoint has {0}, but {1} has {2}", countNoun(had, "rank"),
                      inventory.target->describe(), wanted))
        .fix = command;
  for (const CheckpointTensor &tensor : inventory.tensors) {
    if (!tensor.hasTarget() || (tensor.source.isAnywhere && tensor.target.isAnywhere))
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
