#ifndef SHARDOPT_RULES_UPSTREAM_LOCALIZE_H
#define SHARDOPT_RULES_UPSTREAM_LOCALIZE_H

// What the `localize` hooks of the upstream dialects share.

#include "shardopt/Rules/LocalOp.h"

namespace shardopt {

/// Gives each operand whose contents do not matter a fresh `tensor.empty`.
void replaceUnreadOperands(LocalOp &local);

/// Relies on factor `i` of the rule being the op's loop `i`.
mlir::LogicalResult localizeLinalg(LocalOp &local);

} // namespace shardopt

#endif // SHARDOPT_RULES_UPSTREAM_LOCALIZE_H
