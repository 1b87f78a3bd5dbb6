#ifndef SHARDOPT_PLAN_PLANMATCHER_H
#define SHARDOPT_PLAN_PLANMATCHER_H

// Decides which entries of a plan apply to which names. Programs and checkpoints both go through
// here, so they read a plan alike.

#include "Plan/Plan.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/MapVector.h"

namespace shardopt {

/// An argument of a program, or a tensor of a checkpoint.
struct PlanSubject {
  llvm::StringRef name;
  unsigned rank = 0;
  /// Step counters and the like belong to every stage, so the plan need not place them.
  bool needsStage = true;
  /// The parameter whose state this is, if more than its name shows that.
  llvm::StringRef parameter = {};
};

struct PlanAssignment {
  /// Null means whole.
  const PlanEntry *layout = nullptr;
  const PlanEntry *shape = nullptr;
  /// Ascending, and several for a parameter that stages share.
  llvm::SmallVector<const PlanEntry *, 1> stages;
  /// The plan is at fault about this name, and the log says why.
  bool isAtFault = false;
};

class PlanMatcher {
public:
  PlanMatcher(const Plan &plan, MessageLog &log);

  /// The entry of `inputs` for each name, or null.
  std::vector<const PlanEntry *> matchInputs(llvm::ArrayRef<llvm::StringRef> names);
  /// Call once, with all the parameters and their state.
  std::vector<PlanAssignment> matchParameters(llvm::ArrayRef<PlanSubject> subjects);
  /// The entry that gives a stage to the cell at a dotted path, or null.
  const PlanEntry *matchCell(llvm::StringRef path);

  /// Logs the patterns that disagreed or matched nothing, and the parameters in no stage. A
  /// checkpoint has no inputs and no cells, so their patterns are not held against it.
  void finish(bool isCheckpoint);

private:
  using Entries = llvm::SmallVector<const PlanEntry *, 2>;
  using Describe = std::string (*)(const PlanEntry &);

  struct Section {
    Section(llvm::ArrayRef<PlanEntry> entries, Describe describe);

    llvm::StringMap<Entries> byText;
    Entries globs;
    /// What an entry says, as a message puts it. Entries agree if this is equal.
    Describe describe;
  };

  Entries findGlobs(const Section &section, llvm::StringRef name);
  Entries findExact(const Section &section, llvm::StringRef name);
  Entries find(const Section &section, llvm::StringRef name);
  /// The entries that are meant for `state`, and not for its `parameter` as well.
  Entries findForState(const Section &section, llvm::StringRef state, llvm::StringRef parameter);
  Entries findStages(llvm::StringRef name, bool isCell);
  bool isSharedOnPurpose(const Entries &entries);
  /// Records a conflict unless `entries` agree.
  bool agree(const Section &section, const Entries &entries, llvm::StringRef name);

  void reportConflicts();
  void reportUnmatched(llvm::ArrayRef<PlanEntry> entries, llvm::StringRef noun,
                       llvm::ArrayRef<llvm::StringRef> names, bool isCheckpoint);
  void reportUnstaged();

  const Plan &plan;
  MessageLog &log;
  Section inputs, parameters, shapes, stages;

  struct Conflict {
    Describe describe;
    llvm::SmallVector<std::string> names;
  };
  llvm::MapVector<std::pair<const PlanEntry *, const PlanEntry *>, Conflict> conflicts;
  llvm::DenseSet<const PlanEntry *> used;
  llvm::DenseMap<const PlanEntry *, bool> namesOneParameter;
  std::vector<llvm::StringRef> inputNames, parameterNames, staged, unstaged;
  llvm::StringSet<> cellNames;
  size_t unmatched = 0;
};

} // namespace shardopt

#endif // SHARDOPT_PLAN_PLANMATCHER_H
