#ifndef SHARDOPT_COST_SCHEDULE_SIMULATOR_H
#define SHARDOPT_COST_SCHEDULE_SIMULATOR_H

// Runs any schedule against the costs of its stages. Times are in any one unit.

#include "Cost/Schedule/Schedule.h"

#include "llvm/ADT/ArrayRef.h"

namespace shardopt {

/// For one micro-batch on one device.
struct StageCost {
  double forward = 1, backwardInput = 1, backwardWeight = 1;
  /// Held from the start of the forward pass until the weight gradient is done.
  double activationBytes = 1;
};

/// Stage `from` gives a value to the later stage `to`, and gets its gradient back.
struct StageEdge {
  int32_t from = 0, to = 0;
  double transferTime = 0;
};

struct PipelineCosts {
  /// Equal stages, each of which feeds the next.
  static PipelineCosts chain(int64_t stages, int64_t microBatches, StageCost each = {},
                             double transferTime = 0);

  std::vector<StageCost> stages;
  /// At most one for each pair of stages.
  std::vector<StageEdge> edges;
  int64_t microBatches = 1;
};

/// Action `index` of a rank's row.
struct ActionRef {
  int32_t rank = -1, index = -1;
};

struct ScheduleFault {
  enum Kind : uint8_t { Malformed, Deadlock, CrossedMessages };
  struct Note {
    int32_t rank;
    std::string text;
  };

  Kind kind;
  /// The rank whose row is at fault, or -1.
  int32_t rank;
  std::string text;
  /// For a deadlock, the cycle of waits.
  std::vector<Note> notes = {};
};

struct TimedAction {
  ActionRef action;
  double begin, end;
};

struct Simulation {
  struct Rank {
    double busy = 0;
    double peakActivationBytes = 0;
    /// The most forward passes that await their backward pass at one time.
    int64_t peakInFlight = 0;
  };

  double getIdleShare(size_t rank) const { return time > 0 ? 1 - ranks[rank].busy / time : 0; }
  double getIdleShare() const;

  /// Until the last rank is done.
  double time = 0;
  std::vector<Rank> ranks;
  /// If asked for: every action, each after all that it waits for.
  std::vector<TimedAction> timeline;
  /// The figures above mean nothing unless this is empty.
  std::vector<ScheduleFault> faults;
};

Simulation simulate(const Schedule &schedule, const PipelineCosts &costs,
                    bool keepsTimeline = false);

/// The same computations with all their transfers, in an order that is safe even if sends block
/// and messages have no tags. Returns nothing if the computations themselves cannot finish.
std::optional<Schedule> orderTransfers(const Schedule &schedule, const PipelineCosts &costs);

/// Divides `costs` into `stages` runs, none empty, so that the dearest is as cheap as can be, and
/// then so that they are most even. Returns where each run starts, or nothing if there are too few.
std::vector<int64_t> balanceStages(llvm::ArrayRef<double> costs, int64_t stages);

} // namespace shardopt

#endif // SHARDOPT_COST_SCHEDULE_SIMULATOR_H
