#include "Frameworks/Torch/TMTensor.h"

#include "shardopt/Dialect/Shard.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

MLIR_DEFINE_EXPLICIT_TYPE_ID(shardopt::TMTensorDialect)

namespace shardopt {

TMTensorDialect::TMTensorDialect(MLIRContext *context)
    : Dialect(getDialectNamespace(), context, TypeID::get<TMTensorDialect>()) {
  allowUnknownOperations();
  context->loadDialect<arith::ArithDialect, linalg::LinalgDialect, tensor::TensorDialect>();
}

static ParseResult parseTypedOperands(OpAsmParser &parser, OperationState &state) {
  SmallVector<OpAsmParser::UnresolvedOperand> operands;
  SmallVector<Type> types;
  return failure(parser.parseOperandList(operands) || parser.parseOptionalColonTypeList(types) ||
                 parser.resolveOperands(operands, types, parser.getNameLoc(), state.operands));
}

/// `dimension(1) ins(%x : ...) outs(%y : ...) { ... } -> types`
static ParseResult parseClauses(OpAsmParser &parser, OperationState &state) {
  if (parser.parseOptionalAttrDict(state.attributes))
    return failure();
  for (StringRef keyword; keyword != "outs";) {
    Attribute value;
    if (parser.parseKeyword(&keyword) || parser.parseLParen() ||
        (keyword == "ins" || keyword == "outs" ? parseTypedOperands(parser, state)
                                               : parser.parseAttribute(value)) ||
        parser.parseRParen())
      return failure();
    if (value)
      state.attributes.set(keyword, value);
  }
  std::unique_ptr<Region> body;
  if (OptionalParseResult parsed = parser.parseOptionalRegion(body); parsed.has_value()) {
    if (*parsed)
      return failure();
    state.addRegion(std::move(body));
  }
  return failure(succeeded(parser.parseOptionalArrow()) && parser.parseTypeList(state.types));
}

std::optional<Dialect::ParseOpHook> TMTensorDialect::getParseOperationHook(StringRef name) const {
  return name.ends_with(".yield") ? ParseOpHook(parseTypedOperands) : ParseOpHook(parseClauses);
}

namespace {

/// Builds linalg ops in which each element meets a whole row: its own along one dimension, or that
/// of a scatter's updates. That repeats work, but leaves the other dimensions parallel.
class RowExpander {
public:
  RowExpander(Operation *op, unsigned dim)
      : op(op), builder(op), loc(op->getLoc()), dim(dim),
        rowLoop(cast<ShapedType>(op->getResultTypes().front()).getRank()),
        own(builder.getMultiDimIdentityMap(rowLoop + 1).dropResult(rowLoop)),
        other(own.dropResult(dim).insertResult(builder.getAffineDimExpr(rowLoop), dim)) {}

  /// An inclusive scan gives each running value, and the last of each row.
  void expandScan() {
    auto fold = [&](Value init, AffineMap map, bool stopsAtOwn) {
      return createGeneric({op->getOperand(0)}, {other, map}, init, [&](ValueRange elements) {
        Value element = elements[0], running = elements[1];
        Value isFirst = compare(arith::CmpIPredicate::eq, getPosition(rowLoop), getIndex(0));
        Value next = select(isFirst, element, applyBody({running, element}));
        if (!stopsAtOwn)
          return next;
        return select(compare(arith::CmpIPredicate::ule, getPosition(rowLoop), getPosition(dim)),
                      next, running);
      });
    };
    SmallVector<Value> results = {fold(op->getOperand(1), own, true), op->getOperand(2)};
    if (!op->getResult(1).use_empty()) {
      // A total needs no second loop along the row.
      other = own = builder.getMultiDimIdentityMap(rowLoop);
      rowLoop = dim;
      results[1] = fold(op->getOperand(2), own.dropResult(dim), false);
    }
    replaceWith(results);
  }

  /// An element's place is the number of those that sort before it. Ties keep their order.
  void expandSort() {
    SmallVector<Value> pairs;
    SmallVector<AffineMap> maps;
    for (Value operand : op->getOperands()) {
      pairs.append(2, operand);
      maps.append({other, own});
    }
    maps.push_back(own);
    Value empty = tensor::EmptyOp::create(builder, loc,
                                          tensor::getMixedSizes(builder, loc, op->getOperand(0)),
                                          builder.getIndexType());
    Value zeros = linalg::FillOp::create(builder, loc, getIndex(0), empty).getResult(0);
    Value places = createGeneric(pairs, maps, zeros, [&](ValueRange elements) -> Value {
      SmallVector<Value> swapped;
      for (unsigned index = 0; index < pairs.size(); ++index)
        swapped.push_back(elements[index ^ 1]);
      Value one = getIndex(1), zero = getIndex(0);
      Value staysBefore = select(applyBody(elements.drop_back()), one, zero);
      Value movesBefore = select(applyBody(swapped), zero, one);
      Value theirs = getPosition(rowLoop), mine = getPosition(dim);
      Value later = select(compare(arith::CmpIPredicate::ugt, theirs, mine), movesBefore, zero);
      Value counts = select(compare(arith::CmpIPredicate::ult, theirs, mine), staysBefore, later);
      return arith::AddIOp::create(builder, loc, elements.back(), counts);
    });
    replaceWith(llvm::map_to_vector(op->getOperands(), [&](Value operand) {
      return createGeneric(
          {operand, places}, {other, other, own}, operand, [&](ValueRange elements) {
            return select(compare(arith::CmpIPredicate::eq, elements[1], getPosition(dim)),
                          elements[0], elements[2]);
          });
    }));
  }

  /// Each element folds in, in order, the updates that name it. `window` maps the updates.
  void expandScatter(ArrayRef<int64_t> indexedDims, AffineMap window) {
    SmallVector<Value> inputs = {op->getOperand(0)};
    SmallVector<AffineMap> maps = {window};
    for (int64_t column = 0; column < std::ssize(indexedDims); ++column) {
      inputs.push_back(op->getOperand(1));
      maps.push_back(
          AffineMap::get(rowLoop + 1, 0,
                         {builder.getAffineDimExpr(rowLoop), builder.getAffineConstantExpr(column)},
                         builder.getContext()));
    }
    maps.push_back(own);
    replaceWith(createGeneric(inputs, maps, op->getOperand(2), [&](ValueRange elements) {
      Value next = applyBody({elements.front(), elements.back()});
      for (auto [indexed, element] : llvm::zip(indexedDims, elements.drop_front())) {
        Value index = arith::IndexCastOp::create(builder, loc, builder.getIndexType(), element);
        next = select(compare(arith::CmpIPredicate::eq, index, getPosition(indexed)), next,
                      elements.back());
      }
      return next;
    }));
  }

private:
  Value createGeneric(ValueRange inputs, ArrayRef<AffineMap> maps, Value init,
                      function_ref<Value(ValueRange)> buildBody) {
    SmallVector<utils::IteratorType> loops(own.getNumDims(), utils::IteratorType::parallel);
    loops[rowLoop] = utils::IteratorType::reduction;
    auto generic =
        linalg::GenericOp::create(builder, loc, init.getType(), inputs, init, maps, loops,
                                  [&](OpBuilder &inside, Location, ValueRange elements) {
                                    OpBuilder::InsertionGuard guard(builder);
                                    builder.setInsertionPointToEnd(inside.getInsertionBlock());
                                    linalg::YieldOp::create(builder, loc, buildBody(elements));
                                  });
    if (Attribute stage = op->getAttr(names::kStage))
      generic->setAttr(names::kStage, stage);
    return generic.getResult(0);
  }

  Value applyBody(ValueRange arguments) {
    Block &body = op->getRegion(0).front();
    IRMapping mapping;
    mapping.map(body.getArguments(), arguments);
    for (Operation &scalar : llvm::drop_end(body))
      builder.clone(scalar, mapping);
    return mapping.lookupOrDefault(body.back().getOperand(0));
  }

  Value getIndex(int64_t value) { return arith::ConstantIndexOp::create(builder, loc, value); }
  Value getPosition(unsigned loop) { return linalg::IndexOp::create(builder, loc, loop); }
  Value compare(arith::CmpIPredicate predicate, Value lhs, Value rhs) {
    return arith::CmpIOp::create(builder, loc, predicate, lhs, rhs);
  }
  Value select(Value condition, Value then, Value otherwise) {
    return arith::SelectOp::create(builder, loc, condition, then, otherwise);
  }

  void replaceWith(ArrayRef<Value> results) {
    op->replaceAllUsesWith(results);
    op->erase();
  }

  Operation *op;
  OpBuilder builder;
  Location loc;
  unsigned dim;
  /// The loop over the other elements of the row.
  unsigned rowLoop;
  /// The maps to an element and to the others in its row.
  AffineMap own, other;
};

/// Whether the body takes two elements of each of `tensors`, and yields one `result`.
bool hasBody(Operation *op, ValueRange tensors, Type result) {
  SmallVector<Type> elements;
  for (Value tensor : tensors)
    elements.append(2, getElementTypeOrSelf(tensor));
  if (op->getNumRegions() != 1 || !op->getRegion(0).hasOneBlock() ||
      op->getRegion(0).front().empty())
    return false;
  Block &body = op->getRegion(0).front();
  return llvm::equal(body.getArgumentTypes(), elements) &&
         llvm::equal(body.back().getOperandTypes(), ArrayRef(result));
}

/// Knows the scatters whose updates cover one element of each indexed dimension, and all of the
/// rest.
void expandScatterIfKnown(Operation *op) {
  auto indexed = op->getAttrOfType<DenseI64ArrayAttr>("dimension_map");
  if (!indexed || op->getNumOperands() != 3 || op->getNumResults() != 1)
    return;
  auto updates = cast<ShapedType>(op->getOperand(0).getType());
  auto indices = cast<ShapedType>(op->getOperand(1).getType());
  auto target = cast<ShapedType>(op->getOperand(2).getType());
  int64_t rank = target.getRank(), firstWindowDim = rank - (updates.getRank() - 1);
  if (rank == 0 || updates.getRank() == 0 || firstWindowDim < 0 ||
      indices.getShape() != ArrayRef<int64_t>{updates.getDimSize(0), indexed.size()} ||
      !indices.getElementType().isSignlessInteger() || op->getResultTypes().front() != target ||
      updates.getElementType() != target.getElementType() ||
      !hasBody(op, op->getOperand(2), target.getElementType()) ||
      llvm::any_of(indexed.asArrayRef(), [&](int64_t dim) { return dim < 0 || dim >= rank; }))
    return;
  Builder builder(op->getContext());
  SmallVector<AffineExpr> window = {builder.getAffineDimExpr(rank)};
  for (int64_t dim = 0; dim < rank; ++dim) {
    bool isIndexed = llvm::is_contained(indexed.asArrayRef(), dim);
    int64_t size = dim < firstWindowDim ? 1 : updates.getDimSize(1 + dim - firstWindowDim);
    if (size != (isIndexed ? 1 : target.getDimSize(dim)))
      return;
    if (dim >= firstWindowDim)
      window.push_back(isIndexed ? builder.getAffineConstantExpr(0)
                                 : builder.getAffineDimExpr(dim));
  }
  RowExpander(op, 0).expandScatter(indexed, AffineMap::get(rank + 1, 0, window, op->getContext()));
}

void expandIfKnown(Operation *op) {
  if (op->getNumOperands() == 0 ||
      !llvm::all_of(op->getOperandTypes(), llvm::IsaPred<RankedTensorType>) ||
      op->hasAttr(names::kLayout) || op->hasAttr(names::kStrategy))
    return;
  if (op->getName().stripDialect() == "scatter")
    return expandScatterIfKnown(op);
  auto dimension = op->getAttrOfType<IntegerAttr>("dimension");
  auto first = cast<RankedTensorType>(op->getOperand(0).getType());
  if (!dimension || dimension.getValue().uge(first.getRank()))
    return;
  auto dim = static_cast<unsigned>(dimension.getValue().getZExtValue());
  Builder builder(op->getContext());
  if (op->getName().stripDialect() == "scan") {
    Type last = RankedTensorType::Builder(first).dropDim(dim);
    if (op->getAttr("inclusive") == builder.getBoolAttr(true) &&
        llvm::equal(op->getOperandTypes(), ArrayRef<Type>{first, first, last}) &&
        llvm::equal(op->getResultTypes(), ArrayRef<Type>{first, last}) &&
        hasBody(op, op->getOperand(0), first.getElementType()))
      RowExpander(op, dim).expandScan();
    return;
  }
  auto hasShape = [&](Type type) { return cast<ShapedType>(type).getShape() == first.getShape(); };
  if (op->getName().stripDialect() == "sort" && llvm::all_of(op->getOperandTypes(), hasShape) &&
      llvm::equal(op->getOperandTypes(), op->getResultTypes()) &&
      hasBody(op, op->getOperands(), builder.getI1Type()))
    RowExpander(op, dim).expandSort();
}

} // namespace

void expandTorchOps(ModuleOp module) {
  if (Dialect *dialect = module->getContext()->getLoadedDialect<TMTensorDialect>())
    module.walk([&](Operation *op) {
      if (op->getDialect() == dialect)
        expandIfKnown(op);
    });
}

} // namespace shardopt
