// Whether a plan's schedule fits the program's pipeline, and finishes.

#include "Cost/Program/Step.h"
#include "Diagnostics/SourceFrames.h"
#include "Verify/Global/Checker.h"

using namespace mlir;
using llvm::formatv;

namespace shardopt {

/// A rank's row of the table, or else the schedule's key.
static Location locateRow(const Step &step, int64_t rank = -1) {
  FunctionOpInterface entry = step.workload.graph.getEntry();
  ArrayRef<SourcePosition> origins = step.settings.scheduleOrigins;
  if (origins.empty())
    return entry.getLoc();
  return makeFrame(entry.getContext(), origins[rank + 1 < std::ssize(origins) ? rank + 1 : 0]);
}

/// Offers the table's computations with transfers in an order that has been simulated to work.
static std::string proposeOrder(const Schedule &schedule, const PipelineCosts &costs) {
  std::optional<Schedule> ordered = orderTransfers(schedule, costs);
  if (!ordered || !simulate(*ordered, costs).faults.empty())
    return "order each rank's passes so that it runs them after those that they need; 'schedule: "
           "1f1b' does";
  auto rows = llvm::map_range(llvm::seq(ordered->ranks.size()),
                              [&](size_t rank) { return ordered->spellRank(rank); });
  return "post the transfers one by one, in the same order on both sides; this table finishes: "
         "ranks: [" +
         llvm::join(rows, ", ") + "]";
}

static void reportFaults(Checker &checker, const Step &step, const Schedule &schedule,
                         const PipelineCosts &costs, ArrayRef<ScheduleFault> faults) {
  for (const ScheduleFault &fault : faults) {
    Location at = locateRow(step, fault.rank);
    Finding finding = fault.kind == ScheduleFault::Deadlock
                          ? Finding::error("deadlock", at, fault.text)
                      : fault.kind == ScheduleFault::CrossedMessages
                          ? Finding::error("crossed-messages", at, fault.text)
                          : Finding::error("bad-schedule", at, fault.text);
    for (const ScheduleFault::Note &note : fault.notes)
      finding.note(locateRow(step, note.rank), note.text);
    if (&fault == &faults.back())
      finding.withFix(fault.kind != ScheduleFault::Malformed
                          ? proposeOrder(schedule, costs)
                          : formatv("list each action once, for {0} and {1}",
                                    countNoun(step.workload.numStages, "stage"),
                                    countNoun(costs.microBatches, "micro-batch", "micro-batches")));
    checker.findings.add(std::move(finding));
  }
}

static void checkBubble(Checker &checker, const Step &step, const Simulation &simulation) {
  int64_t ranks = step.workload.getNumRanks(), batches = checker.devices.getMicroBatches();
  if (!step.settings.schedule || batches >= ranks)
    return;
  checker.findings.add(
      Finding::warning("pipeline-bubble", locateRow(step),
                       formatv("with {0} for {1} pipeline ranks, the devices are idle {2:f1}% of "
                               "the time even if the stages are equal",
                               countNoun(batches, "micro-batch", "micro-batches"), ranks,
                               100 * simulation.getIdleShare()))
          .withFix(formatv("use {0} micro-batches or more, or fewer stages", 4 * ranks)));
}

std::optional<Simulation> checkSchedule(Checker &checker, const Step &step) {
  if (!step.canSimulate()) {
    checker.findings.add(Finding::warning(
        "unchecked", locateRow(step),
        formatv("stages times micro-batches is more than {0}, so the schedule is not simulated",
                kMaxPasses)));
    return std::nullopt;
  }
  Schedule schedule = step.getSchedule();
  if (int64_t ranks = step.workload.getNumRanks(); std::ssize(schedule.ranks) != ranks) {
    checker.findings.add(
        Finding::error("bad-schedule", locateRow(step),
                       formatv("the schedule lists {0}, but the pipeline has {1}",
                               countNoun(std::ssize(schedule.ranks), "rank"), ranks))
            .withFix("give 'ranks' one list for each position on the pipeline axis"));
    return std::nullopt;
  }
  PipelineCosts costs = step.getCosts(step.training && step.training->recompute);
  for (StageEdge &edge : costs.edges)
    edge.transferTime = 0;
  Simulation simulation = simulate(schedule, costs);
  if (!simulation.faults.empty()) {
    reportFaults(checker, step, schedule, costs, simulation.faults);
    return std::nullopt;
  }
  checkBubble(checker, step, simulation);
  return simulation;
}

} // namespace shardopt
