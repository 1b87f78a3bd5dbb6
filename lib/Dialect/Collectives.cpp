#include "Dialect/Collectives.h"

#include "Support/Wording.h"

using namespace mlir;
using namespace shardopt;

AxesAttr shardopt::getAxesAttr(MeshOp mesh, ArrayRef<Cut> axes) {
  Cuts merged;
  for (Cut axis : axes)
    appendCut(merged, axis);
  std::vector<CutSpec> specs;
  for (Cut axis : merged)
    specs.push_back(getSpec(axis, mesh.getMesh()));
  return AxesAttr::get(mesh.getContext(), FlatSymbolRefAttr::get(mesh), specs);
}

LayoutAttr shardopt::getLayoutAttr(MeshOp mesh, const Layout &layout) {
  return LayoutAttr::get(mesh.getContext(), FlatSymbolRefAttr::get(mesh),
                         getSpec(layout, mesh.getMesh()));
}

const Mesh &shardopt::resolveMesh(Operation *user, FlatSymbolRefAttr name) {
  return SymbolTable::lookupNearestSymbolFrom<MeshOp>(user, name).getMesh();
}

Cuts shardopt::resolveAxes(Operation *user, AxesAttr axes) {
  const Mesh &mesh = resolveMesh(user, axes.getMesh());
  Cuts cuts;
  for (const CutSpec &spec : axes.getSpecs())
    appendCut(cuts, llvm::cantFail(resolveCut(spec, mesh)));
  return cuts;
}

Layout shardopt::resolveLayout(Operation *user, LayoutAttr layout, ArrayRef<int64_t> globalShape) {
  SmallVector<LayoutFault> faults;
  return resolveLayout(layout.getSpec(), resolveMesh(user, layout.getMesh()), globalShape, faults);
}

static TypedAttr getFloatIdentity(Combiner combiner, FloatType type) {
  if (combiner == Combiner::Sum || combiner == Combiner::Product)
    return FloatAttr::get(type, combiner == Combiner::Sum ? 0.0 : 1.0);
  if (combiner != Combiner::Max && combiner != Combiner::Min)
    return {};
  const llvm::fltSemantics &semantics = type.getFloatSemantics();
  bool negative = combiner == Combiner::Max;
  return FloatAttr::get(type, APFloat::semanticsHasInf(semantics)
                                  ? APFloat::getInf(semantics, negative)
                                  : APFloat::getLargest(semantics, negative));
}

static APInt getIntegerIdentity(Combiner combiner, unsigned width) {
  switch (combiner) {
  case Combiner::Product:
    return {width, 1};
  case Combiner::Max:
    return APInt::getSignedMinValue(width);
  case Combiner::Min:
    return APInt::getSignedMaxValue(width);
  case Combiner::UnsignedMin:
  case Combiner::And:
    return APInt::getAllOnes(width);
  default:
    return APInt::getZero(width);
  }
}

TypedAttr shardopt::getIdentity(Combiner combiner, Type elementType) {
  if (auto type = dyn_cast<FloatType>(elementType))
    return getFloatIdentity(combiner, type);
  if (auto type = dyn_cast<ComplexType>(elementType)) {
    // The builtin dialect has no complex scalar, so a tensor without dimensions stands for one.
    auto part = dyn_cast<FloatType>(type.getElementType());
    if (!part || (combiner != Combiner::Sum && combiner != Combiner::Product))
      return {};
    std::complex<APFloat> value(cast<FloatAttr>(getFloatIdentity(combiner, part)).getValue(),
                                APFloat::getZero(part.getFloatSemantics()));
    return DenseElementsAttr::get(RankedTensorType::get({}, type), value);
  }
  if (!elementType.isIntOrIndex())
    return {};
  unsigned width = elementType.isIndex() ? IndexType::kInternalStorageBitWidth
                                         : elementType.getIntOrFloatBitWidth();
  return IntegerAttr::get(elementType, getIntegerIdentity(combiner, width));
}

//===--- Verifiers ---===//

static FailureOr<Layout> verifyLayout(Operation *op, SymbolTableCollection &symbols,
                                      FlatSymbolRefAttr name, const LayoutSpec &spec,
                                      ArrayRef<int64_t> shape) {
  auto mesh = symbols.lookupNearestSymbolFrom<MeshOp>(op, name);
  if (!mesh)
    return op->emitOpError() << "names " << name << ", which is not a shard.mesh";
  SmallVector<LayoutFault> faults;
  Layout layout = resolveLayout(spec, mesh.getMesh(), shape, faults);
  if (!faults.empty())
    return op->emitOpError(faults.front().message);
  return layout;
}

/// Returns the number of devices in a group.
template <typename Op>
static FailureOr<int64_t> verifyGroup(Op op, SymbolTableCollection &symbols) {
  LayoutSpec spec;
  spec.dims.emplace_back().cuts = op.getAxes().getSpecs();
  FailureOr<Layout> layout =
      verifyLayout(op, symbols, op.getAxes().getMesh(), spec, {kDynamicSize});
  if (failed(layout))
    return failure();
  return (*layout)[0].getCount();
}

/// Checks that the result is the input, cut along one dimension and joined along another.
template <typename Op>
static LogicalResult verifyPieces(Op op, SymbolTableCollection &symbols,
                                  std::optional<uint64_t> cut, std::optional<uint64_t> joined) {
  FailureOr<int64_t> count = verifyGroup(op, symbols);
  if (failed(count))
    return failure();
  SmallVector<int64_t> shape(op.getInput().getType().getShape());
  for (std::optional<uint64_t> dim : {cut, joined})
    if (dim && *dim >= shape.size())
      return op.emitOpError() << "names dimension " << static_cast<int64_t>(*dim)
                              << " of a tensor with " << countNoun(shape.size(), "dimension");
  if (cut && shape[*cut] != kDynamicSize) {
    if (shape[*cut] % *count != 0)
      return op.emitOpError() << "cuts dimension " << *cut << " (size " << shape[*cut] << ") into "
                              << *count << " pieces, which does not divide it";
    shape[*cut] /= *count;
  }
  if (joined && shape[*joined] != kDynamicSize &&
      llvm::MulOverflow(shape[*joined], *count, shape[*joined]))
    return op.emitOpError("gives a dimension too large for 64 bits");
  if (op.getType().getShape() != ArrayRef(shape))
    return op.emitOpError() << "over " << countNoun(*count, "device") << " gives shape "
                            << formatShape(shape) << ", not "
                            << formatShape(op.getType().getShape());
  return success();
}

template <typename Op>
static LogicalResult verifyCombiner(Op op) {
  Type element = op.getType().getElementType();
  if (getIdentity(op.getCombiner(), element))
    return success();
  return op.emitOpError() << "cannot combine " << element << " with '"
                          << spellCombiner(op.getCombiner()) << "'";
}

template <typename Op>
static LogicalResult verifyPeer(Op op, SymbolTableCollection &symbols) {
  FailureOr<int64_t> count = verifyGroup(op, symbols);
  if (failed(count))
    return failure();
  if (op.getPeer() >= static_cast<uint64_t>(*count))
    return op.emitOpError() << "names position " << static_cast<int64_t>(op.getPeer())
                            << " in a group of " << countNoun(*count, "device");
  return success();
}

template <typename Op>
static LogicalResult verifyValue(Op op) {
  Type element = op.getType().getElementType(), given = op.getValue().getType();
  if (given == (isa<ComplexType>(element) ? RankedTensorType::get({}, element) : element))
    return success();
  return op.emitOpError() << "writes a value of type " << given << " into a tensor of " << element;
}

static FailureOr<Layout> verifyLayout(Operation *op, SymbolTableCollection &symbols,
                                      LayoutAttr layout, ArrayRef<int64_t> shape) {
  if (llvm::any_of(shape, [](int64_t size) { return size < 0; }))
    return op->emitOpError("has a negative size");
  return verifyLayout(op, symbols, layout.getMesh(), layout.getSpec(), shape);
}

LogicalResult AllReduceOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return failure(failed(verifyGroup(*this, symbols)) || failed(verifyCombiner(*this)));
}

LogicalResult AllGatherOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyPieces(*this, symbols, std::nullopt, getDim());
}

LogicalResult ReduceScatterOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return failure(failed(verifyPieces(*this, symbols, getDim(), std::nullopt)) ||
                 failed(verifyCombiner(*this)));
}

LogicalResult AllToAllOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyPieces(*this, symbols, getSplitDim(), getConcatDim());
}

LogicalResult AllSliceOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyPieces(*this, symbols, getDim(), std::nullopt);
}

LogicalResult PermuteOp::verifySymbolUses(SymbolTableCollection &symbols) {
  FailureOr<int64_t> count = verifyGroup(*this, symbols);
  if (failed(count))
    return failure();
  if (std::ssize(getSources()) != *count)
    return emitOpError() << "lists " << countNoun(getSources().size(), "source")
                         << " for a group of " << countNoun(*count, "device");
  std::vector<bool> taken(*count);
  for (int64_t source : getSources()) {
    if (source == -1)
      continue;
    if (source < 0 || source >= *count || taken[source])
      return emitOpError() << "names source " << source << " twice, or outside its group";
    taken[source] = true;
  }
  return success();
}

LogicalResult SendOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyPeer(*this, symbols);
}

LogicalResult RecvOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyPeer(*this, symbols);
}

LogicalResult AxisIndexOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyGroup(*this, symbols);
}

LogicalResult GlobalIndexOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyLayout(*this, symbols, getLayout(), getSizeAttr().getInt());
}

LogicalResult LocalIndexOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyLayout(*this, symbols, getLayout(), getSizeAttr().getInt());
}

LogicalResult MaskPaddingOp::verifySymbolUses(SymbolTableCollection &symbols) {
  FailureOr<Layout> layout = verifyLayout(*this, symbols, getLayout(), getGlobalShape());
  if (failed(layout))
    return failure();
  SmallVector<int64_t, 4> local = layout->getLocalShape(getGlobalShape());
  if (getType().getShape() != ArrayRef(local))
    return emitOpError() << "has a layout whose local shape is " << formatShape(local);
  return verifyValue(*this);
}

LogicalResult KeepFirstOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return failure(failed(verifyGroup(*this, symbols)) || failed(verifyValue(*this)));
}

LogicalResult FillOp::verify() { return verifyValue(*this); }

LogicalResult RearrangeOp::verify() {
  auto sorted = llvm::to_vector(getOrder());
  llvm::sort(sorted);
  if (!llvm::equal(sorted, llvm::seq<int64_t>(getView().size())))
    return emitOpError("needs an order that names each dimension of the view once");
  int64_t elements = 1;
  for (int64_t size : getView())
    if (size < 0 || llvm::MulOverflow(elements, size, elements))
      return emitOpError("has a view with an impossible size");
  if (elements != getInput().getType().getNumElements() || elements != getType().getNumElements())
    return emitOpError("needs as many elements in its input and result as in its view");
  return success();
}

LogicalResult MoveOp::verifySymbolUses(SymbolTableCollection &symbols) {
  FailureOr<int64_t> count = verifyGroup(*this, symbols);
  if (failed(count))
    return failure();
  ArrayRef<int64_t> sizes = getSizes();
  size_t rank = sizes.size();
  for (auto [type, offsets] : {std::pair(getSource().getType(), getSourceOffsets()),
                               std::pair(getDest().getType(), getDestOffsets())}) {
    if (rank == 0 || type.getShape().size() != rank || offsets.size() != rank * *count)
      return emitOpError() << "needs a size for each dimension, and a row of offsets for each of "
                           << countNoun(*count, "device");
    for (auto [index, offset] : llvm::enumerate(offsets)) {
      size_t dim = index % rank;
      bool idle = getSourceOffsets()[index - dim] == -1;
      if (sizes[dim] < 0 || sizes[dim] > type.getDimSize(dim) ||
          (idle ? offset != -1 : offset < 0 || offset > type.getDimSize(dim) - sizes[dim]))
        return emitOpError() << "copies a block that leaves " << type << " in dimension " << dim;
    }
  }
  return success();
}

void shardopt::inlineBody(ManualOp manual) {
  Block *body = manual.getBody();
  Operation *yield = body->getTerminator();
  for (auto [argument, input] : llvm::zip_equal(body->getArguments(), manual.getInputs()))
    argument.replaceAllUsesWith(input);
  manual->replaceAllUsesWith(yield->getOperands());
  yield->erase();
  manual->getBlock()->getOperations().splice(manual->getIterator(), body->getOperations());
  manual.erase();
}

static LogicalResult verifyBorder(Operation *op, SymbolTableCollection &symbols,
                                  LayoutAttr attribute, RankedTensorType global,
                                  RankedTensorType local) {
  Operation *function = op->getParentOp();
  while (function && !function->hasAttr(names::kPerDevice))
    function = function->getParentOp();
  SmallVector<int64_t> shape(global.getShape());
  if (function)
    llvm::fill(shape, kDynamicSize);
  FailureOr<Layout> layout =
      verifyLayout(op, symbols, attribute.getMesh(), attribute.getSpec(), shape);
  if (failed(layout))
    return failure();
  if (layout->isPartial() || llvm::any_of(attribute.getSpec().dims, std::mem_fn(&DimSpec::open)))
    return op->emitOpError("needs a layout without open dimensions or a pending reduction");
  Type expected = function ? global : global.clone(layout->getLocalShape(shape));
  if (local != expected)
    return op->emitOpError() << "has parts of type " << expected << ", not " << local;
  return success();
}

LogicalResult ToLocalOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyBorder(*this, symbols, getLayout(), getInput().getType(), getType());
}

LogicalResult FromLocalOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyBorder(*this, symbols, getLayout(), getType(), getInput().getType());
}

LogicalResult ManualOp::verifyRegions() {
  if (!llvm::equal(getBody()->getArgumentTypes(), getOperandTypes()))
    return emitOpError("needs a block argument of the type of each operand");
  auto yield = dyn_cast<YieldOp>(getBody()->back());
  if (!yield || !llvm::equal(yield.getOperandTypes(), getResultTypes()))
    return emitOpError("must end in a shard.yield of its result types");
  return success();
}
