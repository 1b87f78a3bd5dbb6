#include "States/Generators.h"

#include "Rules/Arithmetic.h"
#include "shardopt/Dialect/Shard.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace shardopt::states {

static bool comesFrom(Value value, StringRef mnemonic) {
  Operation *op = value.getDefiningOp();
  return op && op->getName().stripDialect() == mnemonic;
}

/// Threefry mixes in a rotated word, and Philox the high half of a product.
static bool isRound(Operation *op) {
  auto isMixed = [](Value word) {
    Operation *join = word.getDefiningOp();
    return comesFrom(word, "mulhi") || (join && getArithmetic(join) == Arithmetic::Or &&
                                        comesFrom(join->getOperand(0), "shift_left") &&
                                        comesFrom(join->getOperand(1), "shift_right_logical"));
  };
  return getArithmetic(op) == Arithmetic::Xor && llvm::any_of(op->getOperands(), isMixed);
}

Generators::Kind Generators::classify(Operation *op) {
  auto isInteger = [](Type type) { return getElementTypeOrSelf(type).isInteger(); };
  if (!llvm::all_of(op->getResultTypes(), isInteger) ||
      !llvm::all_of(op->getOperandTypes(), isInteger) ||
      isa_and_present<ShardDialect>(op->getDialect()))
    return Other;
  Operation *holder = calls.getCallee(op);
  holder = holder ? holder : op;
  if (holder->getNumRegions() == 0)
    return isRound(op) ? Cipher : Integers;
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
