#ifndef SHARDOPT_VERIFY_GLOBAL_RESOURCES_H
#define SHARDOPT_VERIFY_GLOBAL_RESOURCES_H

#include "Cost/Program/Step.h"
#include "Verify/Global/Checker.h"

namespace shardopt {

/// Checks a program against its plan's cluster and schedule.
void checkResources(Checker &checker, Severity overflow);

/// Returns a run of the schedule, or nothing if it has reported a fault.
std::optional<Simulation> checkSchedule(Checker &checker, const Step &step);

} // namespace shardopt

#endif // SHARDOPT_VERIFY_GLOBAL_RESOURCES_H
