#ifndef SHARDOPT_COST_SCHEDULE_PRESETS_H
#define SHARDOPT_COST_SCHEDULE_PRESETS_H

// Clusters by name. docs/search.md gives the source of each figure.

#include "Cost/Schedule/Cluster.h"

namespace shardopt {

inline constexpr llvm::StringLiteral kClusterNames[] = {"a100", "h100", "ascend-910b"};

/// In the order of `kClusterNames`. Bandwidths are those that collectives reach.
inline constexpr Cluster kClusterPresets[] = {
    {80 * 0x1p30, 312e12, 0.75, 2039e9, 8, {180e9, 1e-6}, {22.5e9, 2e-6}},
    {80 * 0x1p30, 989e12, 0.75, 3350e9, 8, {270e9, 1e-6}, {45e9, 2e-6}},
    {64 * 0x1p30, 376e12, 0.75, 1280e9, 8, {126e9, 1e-6}, {22.5e9, 2e-6}},
};

/// In any letter case, and `910b` for short.
inline std::optional<Cluster> findClusterPreset(llvm::StringRef name) {
  for (size_t index = 0; index < std::size(kClusterNames); ++index)
    if (name.equals_insensitive(kClusterNames[index]) ||
        (!name.empty() && name.equals_insensitive(kClusterNames[index].split('-').second)))
      return kClusterPresets[index];
  return std::nullopt;
}

} // namespace shardopt

#endif // SHARDOPT_COST_SCHEDULE_PRESETS_H
