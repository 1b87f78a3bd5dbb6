#ifndef SHARDOPT_CHECKPOINT_STEPS_H
#define SHARDOPT_CHECKPOINT_STEPS_H

// The training step that the name of a file tells.

#include "llvm/ADT/StringRef.h"

#include <map>
#include <string>
#include <vector>

namespace shardopt::checkpoint {

/// Ordered by time. A file without a step in its name comes first.
struct Step {
  /// `2_100` (epoch and step), `100`, or empty.
  std::string str() const;
  friend auto operator<=>(const Step &, const Step &) = default;

  /// MindSpore numbers the prefix anew when a job starts again, and may count epochs from 1.
  int64_t restart = 0;
  int64_t epoch = -1, step = -1;
};

using FileNamesByRank = std::map<int64_t, std::vector<std::string>>;

std::map<Step, FileNamesByRank> groupByStep(const FileNamesByRank &names);

} // namespace shardopt::checkpoint

#endif // SHARDOPT_CHECKPOINT_STEPS_H
