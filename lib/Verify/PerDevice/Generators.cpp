#include "Verify/PerDevice/Generators.h"

#include "shardopt/Dialect/Shard.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace shardopt::states {

Generators::Kind Generators::classify(Operation *op) {
  auto isInteger = [](Type type) { return getElementTypeOrSelf(type).isInteger(); };
  if (!llvm::all_of(op->getResultTypes(), isInteger) ||
      !llvm::all_of(op->getOperandTypes(), isInteger) ||
      isa_and_present<ShardDialect>(op->getDialect()))
    return Other;
  Operation *holder = calls.getCallee(op);
  holder = holder ? holder : op;
  if (holder->getNumRegions() == 0)
    return target.isCipherRound(op) ? Cipher : Integers;
  if (auto found = known.find(holder); found != known.end())
    return found->second;
  Kind kind = Integers;
  for (Region &region : holder->getRegions())
    for (Operation &inner : region.getOps())
      if (kind != Other)
        kind = std::max(kind, classify(&inner));
  return known[holder] = kind;
}

} // namespace shardopt::states
