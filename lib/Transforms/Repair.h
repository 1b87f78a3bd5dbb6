#ifndef SHARDOPT_TRANSFORMS_REPAIR_H
#define SHARDOPT_TRANSFORMS_REPAIR_H

#include "Analysis/Program.h"

namespace shardopt {

enum class RepairScope : uint8_t { Borders, Everything };

/// Makes the repairs that the verifier offers, until it offers none, and reports each. What cannot
/// be repaired is left for the verifier to report. Fails only if the program cannot be analysed.
mlir::LogicalResult repairModule(ModuleAnalysis &analysis, RepairScope scope);

} // namespace shardopt

#endif // SHARDOPT_TRANSFORMS_REPAIR_H
