#include "Checkpoint/Checkpoint.h"

#include "Checkpoint/Checks.h"
#include "Checkpoint/Output.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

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

static void checkSource(Inventory &inventory, const CheckpointOptions &options, bool writes,
                        Problems &log) {
  for (const CheckpointTensor &tensor : inventory.tensors)
    if (const ElementType &type = tensor.transfer.type;
        !type.safetensorsName.empty() && !type.isKnown() && !tensor.stored.empty())
      log.addFor(
          tensor.name, Severity::Warning, "unchecked",
          {tensor.stored.front().file->getPath().str()},
          "has the type '" + type.getName() +
              "', which is not one of the format's that we know; its bytes pass as they are");
  checkCompleteness(inventory, options, log);
  checkShardCount(inventory, options, log);
  checkFiling(inventory, log);
  checkAgainstRecord(inventory, log);
  checkSegments(inventory, log);
  checkState(inventory, log);
  checkChecksums(inventory, options.threads, log);
  checkDistinctSlices(inventory, options, writes, log);
}

static void reportOtherFiles(const Folder &folder, const CheckpointOptions &options,
                             Problems &log) {
  SetVector<StringRef> names;
  for (StringRef path : folder.otherFiles)
    if (!sys::fs::equivalent(path, options.from) && !sys::fs::equivalent(path, options.to) &&
        !(folder.pieces && path == folder.pieces->path))
      names.insert(sys::path::filename(path));
  if (!names.empty())
    log.add(Severity::Remark, "unchecked", {folder.path},
            "only tensors are converted; copy " +
                listNames(std::vector<std::string>(names.begin(), names.end()), 12) +
                " yourself if the model needs them");
}

CheckpointResult checkCheckpoint(const CheckpointOptions &options) {
  Problems log;
  std::unique_ptr<Inventory> inventory = Inventory::take(options, /*mends=*/false, log);
  if (!inventory)
    return {log.collect(options.warnings), ""};
  resolveTargets(*inventory, log);
  reportMissing(*inventory, options, /*mends=*/false, [](auto &, auto &) { return true; }, log);
  checkSource(*inventory, options, /*writes=*/false, log);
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
  checkSource(*inventory, options, /*writes=*/true, log);
  if (!getResult().succeeded() || !output.createFiles())
    return getResult();
  transferTensors(*inventory, options, log);
  if (!getResult().succeeded() || !output.publish())
    return getResult();
  reportOtherFiles(inventory->folder, options, log);

  CheckpointResult result = getResult();
  auto written = static_cast<int64_t>(output.countRanks()), all = inventory->target->ranks;
  result.summary = formatv(
      "wrote {0}{1} ({2}) to {3}, from {4}", written < all ? std::to_string(written) + " of " : "",
      countNoun(all, "rank"), formatBytes(static_cast<double>(output.countBytes())), what.output,
      describeSource(*inventory));
  return result;
}

} // namespace shardopt::checkpoint
