#include "Rules/RuleTable.h"
#include "Rules/Segments.h"
#include "Rules/Upstream/Body.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace shardopt {

//===----------------------------------------------------------------------===//
// Sizes
//===----------------------------------------------------------------------===//

/// A device's share of a global size or offset in a dimension that is split without padding.
static OpFoldResult divideSize(LocalOp &local, OpFoldResult size, const Split &split) {
  OpBuilder &builder = local.getBuilder();
  auto value = dyn_cast<Value>(size);
  if (!value)
    return builder.getIndexAttr(*getConstantIntValue(size) / split.getCount());
  if (split.isWhole())
    return value;
  Location loc = local.getLoc();
  Value count = arith::ConstantIndexOp::create(builder, loc, split.getCount());
  Value part = arith::DivUIOp::create(builder, loc, value, count);
  Value total = arith::MulIOp::create(builder, loc, part, count);
  Value isExact = arith::CmpIOp::create(builder, loc, arith::CmpIPredicate::eq, total, value);
  cf::AssertOp::create(builder, loc, isExact,
                       "a dynamic size of this op's result is not divisible by " +
                           std::to_string(split.getCount()));
  return part;
}

/// The global size of one dimension of an operand. It moves no data.
static OpFoldResult getGlobalSize(LocalOp &local, unsigned operand, unsigned dim) {
  if (int64_t size = local.getRule().operands[operand].shape[dim]; size != kDynamicSize)
    return local.getBuilder().getIndexAttr(size);
  auto [value, layout] = local.peekOperand(operand);
  Value size = tensor::DimOp::create(local.getBuilder(), local.getLoc(), value, dim);
  Value count =
      arith::ConstantIndexOp::create(local.getBuilder(), local.getLoc(), layout[dim].getCount());
  return local.getBuilder().createOrFold<arith::MulIOp>(local.getLoc(), size, count);
}

void replaceUnreadOperands(LocalOp &local) {
  for (auto [operand, tensor] : llvm::enumerate(local.getRule().operands)) {
    if (tensor.access != Access::ShapeOnly)
      continue;
    auto type = cast<RankedTensorType>(local.getType(operand));
    SmallVector<Value> sizes;
    for (unsigned dim = 0; dim < type.getRank(); ++dim)
      if (type.isDynamicDim(dim))
        sizes.push_back(cast<Value>(
            divideSize(local, getGlobalSize(local, operand, dim), local.getLayout(operand)[dim])));
    local.setOperand(operand,
                     tensor::EmptyOp::create(local.getBuilder(), local.getLoc(), type, sizes));
  }
}

static const Layout &getResultLayout(LocalOp &local) {
  return local.getLayout(local.getRule().operands.size());
}

/// For an op whose last operands are the dynamic sizes of its result.
static LogicalResult localizeSizes(LocalOp &local) {
  RankedTensorType type = local.getResultTensorType();
  unsigned operand = local.getOp()->getNumOperands() - type.getNumDynamicDims();
  for (unsigned dim = 0; dim < type.getRank(); ++dim) {
    if (!type.isDynamicDim(dim))
      continue;
    OpFoldResult size = divideSize(local, local.getOperand(operand), getResultLayout(local)[dim]);
    local.setOperand(operand++, cast<Value>(size));
  }
  local.clone();
  return success();
}

static FactorRule describeQuery(Operation *op) {
  FactorRule rule(op);
  auto dim = dyn_cast<tensor::DimOp>(op);
  if (isa<RankedTensorType>(op->getOperand(0).getType()) && (!dim || dim.getConstantIndex()))
    rule.operands[0].access = Access::ShapeOnly;
  return rule;
}

static LogicalResult localizeQuery(LocalOp &local) {
  const TensorRule &source = local.getRule().operands[0];
  if (source.access != Access::ShapeOnly)
    return localizeByCloning(local);
  OpFoldResult answer = local.getBuilder().getIndexAttr(static_cast<int64_t>(source.shape.size()));
  if (auto query = dyn_cast<tensor::DimOp>(local.getOp())) {
    uint64_t dim = *query.getConstantIndex();
    if (dim >= source.shape.size())
      return local.refuse("it asks for a dimension that its operand lacks");
    answer = getGlobalSize(local, 0, dim);
  }
  local.setResults(getValueOrCreateConstantIndexOp(local.getBuilder(), local.getLoc(), answer));
  return success();
}

//===----------------------------------------------------------------------===//
// Reshapes
//===----------------------------------------------------------------------===//

/// Sizes do not tell how dynamic dimensions correspond, but the op's groups do.
static FactorRule describeDynamicGroups(Operation *op, ArrayRef<ReassociationIndices> groups) {
  FactorRule rule(op);
  rule.isReshape = true;
  rule.linearOperands = {0b1};
  rule.strategyTensors = {0};
  bool expands = isa<tensor::ExpandShapeOp>(op);
  TensorRule &parts = expands ? rule.results[0] : rule.operands[0];
  TensorRule &joined = expands ? rule.operands[0] : rule.results[0];
  for (auto [group, dim, size] : llvm::zip_equal(groups, joined.dims, joined.shape)) {
    for (int64_t part : group) {
      if (parts.shape[part] == 1)
        continue;
      FactorId factor = size != kDynamicSize || dim.factors.empty()
                            ? rule.addParallel(parts.shape[part])
                            : rule.addWhole(parts.shape[part], "it is joined with a dynamic size");
      dim.factors.push_back(factor);
      parts.dims[part].factors = {factor};
    }
  }
  return rule;
}

static FactorRule describeReshape(Operation *op) {
  if (cast<ShapedType>(op->getOperand(0).getType()).hasStaticShape() &&
      cast<ShapedType>(op->getResult(0).getType()).hasStaticShape())
    return FactorRule::reshape(op);
  if (auto expand = dyn_cast<tensor::ExpandShapeOp>(op))
    return describeDynamicGroups(op, expand.getReassociationIndices());
  if (auto collapse = dyn_cast<tensor::CollapseShapeOp>(op))
    return describeDynamicGroups(op, collapse.getReassociationIndices());
  return FactorRule(op);
}

static LogicalResult localizeExpand(LocalOp &local) {
  auto op = cast<tensor::ExpandShapeOp>(local.getOp());
  RankedTensorType type = local.getResultTensorType();
  SmallVector<OpFoldResult> sizes;
  unsigned operand = 1;
  for (auto [dim, size] : llvm::enumerate(op.getStaticOutputShape())) {
    OpFoldResult global = local.getBuilder().getIndexAttr(size);
    if (size == kDynamicSize)
      global = local.getOperand(operand++);
    sizes.push_back(type.isDynamicDim(dim) ? divideSize(local, global, getResultLayout(local)[dim])
                                           : local.getBuilder().getIndexAttr(type.getDimSize(dim)));
  }
  local.setResults(tensor::ExpandShapeOp::create(local.getBuilder(), op.getLoc(), type,
                                                 local.getOperand(0), op.getReassociationIndices(),
                                                 sizes)
                       ->getResults());
  return success();
}

static LogicalResult localizeReshape(LocalOp &local) {
  if (local.getRule().isReshape) {
    Attribute shape = local.getBuilder().getI64TensorAttr(local.getResultTensorType().getShape());
    local.setOperand(
        1, arith::ConstantOp::create(local.getBuilder(), local.getLoc(), cast<TypedAttr>(shape)));
  }
  return localizeByCloning(local);
}

//===----------------------------------------------------------------------===//
// Slices, concatenation and padding
//===----------------------------------------------------------------------===//

/// The begin and end of a slice in one dimension, if they are static and it skips nothing.
static std::optional<Interval> getRange(OffsetSizeAndStrideOpInterface slice, unsigned dim) {
  int64_t offset = slice.getStaticOffsets()[dim], size = slice.getStaticSizes()[dim];
  if (offset < 0 || size <= 0 || slice.getStaticStrides()[dim] != 1)
    return std::nullopt;
  return std::pair(offset, offset + size);
}

/// The places at which `slice` and the other slices of the same tensor cut a dimension.
static SmallVector<int64_t> findBorders(OffsetSizeAndStrideOpInterface slice, unsigned dim,
                                        int64_t size) {
  SmallVector<Operation *> siblings = {slice};
  if (Value source = slice->getOperand(0);
      isa<tensor::ExtractSliceOp>(*slice) && !source.hasNUsesOrMore(kMaxSiblings))
    llvm::append_range(siblings, llvm::make_filter_range(source.getUsers(),
                                                         llvm::IsaPred<tensor::ExtractSliceOp>));
  SmallVector<int64_t> borders = {0, size};
  for (Operation *sibling : siblings)
    if (auto range = getRange(cast<OffsetSizeAndStrideOpInterface>(sibling), dim))
      borders.append({range->first, range->second});
  return borders;
}

static bool takesAll(OffsetSizeAndStrideOpInterface slice, Value full, unsigned dim) {
  OpFoldResult size = slice.getMixedSizes()[dim];
  if (!isOneInteger(slice.getMixedStrides()[dim]) || !isZeroInteger(slice.getMixedOffsets()[dim]))
    return false;
  if (auto type = cast<ShapedType>(full.getType()); !type.isDynamicDim(dim))
    return slice.getStaticSizes()[dim] == type.getDimSize(dim);
  auto query = isa<Value>(size) ? cast<Value>(size).getDefiningOp<tensor::DimOp>() : nullptr;
  return query && query.getSource() == full && query.getConstantIndex() == dim;
}

/// Relates the dimensions of operand `fullOperand` to those of the part that `slice` names.
static void mapSlice(FactorRule &rule, OffsetSizeAndStrideOpInterface slice, unsigned fullOperand,
                     TensorRule &part, const llvm::SmallBitVector &droppedDims) {
  TensorRule &full = rule.operands[fullOperand];
  DimRule *partDim = part.dims.begin();
  for (auto [dim, size] : llvm::enumerate(full.shape)) {
    if (droppedDims[dim])
      continue;
    DimRule &from = full.dims[dim], &to = *partDim++;
    int64_t offset = slice.getStaticOffsets()[dim], stride = slice.getStaticStrides()[dim];
    auto range = getRange(slice, dim);
    if (takesAll(slice, slice->getOperand(fullOperand), dim)) {
      from.factors = to.factors = {rule.addParallel(size)};
    } else if (size != kDynamicSize && range) {
      mapInterval(rule, from, to, *range, findBorders(slice, dim, size));
    } else if (size > 0 && offset >= 0 && offset < stride && size % stride == 0 &&
               slice.getStaticSizes()[dim] == size / stride) {
      to.factors = {rule.addParallel(size / stride)};
      from.factors = {to.factors.front(), rule.addWhole(stride, "the slice skips along it")};
    }
  }
}

static FactorRule describeExtractSlice(Operation *op) {
  FactorRule rule(op);
  auto slice = cast<tensor::ExtractSliceOp>(op);
  mapSlice(rule, slice, 0, rule.results[0], slice.getDroppedDims());
  rule.linearOperands = {0b1};
  rule.strategyTensors = {0};
  return rule;
}

static FactorRule describeInsertSlice(Operation *op) {
  FactorRule rule(op);
  auto slice = cast<tensor::InsertSliceOp>(op);
  mapSlice(rule, slice, 1, rule.operands[0], slice.getDroppedDims());
  rule.results[0].dims = rule.operands[1].dims;
  rule.linearOperands = {0b11};
  rule.strategyTensors = {0, 1};
  return rule;
}

template <typename SliceOp, unsigned kFullOperand>
static LogicalResult localizeSlice(LocalOp &local) {
  auto slice = cast<SliceOp>(local.clone());
  OpBuilder::InsertionGuard guard(local.getBuilder());
  local.getBuilder().setInsertionPoint(slice);
  SmallVector<OpFoldResult> offsets = slice.getMixedOffsets(), sizes = slice.getMixedSizes();
  const TensorRule &full = local.getRule().operands[kFullOperand];
  for (auto [dim, split] : llvm::enumerate(local.getLayout(kFullOperand).getSplits())) {
    if (split.isWhole())
      continue;
    if (!full.dims[dim].segments.empty())
      offsets[dim] = divideSize(local, offsets[dim], split);
    sizes[dim] = split.isPadded()
                     ? local.getBuilder().getIndexAttr(split.getLocalSize(full.shape[dim]))
                     : divideSize(local, sizes[dim], split);
  }
  auto [staticOffsets, dynamicOffsets] = decomposeMixedValues(offsets);
  auto [staticSizes, dynamicSizes] = decomposeMixedValues(sizes);
  slice.setStaticOffsets(staticOffsets);
  slice.setStaticSizes(staticSizes);
  slice.getOffsetsMutable().assign(dynamicOffsets);
  slice.getSizesMutable().assign(dynamicSizes);
  return success();
}

static FactorRule describeConcat(Operation *op) {
  FactorRule rule(op);
  TensorRule &result = rule.results[0];
  for (auto [dim, size] : llvm::enumerate(result.shape)) {
    if (dim == cast<tensor::ConcatOp>(op).getDim()) {
      mapJoinedDim(rule, dim);
      continue;
    }
    result.dims[dim].factors = {rule.addParallel(size)};
    for (TensorRule &input : rule.operands)
      if (input.shape[dim] != 0)
        input.dims[dim] = result.dims[dim];
  }
  if (op->getNumOperands() < 64)
    rule.linearOperands = {llvm::maskTrailingOnes<uint64_t>(op->getNumOperands())};
  return rule;
}

static FactorRule describePad(Operation *op) {
  FactorRule rule(op);
  rule.strategyTensors = {0};
  auto pad = cast<tensor::PadOp>(op);
  Value fill = pad.getConstantPaddingValue();
  if (!fill)
    return rule;
  SmallVector<OpFoldResult> low = pad.getMixedLowPad(), high = pad.getMixedHighPad();
  for (auto [dim, size] : llvm::enumerate(rule.operands[0].shape)) {
    if (!isZeroInteger(low[dim]) || !isZeroInteger(high[dim]) || size != rule.results[0].shape[dim])
      continue;
    FactorId factor = rule.addParallel(size);
    rule.mapOperand(0, dim, factor);
    rule.mapResult(0, dim, factor);
  }
  if (matchPattern(fill, m_AnyZeroFloat()) || matchPattern(fill, m_Zero()))
    rule.linearOperands = {0b1};
  return rule;
}

static FactorRule describeCast(Operation *op) {
  FactorRule rule(op);
  if (rule.operands[0].shape.size() != rule.results[0].shape.size())
    return rule;
  for (auto [dim, size] : llvm::enumerate(rule.operands[0].shape)) {
    int64_t other = rule.results[0].shape[dim];
    FactorId factor = rule.addParallel(size == kDynamicSize ? other : size);
    rule.mapOperand(0, dim, factor);
    rule.mapResult(0, dim, factor);
  }
  if (isa<tensor::CastOp>(op) && !rule.factors.empty())
    rule.linearOperands = {0b1};
  return rule;
}

/// The first factor of the leading dimension is what a framework takes for the batch.
static auto withBatch(FactorRule (*describe)(Operation *)) {
  return [describe](Operation *op) {
    FactorRule rule = describe(op);
    const TensorRule &first = rule.getTensor(0);
    if (!first.dims.empty() && !first.dims[0].factors.empty() && first.dims[0].segments.empty() &&
        rule.factors[first.dims[0].factors[0]].size == first.shape[0])
      rule.batchFactors = {first.dims[0].factors[0]};
    return rule;
  };
}

void addTensorRules(RuleTable &table) {
  using enum Arithmetic;
  OpRule made{.describe = [](Operation *op) { return FactorRule::elementwise(op); },
              .localize = localizeSizes};
  table.add({"tensor.empty"}, made, Undefined);
  table.add({"tensor.splat"}, made, Copy);
  table.add({"tensor.dim", "tensor.rank"}, {.describe = describeQuery, .localize = localizeQuery});
  table.add({"tensor.collapse_shape"}, {.describe = describeReshape});
  table.add({"tensor.expand_shape"}, {.describe = describeReshape, .localize = localizeExpand});
  table.add({"tensor.reshape"}, {.describe = describeReshape, .localize = localizeReshape});
  table.add({"tensor.extract_slice"},
            {.describe = withBatch(describeExtractSlice),
             .localize = localizeSlice<tensor::ExtractSliceOp, 0>},
            Window);
  table.add({"tensor.insert_slice"},
            {.describe = withBatch(describeInsertSlice),
             .localize = localizeSlice<tensor::InsertSliceOp, 1>},
            Window);
  table.add({"tensor.concat"}, {.describe = withBatch(describeConcat)}, Window);
  table.add({"tensor.pad"}, {.describe = withBatch(describePad)}, Window);
  table.add({"tensor.cast"}, {.describe = describeCast}, Copy);
  table.add({"tensor.bitcast"}, {.describe = describeCast});
  // These address single elements by their global position.
  OpRule whole{.describe = [](Operation *op) { return FactorRule(op); }};
  table.add({"tensor.extract"}, whole, Gather);
  table.add({"tensor.from_elements"}, whole, Copy);
  table.addAll("tensor", "insert generate gather scatter", whole);
}

} // namespace shardopt
