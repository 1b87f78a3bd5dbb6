#ifndef SHARDOPT_REPORT_COSTS_H
#define SHARDOPT_REPORT_COSTS_H

// The one analysis behind every form of the report.

#include "Cost/Program/Step.h"
#include "Report/Transfers.h"

namespace shardopt {

/// What one device does in one run of the program.
struct Totals {
  double flops = 0, productFlops = 0;
  double sentBytes = 0, launches = 0;
  double parameterBytes = 0;
  /// In seconds if the costs are timed. Otherwise FLOPs stand in for them, and sending is free.
  double computeTime = 0, collectiveTime = 0;

  double getTime() const { return computeTime + collectiveTime; }
  Totals &operator+=(const Totals &other);
};

/// A step under some schedule and way of training.
struct Scenario {
  Simulation simulation;
  /// Empty without training.
  std::vector<TrainingMemory> memory;
  /// Of the slowest rank, after the last backward pass.
  double gradientTime = 0;

  double getTime() const { return simulation.time + gradientTime; }
  double getPeakBytes() const { return findMost(memory, &TrainingMemory::getTotal); }
};

struct BorderProposal {
  /// The `stages:` of a plan.
  std::string plan;
  /// Of the slowest stage.
  double time;
};

class Costs {
public:
  Costs(const Step &step, std::vector<Transfer> transfers);

  Totals getTotals(NodeId node) const;
  Totals getTotals(const Transfer &transfer) const;
  /// The node whose line explains a transfer: for a reduction, the one that leaves it pending.
  NodeId getCulprit(const Transfer &transfer) const;

  Scenario run(const Schedule &plan, std::optional<Training> training,
               bool keepsTimeline = false) const;
  /// What a device of each rank sends, and for how long, to keep the replicas of its parameters
  /// equal.
  std::vector<Totals> getGradientTotals(Training training) const;
  /// Nothing without a pipeline, or if the parameters do not make enough layers.
  std::optional<BorderProposal> proposeBorders() const;

  const Step &step;
  const Workload &workload;
  const Graph &graph;
  Cluster cluster;
  bool isTimed;
  std::vector<Transfer> transfers;
  std::vector<Totals> stages, ranks, layers;

  /// The plan's or the default schedule, with the step's training if it has any.
  Schedule schedule;
  Scenario chosen;
};

} // namespace shardopt

#endif // SHARDOPT_REPORT_COSTS_H
