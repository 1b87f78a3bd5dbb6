#ifndef SHARDOPT_CHECKPOINT_CHECKS_H
#define SHARDOPT_CHECKPOINT_CHECKS_H

// The checks that follow an inventory.

#include "Checkpoint/Inventory.h"

namespace shardopt::checkpoint {

// On layouts alone, in LayoutChecks.cpp.

/// Gives tied copies their data, and resolves the target layout of each tensor.
void resolveTargets(Inventory &inventory, Problems &log);
/// Fused weights whose segments are undeclared, or differ from those of their bias or state.
void checkSegments(const Inventory &inventory, Problems &log);
/// Optimizer state that lies on other ranks than the part of the parameter that it updates.
void checkState(const Inventory &inventory, Problems &log);
/// A `--from` that contradicts the checkpoint's own record.
void checkAgainstRecord(const Inventory &inventory, Problems &log);
/// Whether each rank of the target finds in its folder just the slices that it needs.
void checkLoads(const Inventory &inventory, const CheckpointOptions &options, Problems &log);

// On data, in DataChecks.cpp.

void checkChecksums(const Inventory &inventory, unsigned threads, Problems &log);
/// Slices that should differ and are identical.
void checkDistinctSlices(const Inventory &inventory, Problems &log);
/// Runs the transfer of every sound tensor, and reports the replicas that differ.
void transferTensors(Inventory &inventory, const CheckpointOptions &options, Problems &log);
/// A short hash of a sample of each rank's data.
std::map<int64_t, std::string> sampleRanks(const Folder &folder);

} // namespace shardopt::checkpoint

#endif // SHARDOPT_CHECKPOINT_CHECKS_H
