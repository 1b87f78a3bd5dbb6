// Loops, branches and barriers.

#include "Frameworks/StableHLO/Rules/RuleBuilder.h"

using namespace mlir;

namespace shardopt::hlo {

/// The terminator of a region of one block, if the region takes and returns these types.
static Operation *getReturn(Region &region, TypeRange arguments, std::optional<TypeRange> results) {
  if (!region.hasOneBlock() || region.front().empty() ||
      !llvm::equal(region.getArgumentTypes(), arguments))
    return nullptr;
  Operation *last = &region.front().back();
  bool fits =
      getMnemonic(last) == "return" && (!results || llvm::equal(last->getOperandTypes(), *results));
  return fits ? last : nullptr;
}

static std::optional<int64_t> getConstantInteger(Value value) {
  auto number = dyn_cast_if_present<IntegerAttr>(getSplatValue(value));
  std::optional<int64_t> small = number ? number.getValue().trySExtValue() : std::nullopt;
  return small && llvm::isInt<62>(*small) ? small : std::nullopt;
}

static bool isBinary(Operation *op, StringRef mnemonic) {
  return getMnemonic(op) == mnemonic && op->getNumOperands() == 2;
}

/// Recognises a counter that rises by a constant step from a constant to a constant.
static std::optional<int64_t> countTrips(Operation *loop, Operation *test, Operation *next) {
  Operation *compare = test->getNumOperands() == 1 ? test->getOperand(0).getDefiningOp() : nullptr;
  if (!isBinary(compare, "compare") || getComparisonDirection(compare) != "LT")
    return std::nullopt;
  auto counter = dyn_cast<BlockArgument>(compare->getOperand(0));
  if (!counter || counter.getOwner() != test->getBlock())
    return std::nullopt;
  unsigned index = counter.getArgNumber();
  Operation *add = next->getOperand(index).getDefiningOp();
  if (!isBinary(add, "add") || add->getOperand(0) != next->getBlock()->getArgument(index))
    return std::nullopt;
  std::optional<int64_t> begin = getConstantInteger(loop->getOperand(index));
  std::optional<int64_t> end = getConstantInteger(compare->getOperand(1));
  std::optional<int64_t> step = getConstantInteger(add->getOperand(1));
  if (!begin || !end || !step || *step < 1)
    return std::nullopt;
  return std::max<int64_t>(llvm::divideCeilSigned(*end - *begin, *step), 0);
}

static bool returnsOperandTypes(Operation *op) {
  return llvm::equal(op->getOperandTypes(), op->getResultTypes());
}

static std::optional<RegionFlow> describeWhile(Operation *op) {
  if (op->getNumRegions() != 2 || !returnsOperandTypes(op))
    return std::nullopt;
  TypeRange types = op->getResultTypes();
  Operation *test = getReturn(op->getRegion(0), types, std::nullopt);
  Operation *next = getReturn(op->getRegion(1), types, types);
  if (!test || !next)
    return std::nullopt;
  RegionFlow flow;
  for (unsigned index = 0; index < types.size(); ++index)
    flow.edges.push_back({{&op->getOpOperand(index), &next->getOpOperand(index)},
                          {next->getBlock()->getArgument(index),
                           test->getBlock()->getArgument(index), op->getResult(index)}});
  flow.tripCount = countTrips(op, test, next);
  return flow;
}

static std::optional<RegionFlow> describeBranch(Operation *op) {
  if (op->getNumRegions() == 0)
    return std::nullopt;
  RegionFlow flow;
  flow.tripCount = 1;
  for (Value result : op->getResults())
    flow.edges.push_back({{}, {result}});
  for (Region &region : op->getRegions()) {
    Operation *last = getReturn(region, {}, TypeRange(op->getResultTypes()));
    if (!last)
      return std::nullopt;
    for (auto [edge, returned] : llvm::zip_equal(flow.edges, last->getOpOperands()))
      edge.sources.push_back(&returned);
  }
  return flow;
}

/// Each value passes in a layout of its own, which the factors of one rule could not say.
static std::optional<RegionFlow> describeBarrier(Operation *op) {
  if (op->getNumRegions() != 0 || !returnsOperandTypes(op))
    return std::nullopt;
  RegionFlow flow;
  flow.tripCount = 1;
  for (auto [operand, result] : llvm::zip_equal(op->getOpOperands(), op->getResults()))
    flow.edges.push_back({{&operand}, {result}});
  return flow;
}

void addControlRules(RuleTable &table) {
  table.add({"stablehlo.while"}, {.describeFlow = describeWhile});
  table.add({"stablehlo.if"}, {.describeFlow = describeBranch, .chooseRegion = chooseByCondition});
  auto chooseCase = [](Operation *op, int64_t index) -> unsigned {
    return std::min<uint64_t>(index, op->getNumRegions() - 1);
  };
  table.add({"stablehlo.case"}, {.describeFlow = describeBranch, .chooseRegion = chooseCase});
  table.add({"stablehlo.optimization_barrier"}, {.describeFlow = describeBarrier});
}

} // namespace shardopt::hlo
