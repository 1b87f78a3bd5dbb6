#include "Frameworks/StableHLO/Import/Steps.h"

#include "Frameworks/StableHLO/Builder.h"

using namespace mlir;

namespace shardopt {

/// A shorter block is not worth a second reduction.
static constexpr int64_t kMinBlock = 8;

void reduceByBlocks(Operation *reduce, int64_t numDevices) {
  unsigned count = reduce->getNumResults();
  TypeRange inputs(reduce->getOperands().take_front(count));
  if (count == 0 || reduce->getNumRegions() != 1 || reduce->getNumOperands() != 2 * count ||
      hlo::getCombiner(reduce->getRegion(0)) || !llvm::all_of(inputs, hlo::isStaticTensor) ||
      !llvm::all_of(reduce->getResultTypes(), hlo::isStaticTensor) ||
      failed(verifyCompatibleShapes(inputs)))
    return;
  ArrayRef<int64_t> shape = hlo::getType(reduce->getOperand(0)).getShape();
  std::optional<hlo::Dims> dims = hlo::getIntegers(reduce, "dimensions", 1);
  if (!dims || static_cast<size_t>(dims->front()) >= shape.size())
    return;
  int64_t dim = dims->front(), blocks = std::gcd(shape[dim], numDevices);
  int64_t block = shape[dim] / blocks;
  if (blocks == 1 || block < kMinBlock)
    return;

  hlo::Dims perBlock(shape);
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
