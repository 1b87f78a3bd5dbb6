#include "Frameworks/StableHLO/Import/Reductions.h"

#include "Frameworks/StableHLO/Builder.h"

using namespace mlir;

namespace shardopt {

/// A shorter block is not worth a second reduction.
static constexpr int64_t kMinBlock = 8;

/// The static shape that all inputs share.
static std::optional<hlo::Dims> getInputShape(Operation *reduce) {
  std::optional<hlo::Dims> shape;
  for (Type type : TypeRange(reduce->getOperands().take_front(reduce->getNumResults()))) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    if (!tensor || !tensor.hasStaticShape() || (shape && tensor.getShape() != ArrayRef(*shape)))
      return std::nullopt;
    shape.emplace(tensor.getShape());
  }
  return shape;
}

void reduceByBlocks(Operation *reduce, int64_t numDevices) {
  unsigned count = reduce->getNumResults();
  if (reduce->getNumRegions() != 1 || reduce->getNumOperands() != 2 * count ||
      hlo::getCombiner(reduce->getRegion(0)) ||
      !llvm::all_of(reduce->getResultTypes(), llvm::IsaPred<RankedTensorType>))
    return;
  std::optional<hlo::Dims> shape = getInputShape(reduce);
  std::optional<hlo::Dims> dims = hlo::getIntegers(reduce, "dimensions");
  if (!shape || !dims || dims->size() != 1 || static_cast<size_t>(dims->front()) >= shape->size())
    return;
  int64_t dim = dims->front(), blocks = std::gcd((*shape)[dim], numDevices);
  int64_t block = (*shape)[dim] / blocks;
  if (blocks == 1 || block < kMinBlock)
    return;

  hlo::Dims perBlock = *shape;
  perBlock[dim] = blocks;
  hlo::Dims blocked = perBlock;
  blocked.insert(blocked.begin() + dim + 1, block);
  OpBuilder builder(reduce);
  hlo::Builder build(builder, reduce->getLoc());
  Operation *first = reduce->clone();
  first->setDiscardableAttrs(ArrayRef<NamedAttribute>());
  hlo::setAttr(first, "dimensions", builder.getDenseI64ArrayAttr(dim + 1));
  for (OpResult result : first->getResults()) {
    unsigned input = result.getResultNumber();
    first->setOperand(input, build.reshape(reduce->getOperand(input), blocked));
    result.setType(hlo::getType(result).clone(perBlock));
    reduce->setOperand(input, result);
  }
  builder.insert(first);
}

} // namespace shardopt
