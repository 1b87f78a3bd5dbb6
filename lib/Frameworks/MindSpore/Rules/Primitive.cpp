// Finds the description of a primitive, and holds the vocabulary that descriptions use.

#include "Frameworks/MindSpore/Rules/Builder.h"

#include "Frameworks/MindSpore/Dialect.h"
#include "shardopt/Dialect/Shard.h"

#include "llvm/ADT/StringExtras.h"

#include <numeric>

using namespace mlir;

namespace shardopt::ms {

Attribute PrimitiveBuilder::get(StringRef name, int position) const {
  auto arguments = op->getAttrOfType<ArrayAttr>(kArguments);
  if (arguments && position >= 0 && static_cast<size_t>(position) < arguments.size())
    return arguments[position];
  return op->getAttr(name);
}

int64_t PrimitiveBuilder::getInt(StringRef name, int position, int64_t otherwise) const {
  Numbers numbers = getInts(name, position);
  return numbers.size() == 1 ? numbers.front() : otherwise;
}

Numbers PrimitiveBuilder::getInts(StringRef name, int position) const {
  return Numbers(getIntegers(get(name, position)).value_or(Strategy::Counts()));
}

int64_t PrimitiveBuilder::wrap(int64_t dim, int64_t rank) {
  require(dim >= -rank && dim < rank);
  return !fits ? 0 : dim < 0 ? dim + rank : dim;
}

Numbers PrimitiveBuilder::getAxes(int position, int64_t rank) {
  StringRef name = op->hasAttr("dim") ? "dim" : "axis";
  Attribute given = get(name, position);
  Numbers axes = getInts(name, position);
  // An axis that is computed at run time must not pass for "all of them".
  auto tuple = dyn_cast_if_present<ArrayAttr>(given);
  require(!axes.empty() || !given || isa<TypeAttr>(given) || (tuple && tuple.empty()));
  if (rank == 0)
    return {};
  for (int64_t &axis : axes)
    axis = wrap(axis, rank);
  return axes;
}

int64_t PrimitiveBuilder::getAxis(int position, int64_t otherwise, int64_t rank) {
  Numbers axes = getAxes(position, rank);
  return axes.empty() ? wrap(otherwise, std::max<int64_t>(rank, 1)) : axes.front();
}

TensorIndex PrimitiveBuilder::input(unsigned position) const {
  unsigned index = position;
  if (auto arguments = op->getAttrOfType<ArrayAttr>(kArguments)) {
    if (position >= arguments.size() || countTensors(arguments[position]) == 0)
      return kAbsent;
    index = llvm::sum_of(llvm::map_range(arguments.getValue().take_front(position), countTensors));
  }
  return index < rule.operands.size() ? static_cast<TensorIndex>(index) : kAbsent;
}

TensorIndex PrimitiveBuilder::result(unsigned index) const {
  return index < rule.results.size() ? numInputs() + static_cast<int>(index) : kAbsent;
}

int64_t PrimitiveBuilder::rank(TensorIndex tensor) const {
  if (tensor < 0 || tensor >= numTensors())
    return 0;
  return static_cast<int64_t>(rule.getTensor(tensor).shape.size());
}

int64_t PrimitiveBuilder::size(Dim at) const {
  int64_t dim = at.dim < 0 ? at.dim + rank(at.tensor) : at.dim;
  return dim >= 0 && dim < rank(at.tensor) ? rule.getTensor(at.tensor).shape[dim] : 1;
}

FactorId PrimitiveBuilder::link(ArrayRef<Dim> dims, Factor factor) {
  bool allOnes = llvm::all_of(dims, [&](Dim dim) { return size(dim) == 1; });
  auto id = static_cast<FactorId>(rule.factors.size());
  bool isDynamic = false;
  for (Dim at : dims) {
    if (at.tensor == kAbsent)
      continue;
    int64_t dim = wrap(at.dim, rank(at.tensor));
    if (!fits || (size(at) == 1 && !allOnes))
      continue;
    TensorRule &tensor =
        at.tensor < numInputs() ? rule.operands[at.tensor] : rule.results[at.tensor - numInputs()];
    require(tensor.dims[dim].factors.empty());
    tensor.dims[dim].factors.push_back(id);
    if (size(at) == kDynamicSize)
      isDynamic = true;
    else
      factor.size = std::gcd(factor.size, size(at));
  }
  if (factor.size == 0)
    factor.size = isDynamic ? kDynamicSize : 1;
  return rule.addFactor(factor);
}

void PrimitiveBuilder::alignAll(ArrayRef<int64_t> whole, StringRef reason) {
  for (int64_t dim = 0; dim < rank(0); ++dim) {
    int64_t fromEnd = rank(0) - dim;
    Dims dims;
    for (TensorIndex tensor = 0; tensor < numTensors(); ++tensor)
      if (rank(tensor) >= fromEnd)
        dims.push_back({tensor, -fromEnd});
    linkOrKeep(dims, llvm::is_contained(whole, dim), reason);
  }
}

void PrimitiveBuilder::cutByDefault(Dim at) {
  if (at.dim < rank(at.tensor))
    rule.batchFactors.assign(rule.getTensor(at.tensor).dims[at.dim].factors);
}

void PrimitiveBuilder::cutByDefaultIfFree(Dim at) {
  cutByDefault(at);
  llvm::erase_if(rule.batchFactors,
                 [&](FactorId factor) { return rule.factors[factor].kind == FactorKind::Whole; });
}

void PrimitiveBuilder::refuse(const Twine &why) {
  limits.emplace_back([text = why.str()](ArrayRef<int64_t>, int64_t) { return text; });
}

void PrimitiveTable::add(StringRef names, const Describe &describe, Handling handling) {
  for (StringRef name : llvm::split(names, ' '))
    entries[name] = {describe, handling};
}

void PrimitiveTable::setLayouts(Layouts layouts, StringRef names) {
  for (StringRef name : llvm::split(names, ' '))
    entries.find(name)->second.layouts = layouts;
}

void PrimitiveTable::markLinear(StringRef names) {
  for (StringRef name : llvm::split(names, ' '))
    entries.find(name)->second.isLinear = true;
}

/// The layouts are all that is known of the op, so each axis that they use is a factor.
static void describeSelfDefined(PrimitiveBuilder &b, MatrixStrategyAttr inputs) {
  b.handling = Handling::SelfDefined;
  SmallVector<Cut> axes;
  auto cutTensors = [&](MatrixStrategyAttr given, MutableArrayRef<TensorRule> tensors) {
    for (auto [spec, tensor] : llvm::zip(given.getInputs().layouts, tensors)) {
      if (!spec)
        continue;
      // Faults are reported when the annotation is resolved, and leave their dimension whole.
      SmallVector<LayoutFault> faults;
      Layout layout = resolveLayout(*spec, given.getMatrix(), tensor.shape, faults);
      for (auto [written, split, dim, size] :
           llvm::zip(spec->dims, layout.getSplits(), tensor.dims, tensor.shape)) {
        if (split.isWhole() || !split.isPlain())
          continue;
        int64_t rest = size;
        for (const CutSpec &name : written.cuts) {
          Cut axis = llvm::expectedToOptional(resolveCut(name, given.getMatrix())).value_or(Cut());
          if (axis.size == 1)
            continue;
          axis.meshAxis = 0; // inputs and results may name their axes differently
          axes.resize(b.rule.factors.size());
          if (!llvm::is_contained(axes, axis)) {
            axes.push_back(axis);
            b.rule.addParallel(axis.size);
          }
          dim.factors.push_back(llvm::find(axes, axis) - axes.begin());
          rest = rest == kDynamicSize ? rest : rest / axis.size;
        }
        if (dim.factors.size() > 1 && rest != 1)
          dim.factors.push_back(b.rule.addWhole(rest, "its layouts do not cut it"));
      }
    }
  };
  cutTensors(inputs, b.rule.operands);
  if (auto results = b.op->getAttrOfType<MatrixStrategyAttr>(names::kOutStrategy))
    cutTensors(results, b.rule.results);
}

std::optional<Primitive> describePrimitive(Operation *op) {
  static const PrimitiveTable table = [] {
    PrimitiveTable all;
    addElementwisePrimitives(all);
    addShapePrimitives(all);
    addIndexingPrimitives(all);
    addNetworkPrimitives(all);
    addWindowPrimitives(all);
    return all;
  }();
  // A factor's id must fit its type, however many tensors a tuple holds.
  constexpr unsigned kMaxTensors = 1000;
  auto isRanked = llvm::IsaPred<RankedTensorType>;
  if (!isPrimitive(op) || op->getNumRegions() != 0 ||
      !llvm::all_of(op->getOperandTypes(), isRanked) ||
      !llvm::all_of(op->getResultTypes(), isRanked) || op->getNumResults() == 0)
    return std::nullopt;

  PrimitiveBuilder b(op);
  auto entry = table.entries.find(op->getName().stripDialect());
  auto layouts = op->getAttrOfType<MatrixStrategyAttr>(names::kStrategy);
  if (layouts && b.getInt(kSelfDefined, -1, 0) && b.rule.getNumTensors() <= kMaxTensors) {
    describeSelfDefined(b, layouts);
    b.isOpaque = op->hasAttr("__metamorphosis__") || op->hasAttr("func_type");
  } else if (entry != table.entries.end()) {
    b.handling = entry->second.handling;
    b.layouts = entry->second.layouts;
    if (b.numInputs() == 0 && b.handling != Handling::Follows)
      return std::nullopt;
    entry->second.describe(b);
    b.rule.hasConstantDerivative = entry->second.isLinear;
  } else {
    return std::nullopt;
  }
  if (!b.fits)
    return std::nullopt;
  return std::move(static_cast<Primitive &>(b));
}

std::string spellConstructor(Operation *op) {
  constexpr StringLiteral kOnlyGenerated =
      "ClampScalar Convolution CrossEntropyLoss DivMod Embedding FlashAttentionScore FmodScalar "
      "FmodTensor GroupNorm GroupedMatmul Index IndexSelect LayerNormV3 Max MaxDim Muls Outer "
      "RepeatInterleaveInt RotaryPositionEmbedding SiLU SplitTensor SplitWithSize Swiglu "
      "TopKRouter";
  StringRef name = op->getName().stripDialect();
  bool isGenerated = name.ends_with("Ext") || name.starts_with("Inplace") ||
                     name.starts_with("Remainder") ||
                     llvm::is_contained(llvm::split(kOnlyGenerated, ' '), name);
  return (Twine(isGenerated ? "ops.auto_generate." : "ops.") + name +
          (op->hasAttr(kArguments) ? "(...)" : "()"))
      .str();
}

bool cutsBlindly(const FactorRule &rule, int64_t devices) {
  auto divides = [&](const TensorRule &tensor) {
    return !tensor.shape.empty() && tensor.shape[0] > 0 && tensor.shape[0] % devices == 0;
  };
  return devices > 1 && divides(rule.operands[0]) && divides(rule.results[0]);
}

std::optional<FactorId> findBlindBatch(const FactorRule &rule, int64_t devices) {
  if (!cutsBlindly(rule, devices) || rule.operands[0].dims[0].factors.empty())
    return std::nullopt;
  return rule.operands[0].dims[0].factors.front();
}

/// The arguments stay as the model wrote them, except for the shape that a result is to have.
static LogicalResult localizePrimitive(LocalOp &local) {
  local.maskReducedPadding();
  Operation *copy = local.clone();
  static constexpr StringLiteral kTakeShape[] = {"Reshape", "View", "BroadcastTo",
                                                 "BroadcastToView"};
  ArrayRef<int64_t> shape = local.getResultTensorType().getShape();
  if (!llvm::is_contained(kTakeShape, copy->getName().stripDialect()))
    return success();
  ArrayAttr sizes = local.getBuilder().getI64ArrayAttr(
      llvm::map_to_vector(shape, [](int64_t size) { return std::max<int64_t>(size, -1); }));
  auto arguments = copy->getAttrOfType<ArrayAttr>(kArguments);
  if (arguments && arguments.size() == 2 && countTensors(arguments[1]) == 0)
    copy->setAttr(kArguments, local.getBuilder().getArrayAttr({arguments[0], sizes}));
  else if (copy->hasAttr("shape"))
    copy->setAttr("shape", sizes);
  return success();
}

void addRules(RuleTable &table) {
  auto describe = [](Operation *op) {
    std::optional<Primitive> primitive = describePrimitive(op);
    return primitive ? std::optional(std::move(primitive->rule)) : std::nullopt;
  };
  OpRule rule{.describe = describe, .localize = localizePrimitive};
  table.addFamily(isPrimitive, rule);
  table.add({"ms.Tile"}, rule, Arithmetic::Tile);
}

} // namespace shardopt::ms
