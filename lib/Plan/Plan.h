#ifndef SHARDOPT_PLAN_PLAN_H
#define SHARDOPT_PLAN_PLAN_H

// A plan file, which annotates a program or a checkpoint by name; see docs/plans.md.

#include "Diagnostics/MessageLog.h"
#include "Plan/Names.h"
#include "Plan/Settings.h"
#include "shardopt/Layout/LayoutSpec.h"

namespace shardopt {

inline constexpr uint64_t kMaxPlanBytes = uint64_t{16} << 20;
inline constexpr int64_t kMaxPlanStages = int64_t{1} << 16;
inline constexpr int64_t kMaxMicroBatches = int64_t{1} << 24;
/// The pipeline axis of a mesh, unless a plan or a program names another.
inline constexpr llvm::StringLiteral kDefaultPipelineAxis = "pp";

/// A pattern, and what its section of the plan says about the names that it matches.
struct PlanEntry {
  NamePattern pattern;
  SourcePosition position = {};

  /// In `inputs` and `parameters`.
  LayoutSpec layout = {};
  /// In `inputs`, if stated. -1 means that micro-batches do not cut the input.
  std::optional<int64_t> batchDim = {};
  /// In `shapes`.
  std::vector<int64_t> shape = {};
  /// In `tied`: the parameter of which this name is a copy.
  std::string original = {};
  /// In `stages`.
  int64_t stage = 0;
  bool cellsOnly = false;
};

struct PlanPipeline {
  std::string axis = kDefaultPipelineAxis.str();
  std::optional<int64_t> microBatches;
  SourcePosition position;
};

struct Plan {
  std::string file;
  std::optional<Mesh> mesh;
  SourcePosition meshPosition;
  /// Always there if there are several stages.
  std::optional<PlanPipeline> pipeline;
  std::vector<PlanEntry> inputs, parameters, shapes, tied, stageEntries;
  /// Where each stage is listed.
  std::vector<SourcePosition> stages;
  Settings settings;

  /// Reading dropped something that was at fault. The rest can still be matched against names, but
  /// an absence proves nothing.
  bool isIncomplete = false;
};

/// Logs every fault. Returns nothing only if no part of the file could be read.
std::optional<Plan> parsePlan(llvm::StringRef text, llvm::StringRef file, MessageLog &log);
std::optional<Plan> readPlan(llvm::StringRef path, MessageLog &log);

/// Text that `parsePlan` reads back as the same plan.
std::string writePlan(const Plan &plan);

/// `[[mp, dp], _]`: a layout in the notation of plans.
std::string spellPlanLayout(const LayoutSpec &layout);

} // namespace shardopt

#endif // SHARDOPT_PLAN_PLAN_H
