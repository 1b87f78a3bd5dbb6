#ifndef SHARDOPT_COST_SCHEDULE_TABLE_H
#define SHARDOPT_COST_SCHEDULE_TABLE_H

#include "Cost/Schedule/Simulator.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/SmallVector.h"

#include <array>

namespace shardopt {

/// Where each action of a schedule stands, what it needs, and which transfers pair up.
class ActionTable {
public:
  /// Adds to `faults` what can be seen without running the schedule. If one of them is
  /// `Malformed`, the table must not be used.
  ActionTable(const Schedule &schedule, const PipelineCosts &costs,
              std::vector<ScheduleFault> &faults);

  const Action &operator[](ActionRef ref) const { return schedule.ranks[ref.rank][ref.index]; }
  int32_t getRank(int32_t stage) const {
    return stage % static_cast<int32_t>(schedule.ranks.size());
  }

  /// Visits each action that must be over, and by how long, before `action` can start.
  void forEachNeed(const Action &action,
                   llvm::function_ref<void(ActionRef, double delay)> visit) const;
  /// The transfer that really meets this one, whatever it was meant to carry.
  ActionRef getMatch(ActionRef transfer) const { return matches[transfer.rank][transfer.index]; }
  /// Null if the program has no such transfer.
  const StageEdge *findEdge(const Action &transfer) const;
  /// The transfers between ranks that carry what a computation produces.
  llvm::SmallVector<Action, 2> listSends(const Action &computation) const;

  bool hasBackward = false;

private:
  using TransferKey = std::tuple<uint8_t, int32_t, int32_t, int32_t>;
  static TransferKey getKey(const Action &transfer);

  void fail(int32_t rank, const llvm::Twine &text);
  void enter(ActionRef ref);
  void checkComplete();
  void matchTransfers();
  /// The rank of what is returned is -1 if the schedule lacks the action.
  ActionRef find(const Action &action) const;

  const Schedule &schedule;
  const PipelineCosts &costs;
  std::vector<ScheduleFault> &faults;
  bool hasTransfers = false;
  /// For each stage and micro-batch, the index of its forward, input and weight computation.
  std::vector<std::array<int32_t, 3>> computations;
  llvm::DenseMap<TransferKey, int32_t> transfers;
  std::vector<llvm::SmallVector<const StageEdge *, 1>> inputs, outputs;
  std::vector<std::vector<ActionRef>> matches;
};

} // namespace shardopt

#endif // SHARDOPT_COST_SCHEDULE_TABLE_H
