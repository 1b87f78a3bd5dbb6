#include "Checkpoint/Checkpoint.h"

#include "Checkpoint/Checks.h"
#include "Checkpoint/Output.h"

#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

namespace shardopt::checkpoint {

static std::string describeSource(const Inventory &inventory) {
  double bytes = 0;
  int64_t count = 0;
  for (const CheckpointTensor &tensor : inventory.tensors) {
    if (tensor.stored.empty())
      continue;
    ++count;
    bytes += static_cast<double>(countElements(tensor.transfer.shape).value_or(0)) *
             static_cast<double>(tensor.transfer.type.bits) / 8;
  }
  const std::string &step = inventory.folder.step;
  return formatv("{0} ({1}) on {2}{3}, under {4}", countNoun(count, "tensor"), formatBytes(bytes),
                 countNoun(inventory.folder.ranks.size(), "rank"),
                 step.empty() ? "" : " at step " + step, inventory.scheme.describe());
}

static void checkSource(const Inventory &inventory, const CheckpointOptions &options,
                        Problems &log) {
  checkAgainstRecord(inventory, log);
  checkSegments(inventory, log);
  checkState(inventory, log);
  checkChecksums(inventory, options.threads, log);
  checkDistinctSlices(inventory, log);
}

CheckpointResult checkCheckpoint(const CheckpointOptions &options) {
  Problems log;
  std::unique_ptr<Inventory> inventory = Inventory::take(options, /*mends=*/false, log);
  if (!inventory)
    return {log.collect(options.warnings), ""};
  resolveTargets(*inventory, log);
  reportMissing(*inventory, options, /*mends=*/false, [](auto &, auto &) { return true; }, log);
  checkSource(*inventory, options, log);
  transferTensors(*inventory, options, log);
  if (inventory->target)
    checkLoads(*inventory, options, log);

  CheckpointResult result = {log.collect(options.warnings), ""};
  if (result.succeeded())
    result.summary = "ok: " + describeSource(*inventory) +
                     (inventory->target ? "; it loads under " + inventory->target->describe() : "");
  return result;
}

CheckpointResult reshardCheckpoint(const CheckpointOptions &options, const ReshardOptions &what) {
  Problems log;
  auto getResult = [&] { return CheckpointResult{log.collect(options.warnings), ""}; };
  std::unique_ptr<Inventory> inventory = Inventory::take(options, /*mends=*/true, log);
  if (!inventory || !inventory->target)
    return getResult();
  resolveTargets(*inventory, log);
  Output output(*inventory, what, log);
  output.prepare();
  auto isNeeded = [](const CheckpointTensor &tensor, const Slice &gap) {
    return any_of(tensor.transfer.targets,
                  [&](auto &target) { return target.slice.overlaps(gap); });
  };
  reportMissing(*inventory, options, /*mends=*/true, isNeeded, log);
  checkSource(*inventory, options, log);
  if (!getResult().succeeded() || !output.createFiles())
    return getResult();
  transferTensors(*inventory, options, log);
  if (!getResult().succeeded() || !output.publish())
    return getResult();

  CheckpointResult result = getResult();
  auto written = static_cast<int64_t>(output.countRanks()), all = inventory->target->ranks;
  result.summary = formatv(
      "wrote {0}{1} ({2}) to {3}, from {4}", written < all ? std::to_string(written) + " of " : "",
      countNoun(all, "rank"), formatBytes(static_cast<double>(output.countBytes())), what.output,
      describeSource(*inventory));
  return result;
}

} // namespace shardopt::checkpoint
