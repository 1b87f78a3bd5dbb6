#include "Driver/Steps.h"

#include "States/Check.h"
#include "Transforms/ApplyPlan.h"
#include "Transforms/Lower.h"
#include "Transforms/Propagate.h"
#include "Transforms/Repair.h"
#include "Transforms/Verify.h"

#include "llvm/Support/Process.h"

using namespace mlir;

namespace shardopt {

LogicalResult runSteps(ModuleOp module, const Steps &steps, TimingScope &timing) {
  auto run = [&](bool isWanted, StringRef name, function_ref<LogicalResult()> step) {
    if (!isWanted)
      return true;
    TimingScope scope = timing.nest(name);
    return succeeded(step());
  };
  bool verifies = steps.verify || steps.fix || steps.lower;
  // A report shows a dump as its framework would run it, and any other program as it is lowered.
  VerifyOptions options{.assumesPropagation =
                            steps.propagate || steps.lower || (steps.reports && !isDump(module)),
                        .overflow = verifies ? Severity::Error : Severity::Warning,
                        .checksLowering = !steps.reports};
  verifies |= steps.reports;
  if (!run(true, "plan", [&] { return configureModule(module, steps.configuration); })) {
    // A fault of the plan must not hide the program's own.
    if (verifies && !module.getOps<MeshOp>().empty())
      (void)verifyModule(module, options);
    return failure();
  }
  RepairScope scope = steps.fix ? RepairScope::Everything : RepairScope::Borders;
  bool checksLowering =
      steps.checkLowering || llvm::sys::Process::GetEnv("SHARDOPT_CHECK_LOWERING") == "1";
  return success(
      run(steps.fix || steps.fixBorders, "fix", [&] { return repairModule(module, scope); }) &&
      run(steps.propagate && !steps.lower, "propagate", [&] { return propagateModule(module); }) &&
      run(verifies && !steps.lower, "verify", [&] { return verifyModule(module, options); }) &&
      run(steps.lower, "lower", [&] { return verifyAndLowerModule(module); }) &&
      run(steps.lower && checksLowering, "check-lowering", [&] {
        FindingList findings;
        checkLoweredModule(module, findings);
        return findings.emit();
      }));
}

LogicalResult runSteps(ModuleOp module, const Steps &steps) {
  TimingScope untimed;
  return runSteps(module, steps, untimed);
}

} // namespace shardopt
