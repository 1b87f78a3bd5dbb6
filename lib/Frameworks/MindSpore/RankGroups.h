#ifndef SHARDOPT_FRAMEWORKS_MINDSPORE_RANKGROUPS_H
#define SHARDOPT_FRAMEWORKS_MINDSPORE_RANKGROUPS_H

// Which groups of ranks MindSpore will form on Ascend servers of eight devices.

#include "shardopt/Layout/Mesh.h"

#include <vector>

namespace shardopt {

/// The ranks of a group over `digits` of a rank within its stage that MindSpore refuses, or none.
/// A group must take the same devices from each of its servers: one, all, or a pair or four that
/// the server links directly.
std::vector<int64_t> findUnlinkedGroup(llvm::ArrayRef<Cut> digits, int64_t stageDevices,
                                       int64_t stages);

} // namespace shardopt

#endif // SHARDOPT_FRAMEWORKS_MINDSPORE_RANKGROUPS_H
