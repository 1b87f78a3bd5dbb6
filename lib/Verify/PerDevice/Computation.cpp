#include "Verify/PerDevice/Computation.h"

#include "Rules/Constants.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace shardopt::states {

std::optional<FactorRule> getUsableRule(Operation *op) {
  std::optional<FactorRule> rule = getFactorRule(op);
  if (!rule || rule->factors.size() > kMaxRank)
    return std::nullopt;
  SmallVector<Value> values = getRuleOperands(op);
  if (rule->operands.size() != values.size() || rule->results.size() != op->getNumResults())
    return std::nullopt;
  llvm::append_range(values, op->getResults());
  for (auto [index, value] : llvm::enumerate(values)) {
    const TensorRule &tensor = rule->getTensor(index);
    if (ArrayRef(tensor.shape) != getShape(value) || tensor.dims.size() != tensor.shape.size())
      return std::nullopt;
    for (const DimRule &dim : tensor.dims)
      if (llvm::any_of(dim.factors, [&](FactorId id) { return id >= rule->factors.size(); }))
        return std::nullopt;
  }
  return rule;
}

static bool hasFactor(const TensorRule &tensor, FactorId factor) {
  return llvm::any_of(tensor.dims,
                      [&](const DimRule &dim) { return llvm::is_contained(dim.factors, factor); });
}

static bool keepsOrder(const TensorRule &tensor) {
  SmallVector<FactorId, 8> all;
  for (const DimRule &dim : tensor.dims)
    all.append(dim.factors);
  return llvm::is_sorted(all);
}

/// Whether positions in a dimension follow from those in its factors.
static bool isExact(const FactorRule &rule, const TensorRule &tensor, unsigned dim) {
  int64_t size = tensor.shape[dim];
  for (FactorId id : tensor.dims[dim].factors) {
    int64_t part = rule.factors[id].size;
    size = size > 0 && part > 0 && size % part == 0 ? size / part : 0;
  }
  return size == 1 && tensor.dims[dim].segments.empty();
}

DimMask Computation::getUnitFactors() const {
  return getUnitDims(llvm::map_to_vector<8>(rule.factors, std::mem_fn(&Factor::size)));
}

bool Computation::isAccumulator(unsigned operand) const {
  if (kind == Arithmetic::Scatter)
    return operand == 0;
  return rule.operands[operand].access == Access::Accumulate &&
         llvm::any_of(llvm::enumerate(rule.factors), [&](auto factor) {
           return factor.value().kind == FactorKind::Reduced &&
                  llvm::any_of(rule.operands, [&](const TensorRule &tensor) {
                    return hasFactor(tensor, factor.index());
                  });
         });
}

void Computation::projectPlace(Track &track, Place place, const TensorRule &tensor) const {
  int64_t inner = isExact(rule, tensor, place.dim) ? place.inner : 0, below = 1;
  for (FactorId id : llvm::reverse(tensor.dims[place.dim].factors)) {
    const Factor &factor = rule.factors[id];
    if (factor.kind != FactorKind::Whole &&
        (!inner || (inner % below == 0 && below * factor.size % inner == 0)))
      track.addPlace({id, inner / below});
    below *= inner ? factor.size : 1;
  }
}

State Computation::toFactors(const State &state, unsigned operand) {
  const TensorRule &tensor = rule.operands[operand];
  State result = state;
  result.distinct = 0;
  for (auto [dim, own] : llvm::enumerate(tensor.dims))
    for (FactorId id : own.factors)
      result.distinct |= state.distinct & dimBit(dim) ? dimBit(id) : 0;
  result.followsArgument &= tensor.dims.size() == rule.factors.size();
  if (!keepsOrder(tensor))
    result.forgetOrderAcrossDims();
  // A structured op's rule may be stricter than the global op's was. One result, such as a maximum,
  // may not need a dimension whole, and one element may be a window or a part of one.
  auto isUnclear = [&](Place place) {
    return llvm::any_of(llvm::enumerate(rule.factors), [&](auto factor) {
      return factor.value().kind == FactorKind::Whole &&
             (llvm::is_contained(tensor.dims[place.dim].factors, factor.index())
                  ? op->getNumResults() > 1
                  : factor.value().size == 1 && tensor.shape[place.dim] == 1);
    });
  };
  for (auto [given, track] : llvm::zip_equal(state.tracks, result.tracks)) {
    if (!given.isSplit())
      continue;
    track.places.clear();
    for (Place place : given.places)
      projectPlace(track, place, tensor);
    if (getElementBody(op) && llvm::any_of(given.places, isUnclear)) {
      track = Track::of(Track::Unknown);
    } else if (track.places.empty() && !track.combiners) {
      // Each device may well pick from its own part, or repeat the one element that it has.
      bool isHarmless =
          given.isLoose || kind != Arithmetic::Other ||
          llvm::any_of(given.places, [&](Place p) { return tensor.shape[p.dim] == 1; });
      track = isHarmless ? Track::of(Track::Varying, given.origin)
                         : context.spoil(Fault::LocalWindow, op, given);
    }
  }
  return result;
}

const Event *Computation::recordReduction(FactorId factor, const TensorRule &result) {
  Event event{.kind = Event::Reduced, .site = context.at(op)};
  event.combiner = rule.factors[factor].combiner;
  auto isInput = [](const TensorRule &tensor) {
    return tensor.access == Access::Read && !tensor.dims.empty();
  };
  const TensorRule *input = llvm::find_if(rule.operands, [&](const TensorRule &tensor) {
    return isInput(tensor) && hasFactor(tensor, factor);
  });
  if (input == rule.operands.end())
    return context.record(event);
  auto isReduced = [&](FactorId id) { return !hasFactor(result, id); };
  event.index =
      llvm::find_if(input->dims,
                    [&](const DimRule &dim) { return llvm::is_contained(dim.factors, factor); }) -
      input->dims.begin();
  event.isOverBatch = kind == Arithmetic::Scatter || result.dims.empty() ||
                      llvm::none_of(input->dims.back().factors, isReduced);
  // A gradient may be written as a product with the transposed batch.
  Operation *source = getRuleOperands(op)[input - rule.operands.begin()].getDefiningOp();
  event.isOverBatch |= source && source->getName().stripDialect() == "transpose";
  event.isOverBatch &= kind != Arithmetic::Gather;
  if (llvm::count_if(rule.operands, isInput) == 1) {
    event.terms = 1;
    for (auto [dim, size] : llvm::zip_equal(input->dims, input->shape))
      event.terms *= size > 0 && llvm::any_of(dim.factors, isReduced) ? size : 1;
  }
  return context.record(event);
}

void Computation::reduceTrack(Track &track, const TensorRule &result, DimMask distinct) {
  const Track given = track;
  for (auto [id, factor] : llvm::enumerate(rule.factors)) {
    if (factor.kind != FactorKind::Reduced || hasFactor(result, id) || kind == Arithmetic::Gather)
      continue;
    track.combiners &= maskOf(factor.combiner);
    if (track.kind == Track::Whole && !(distinct & dimBit(id)))
      track.combiners |= maskOf(factor.combiner);
    // Slices that devices have added to each other may be summed further.
    if (track.kind == Track::Whole && track.fault && track.fault->kind == Fault::ReducesSplit)
      track.fault = nullptr;
  }
  if (track.kind != Track::Parts)
    return;
  track.places.clear();
  for (Place place : given.places) {
    const Factor &factor = rule.factors[place.dim];
    if (factor.kind == FactorKind::Reduced && !hasFactor(result, place.dim)) {
      track.combiners |= maskOf(factor.combiner);
      track.origin = recordReduction(place.dim, result);
      track.isPlainSum = factor.combiner == Combiner::Sum;
    }
    for (auto [dim, own] : llvm::enumerate(result.dims)) {
      int64_t inner = isExact(rule, result, dim) ? place.inner : 0;
      for (FactorId id : llvm::reverse(own.factors)) {
        if (id == place.dim)
          track.addPlace({static_cast<unsigned>(dim), inner});
        inner *= inner ? rule.factors[id].size : 1;
      }
    }
  }
  if (track.places.empty() && !track.combiners)
    track = given.isOnlyPending() && !given.isLoose ? context.spoil(Fault::Nonlinear, op, given)
                                                    : Track::of(Track::Varying, given.origin);
}

State Computation::toResult(State state, unsigned index, const State *accumulator) {
  const TensorRule &result = rule.results[index];
  DimMask distinct = std::exchange(state.distinct, 0);
  for (auto [dim, own] : llvm::enumerate(result.dims))
    if (llvm::all_of(own.factors,
                     [&](FactorId id) {
                       return distinct & dimBit(id) || rule.factors[id].kind == FactorKind::Whole;
                     }) &&
        (!own.factors.empty() || result.shape[dim] != 1))
      state.distinct |= dimBit(dim);
  // A broadcast that is split may leave one element on each device.
  if (kind == Arithmetic::Copy)
    state.distinct &= ~getUnitDims(result.shape);
  if (!keepsOrder(result))
    state.forgetOrderAcrossDims();
  for (auto [atom, track] : llvm::enumerate(state.tracks)) {
    const Track given = track;
    bool wasSplit = track.isSplit();
    reduceTrack(track, result, distinct);
    if (given.isInDoubt() && track.kind == Track::Parts && track.combiners & ~kSum)
      context.reportDoubt(given, atom);
    // Indices that count a device's own rows leave the table split as they are.
    if (kind == Arithmetic::Scatter && wasSplit && track.isOnlyPending() && !context.isStrict)
      for (auto [dim, own] : llvm::enumerate(result.dims))
        if (!own.factors.empty() && !hasFactor(rule.operands.back(), own.factors.front()))
          track.addPlace({static_cast<unsigned>(dim), 0});
  }
  if (result.dims.size() < rule.factors.size()) {
    state.number = nullptr;
    state.total.reset();
    state.followsArgument = state.followsParameter = false;
  }
  if (state.number || kind == Arithmetic::Tile)
    state.distinct = 0;
  if (!accumulator)
    return state;
  const Factor *reduced =
      llvm::find_if(rule.factors, [](const Factor &f) { return f.kind == FactorKind::Reduced; });
  Arithmetic step =
      reduced == rule.factors.end() ? Arithmetic::Window : getArithmetic(reduced->combiner);
  static constexpr uint64_t kBoth = 0b11;
  bool isLinear = step == Arithmetic::Window || step == Arithmetic::Add;
  return combine(context,
                 {op, step, isLinear ? ArrayRef(kBoth) : ArrayRef<uint64_t>(),
                  getElementTypeOrSelf(op->getResult(index)), getUnitDims(result.shape)},
                 {accumulator, &state});
}

State Computation::runWindow(ArrayRef<const State *> operands) {
  ArrayRef<int64_t> shape = rule.results.front().shape;
  DimMask changed = 0, distinct = 0;
  for (const TensorRule &tensor : rule.operands)
    for (auto [dim, size] : llvm::enumerate(tensor.shape))
      if (tensor.shape.size() == shape.size() && size != shape[dim])
        changed |= dimBit(dim);
  SmallVector<State, 2> inputs;
  for (auto [operand, tensor] : llvm::zip_equal(operands, rule.operands)) {
    State &input = inputs.emplace_back(*operand);
    if (tensor.shape.size() != shape.size()) {
      input.forgetPlaces(shape.size());
      input.distinct = 0;
    }
    // A device may cut and join its own part as it likes.
    for (Track &track : input.tracks) {
      track.isLoose |= track.isSplit() && tensor.shape.size() != shape.size();
      for (Place &place : track.places)
        place.inner = changed & dimBit(place.dim) ? 0 : place.inner;
    }
    distinct |= input.distinct;
    input.distinct &= ~changed;
  }
  State result = combine(
      context,
      {op, kind, rule.linearOperands, getElementTypeOrSelf(op->getResult(0)), getUnitDims(shape)},
      llvm::map_to_vector(inputs, [](const State &input) { return &input; }));
  result.distinct = distinct;
  result.isUndefined |=
      operands.front()->isUndefined && !llvm::is_contained(rule.linearOperands, 3);
  return result;
}

/// A table that is split where it is indexed is pending a sum only if the indices say which rows
/// the device owns. Otherwise each device looks into its own rows.
static void keepOwnedRows(const FactorRule &rule, State &table, ArrayRef<const State *> indices) {
  for (auto [atom, track] : llvm::enumerate(table.tracks)) {
    if (!track.isSplit() ||
        llvm::any_of(indices, [at = atom](auto *index) { return index->tracks[at].isOwnership; }))
      continue;
    llvm::erase_if(track.places, [&](Place place) {
      return rule.factors[place.dim].kind == FactorKind::Reduced;
    });
    if (track.places.empty() && !track.combiners)
      track = Track::of(Track::Varying, track.origin);
  }
}

/// With one group on each device, a convolution looks like one that has no groups.
static void forgetSplitGroups(const FactorRule &rule, State &input, const State &kernel) {
  auto isOutput = [&](Place place) {
    return llvm::none_of(rule.operands[1].dims[place.dim].factors, [&](FactorId id) {
      return rule.factors[id].kind != FactorKind::Parallel;
    });
  };
  for (auto [track, other] : llvm::zip_equal(input.tracks, kernel.tracks))
    if (track.isSplit() && llvm::any_of(other.places, isOutput))
      track = Track::of(Track::Unknown);
}

SmallVector<State, 1> Computation::run(ArrayRef<const State *> operands) {
  if (kind == Arithmetic::Window)
    return {runWindow(operands)};
  if (rule.isReshape) {
    ArrayRef<int64_t> from = rule.operands.front().shape, to = rule.results.front().shape;
    if (op->getNumResults() == 1 &&
        llvm::all_of(llvm::concat<const int64_t>(from, to), [](int64_t size) { return size > 0; }))
      return {operands.front()->reshape(from, to)};
    kind = Arithmetic::Copy;
  }
  State undefined = context.make(Track::Whole);
  undefined.isUndefined = true;
  const State *accumulator = nullptr;
  SmallVector<State, 2> inputs;
  for (auto [index, operand] : llvm::enumerate(operands)) {
    bool accumulates = isAccumulator(index);
    bool isRead = !accumulates && rule.operands[index].access != Access::ShapeOnly;
    accumulator = accumulates ? operand : accumulator;
    inputs.push_back(isRead ? toFactors(*operand, index) : undefined);
  }
  if (kind == Arithmetic::Gather)
    keepOwnedRows(rule, inputs.front(), operands.drop_front());
  if (kind == Arithmetic::Contract && op->getName().stripDialect() == "convolution")
    forgetSplitGroups(rule, inputs.front(), *operands[1]);

  SmallVector<uint64_t, 2> linear(rule.linearOperands);
  Arithmetic step = kind;
  if (kind == Arithmetic::Scatter || (accumulator && operands.size() == 2)) {
    // It takes the elements of one operand as they are, and any combiner can reduce those.
    step = Arithmetic::Gather;
    linear = {kind == Arithmetic::Scatter ? 0b100U : 0b11U};
  } else if (kind != Arithmetic::Other) {
    linear.assign(getLinearOperands(kind));
  }
  Type element = getElementTypeOrSelf(op->getResult(0));
  State combined = combine(context, {op, step, linear, element, getUnitFactors()},
                           llvm::map_to_vector(inputs, [](const State &input) { return &input; }));
  combined.isUndefined &= kind == Arithmetic::Copy;
  return llvm::map_to_vector<1>(llvm::seq(op->getNumResults()), [&](unsigned result) {
    return toResult(combined, result, op->getNumResults() == 1 ? accumulator : nullptr);
  });
}

State readTable(Context &context, Operation *op, const State &table,
                ArrayRef<const State *> indices, ArrayRef<std::optional<unsigned>> loops,
                DimMask unitLoops) {
  State element = table;
  element.forgetOrderAcrossDims();
  element.number = nullptr;
  element.distinct = 0;
  SmallVector<State, 4> inputs;
  for (auto [dim, index, loop] : llvm::enumerate(indices, loops)) {
    if (loop && table.distinct & dimBit(dim))
      element.distinct |= dimBit(*loop);
    if (!loop)
      inputs.push_back(*index);
  }
  for (auto [atom, track] : llvm::enumerate(element.tracks)) {
    if (!track.isSplit())
      continue;
    for (Place place : std::exchange(track.places, {})) {
      if (loops[place.dim]) {
        track.addPlace({*loops[place.dim], place.inner});
      } else if (indices[place.dim]->tracks[atom].isOwnership) {
        track.combiners |= kSum;
        track.origin =
            context.record({.kind = Event::Reduced, .site = context.at(op), .index = place.dim});
      }
    }
    if (track.places.empty() && !track.combiners)
      track = Track::of(Track::Varying, track.origin);
  }
  SmallVector<const State *> all = {&element};
  for (const State &input : inputs)
    all.push_back(&input);
  return combine(context,
                 {op, Arithmetic::Gather, getLinearOperands(Arithmetic::Gather),
                  op->getResult(0).getType(), unitLoops},
                 all);
}

std::optional<State> getConstantState(const Context &context, Value value) {
  auto fill = value.getDefiningOp<FillOp>();
  std::optional<double> number = toNumber(fill ? fill.getValue() : getUniformValue(value));
  if (!number)
    return std::nullopt;
  State state = computeBlindly(context, {});
  state.setNumber({0, {*number}}, nullptr);
  return state;
}

State computeBlindly(const Context &context, ArrayRef<const State *> operands) {
  State state = context.make(Track::Whole);
  state.isConstant = true;
  for (const State *operand : operands) {
    state.isConstant &= operand->isConstant;
    for (auto [given, track] : llvm::zip_equal(operand->tracks, state.tracks))
      track.kind = given.kind == Track::Whole ? track.kind : Track::Unknown;
  }
  // It may be a broadcast, so no dimension is known to be distinct.
  return state;
}

} // namespace shardopt::states
