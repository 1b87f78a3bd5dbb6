#include "Verify/PerDevice/Combination.h"

using namespace mlir;

namespace shardopt::states {
namespace {

/// A longer history would only be cut from the notes.
constexpr unsigned kMaxPasses = 6;

/// The combiners whose reductions arithmetic of this kind continues.
CombinerMask getOwnCombiners(Arithmetic kind) {
  switch (kind) {
  case Arithmetic::Multiply:
    return maskOf(Combiner::Product) | maskOf(Combiner::And);
  case Arithmetic::Max:
    return maskOf(Combiner::Max) | maskOf(Combiner::UnsignedMax) | maskOf(Combiner::Or);
  case Arithmetic::Min:
    return maskOf(Combiner::Min) | maskOf(Combiner::UnsignedMin) | maskOf(Combiner::And);
  case Arithmetic::And:
    return maskOf(Combiner::And);
  case Arithmetic::Or:
    return maskOf(Combiner::Or);
  case Arithmetic::Xor:
    return maskOf(Combiner::Xor);
  default:
    return 0;
  }
}

} // namespace

Combination::Combination(Context &context, const Formula &formula, ArrayRef<const State *> states)
    : context(context), formula(formula), kind(formula.kind), states(states) {
  for (auto [index, state] : llvm::enumerate(states))
    if (!state->isUndefined)
      inputs.push_back({state, uint64_t{1} << std::min<size_t>(index, 63)});
  bool scales = kind == Arithmetic::Multiply || (kind == Arithmetic::Divide && !isInteger());
  for (unsigned operand : {0, 1})
    if (std::optional<double> by = scales ? states[operand]->getConstant() : std::nullopt)
      if (kind == Arithmetic::Multiply || operand == 1)
        divisor = kind == Arithmetic::Multiply ? 1 / *by : *by;
  if (kind == Arithmetic::Divide && isInteger())
    divisor = states[1]->getConstant();
}

State Combination::run() {
  State result = context.make(Track::Whole);
  result.isUndefined = inputs.empty() && !states.empty();
  describeValue(result);
  for (atom = 0; atom < result.tracks.size(); ++atom) {
    result.tracks[atom] = combineTracks();
    result.tracks[atom].isPlainSum = keepsPlainSum();
  }
  checkOrder(result);
  if ((isElementwise(kind) || kind == Arithmetic::Copy) &&
      llvm::all_of(states, [](const State *state) { return !!state->number; })) {
    auto numbers = llvm::map_to_vector<3>(states, [](auto *x) { return x->number.get(); });
    if (auto number = Number::compute(context.atoms, kind, numbers, formula.element))
      result.setNumber(std::move(*number), nullptr);
  }
  return result;
}

const Combination::Input *Combination::find(function_ref<bool(const Track &)> matches) const {
  const Input *found = llvm::find_if(inputs, [&](auto &one) { return matches(trackOf(one)); });
  return found == inputs.end() ? nullptr : found;
}

const Combination::Input *Combination::find(Track::Kind wanted) const {
  return find([&](const Track &track) { return track.kind == wanted; });
}

void Combination::describeValue(State &result) const {
  bool hasData = false;
  result.isConstant = true;
  for (const Input &input : inputs) {
    const State &state = *input.state;
    result.distinct |= state.distinct;
    result.isConstant &= state.isConstant;
    result.isRandom |= state.isRandom;
    result.isMask |= state.isMask;
    result.followsArgument |= state.followsArgument && isElementwise(kind);
    result.followsParameter |= state.followsParameter && isElementwise(kind);
    hasData |= !state.isRandom && !state.isConstant && state.distinct != 0;
  }
  result.isRandom &= !hasData;
  result.isMask = result.isRandom && (result.isMask || isComparison(kind));
}

Track Combination::combineTracks() {
  const Fault *doubt = settleDoubts();
  if (!find([](const Track &track) { return track.kind != Track::Whole; }))
    return combineWhole(doubt);
  if (const Input *unknown = find(Track::Unknown))
    return Track::of(Track::Unknown, trackOf(*unknown).origin);
  if (rescalesLocalExtreme())
    return Track::of(Track::Unknown);
  if (const Input *spoiled = find(Track::Spoiled))
    return passSpoiled(*spoiled);
  if (std::optional<Track> spoiled = checkMask())
    return *spoiled;
  if (find(Track::Parts))
    return combineParts(doubt);
  Track varying = trackOf(*find(Track::Varying));
  varying.isOwnership =
      !find([](const Track &track) { return track.kind == Track::Varying && !track.isOwnership; });
  return varying;
}

Track Combination::combineWhole(const Fault *doubt) {
  Track result;
  for (const Input &input : inputs)
    if (const Event *origin = trackOf(input).origin)
      if (doubt ? trackOf(input).fault == doubt
                : !result.origin || result.origin->kind == Event::Declared)
        result.origin = origin;
  result.fault = doubt;
  if (const Input *sum = divisor ? find(std::mem_fn(&Track::isPlainSum)) : nullptr)
    checkDivisionOfSum(trackOf(*sum), result);
  if (averages() || findLacking(0, kSum) == 0)
    result.combiners = kSum;
  for (CombinerMask combiner : {maskOf(Combiner::Product), maskOf(Combiner::Xor)})
    if (!find([&](const Track &track) { return !(track.combiners & combiner); }) &&
        (getOwnCombiners(kind) & combiner || movesElements()))
      result.combiners |= combiner;
  return result;
}

bool Combination::movesElements() const {
  return kind == Arithmetic::Copy || kind == Arithmetic::Window || kind == Arithmetic::Select ||
         kind == Arithmetic::Gather;
}

/// Whether a device sets its own maximum against that of all, as an online softmax does. What it
/// computed from its own is then deliberate.
bool Combination::rescalesLocalExtreme() const {
  return !context.isStrict && find([&](const Track &whole) {
    const Event *reduce = whole.kind == Track::Whole ? whole.origin : nullptr;
    return reduce && reduce->cause && maskOf(reduce->combiner) & kExtremes &&
           find([&](const Track &own) {
             return own.kind != Track::Whole && getRoot(own) == reduce->cause;
           });
  });
}

/// Whether the result would still differ between the devices, were the cause of `spoiled` reduced.
bool Combination::meetsParts(const Track &spoiled) const {
  return find([&](const Track &other) {
    return other.kind != Track::Whole && (other.hasMetParts || getRoot(other) != getRoot(spoiled));
  });
}

Track Combination::passSpoiled(const Input &input) const {
  const Track &track = trackOf(input);
  // A local mean that is weighted by its own count is a sum again.
  if (kind == Arithmetic::Multiply && track.fault->divisor && find([&](const Track &other) {
        return &other != &track && other.kind != Track::Whole &&
               getRoot(other) == track.fault->divisor;
      }))
    return track.fault->track;
  // So is the square of a local norm.
  if (kind == Arithmetic::Multiply && states[0] == states[1] &&
      track.fault->site.op->getName().stripDialect() == "sqrt")
    return track.fault->track;
  // A scan over a device's part may be followed by its offset.
  if (kind == Arithmetic::Add && track.fault->kind == Fault::LocalWindow && find(Track::Varying))
    return Track::of(Track::Unknown);
  Track result = track;
  result.hasMetParts = meetsParts(track);
  return result;
}

/// Devices that hold the same elements must drop the same ones.
std::optional<Track> Combination::checkMask() {
  if (kind != Arithmetic::Select && kind != Arithmetic::Multiply)
    return std::nullopt;
  const Input *mask = llvm::find_if(inputs, [&](const Input &input) {
    return input.state->isMask && trackOf(input).kind == Track::Varying;
  });
  bool masksWhole = llvm::any_of(inputs, [&](const Input &input) {
    const Track &track = trackOf(input);
    return !input.state->isRandom && !input.state->isConstant && input.state->distinct &&
           (track.kind == Track::Whole || (track.isOnlyPending() && !track.isLoose));
  });
  if (mask == inputs.end() || !masksWhole || find(std::mem_fn(&Track::isSplit)))
    return std::nullopt;
  return context.spoil(Fault::DifferentRandom, formula.op, trackOf(*mask));
}

/// A whole input whose elements differ along `dim` cannot be one device's part of it.
const Combination::Input *Combination::findWholeAlong(unsigned dim) const {
  for (const Input &input : inputs) {
    const State &state = *input.state;
    if (trackOf(input).kind != Track::Whole || !(state.distinct & dimBit(dim)))
      continue;
    // A local iota often numbers the device's own rows.
    bool isExcused = formula.unitDims & dimBit(dim) || (state.isConstant && !context.isStrict);
    if (state.isRandom || !isExcused)
      return &input;
  }
  return nullptr;
}

void Combination::keepCommonPlaces(Track &result) const {
  for (const Input &input : inputs) {
    const Track &track = trackOf(input);
    if (track.kind != Track::Parts)
      continue;
    result.outranks |= track.outranks;
    llvm::erase_if(result.places, [&](Place &place) {
      const Place *own = llvm::find_if(track.places, [&](Place p) { return p.dim == place.dim; });
      if (own == track.places.end() || (own->inner && place.inner && own->inner != place.inner))
        return true;
      place.inner = std::max(place.inner, own->inner);
      return false;
    });
  }
  llvm::erase_if(result.places, [&](Place place) { return findWholeAlong(place.dim); });
}

/// Whether the formula never falls as `input` rises, with all else whole.
bool Combination::risesWith(const Input &input) const {
  switch (kind) {
  case Arithmetic::Rising:
  case Arithmetic::Convert:
  case Arithmetic::Add:
  case Arithmetic::Max:
  case Arithmetic::Min:
    return true;
  case Arithmetic::Subtract:
    return input.bit == 1;
  default:
    return divisor > 0.0;
  }
}

/// The reductions other than sums that may stay pending.
CombinerMask Combination::passOtherCombiners(uint64_t parts) const {
  CombinerMask shared = ~kSum, all = ~kSum;
  for (const Input &input : inputs) {
    const Track &track = trackOf(input);
    if (track.kind == Track::Parts)
      shared &= track.combiners;
    if (track.kind != Track::Varying)
      all &= track.getCombiners();
  }
  CombinerMask passed = all & getOwnCombiners(kind);
  if (llvm::has_single_bit(parts) && risesWith(*find(Track::Parts)))
    passed |= shared & kExtremes;
  if (movesElements())
    for (CombinerMask bit = 1; bit <= shared && bit != 0; bit <<= 1)
      passed |= shared & bit && findLacking(parts, bit) == 0 ? bit : 0;
  return passed;
}

Track Combination::combineParts(const Fault *doubt) {
  const Track &first = trackOf(*find(Track::Parts));
  Track result{.kind = Track::Parts, .places = first.places, .origin = first.origin};
  uint64_t parts = 0;
  bool hasLoose = false;
  result.isLoose = !context.isStrict;
  for (const Input &input : inputs) {
    if (trackOf(input).kind != Track::Parts)
      continue;
    parts |= input.bit;
    result.isLoose &= trackOf(input).isLoose;
    hasLoose |= trackOf(input).isLoose && !context.isStrict;
  }
  result.fault = doubt;
  keepCommonPlaces(result);
  if (!find([](const Track &t) { return t.kind == Track::Parts && !t.combiners; })) {
    result.combiners = passOtherCombiners(parts);
    passSum(result, parts);
  }
  if (result.isOnlyPending() && result.combiners && first.origin &&
      first.origin->depth < kMaxPasses)
    result.origin = context.record({.kind = Event::Passed,
                                    .site = context.at(formula.op),
                                    .cause = first.origin,
                                    .depth = first.origin->depth + 1});
  if (result.isSplit() || result.combiners)
    return result;
  return hasLoose ? Track::of(Track::Varying, first.origin) : explainLoss();
}

/// No reading is left.
Track Combination::explainLoss() {
  const Input *pending = find(std::mem_fn(&Track::isOnlyPending));
  if (!pending)
    pending =
        find([](const Track &track) { return track.kind == Track::Parts && track.combiners; });
  if (!pending) {
    const Track &split = trackOf(*find(Track::Parts));
    const Input *whole = findWholeAlong(split.places.front().dim);
    bool isRandom = whole && whole->state->isRandom;
    return context.spoil(isRandom ? Fault::SameRandom : Fault::OperandsDisagree, formula.op, split);
  }
  const Track &track = trackOf(*pending);
  const Input *varying = find(Track::Varying);
  // Flags are counted across devices, and a device may mask or weigh its own share.
  bool isFlag = kind == Arithmetic::Convert && track.combiners & kLogical;
  if (!context.isStrict && (isFlag || (varying && kind != Arithmetic::Divide)))
    return Track::of(Track::Varying, varying ? trackOf(*varying).origin : track.origin);
  Fault fault{Fault::Nonlinear, context.at(formula.op), track};
  if (kind == Arithmetic::Divide && pending->bit == 1)
    fault.divisor = getRoot(states[1]->tracks[atom]);
  fault.takesSeveral = find([&](const Track &other) {
    return other.isOnlyPending() && getRoot(other) != getRoot(track);
  });
  return {.kind = Track::Spoiled,
          .hasMetParts = find(std::mem_fn(&Track::isSplit)) || varying,
          .origin = track.origin,
          .fault = context.record(fault)};
}

/// Two inputs may split one dimension by the same atoms, but in different orders.
void Combination::checkOrder(State &result) {
  AtomMask split = 0;
  for (auto [index, track] : llvm::enumerate(result.tracks))
    split |= track.isSplit() ? bitOf(index) : 0;
  for (auto [index, track] : llvm::enumerate(result.tracks)) {
    track.outranks &= track.isSplit() ? split : 0;
    for (auto [other, minor] : llvm::enumerate(result.tracks)) {
      if (!(track.outranks & bitOf(other)) || !(minor.outranks & bitOf(index)))
        continue;
      track.outranks &= ~bitOf(other);
      minor.outranks &= ~bitOf(index);
      if (!track.combiners && !minor.combiners && !track.isLoose)
        track = context.spoil(Fault::OperandsDisagree, formula.op, track);
    }
  }
}

State combine(Context &context, const Formula &formula, ArrayRef<const State *> inputs) {
  return Combination(context, formula, inputs).run();
}

State choose(Context &context, Operation *op, const State &selector,
             ArrayRef<const State *> choices, DimMask unitDims) {
  if (llvm::all_equal(choices))
    return *choices.front();
  SmallVector<const State *> inputs = {&selector};
  llvm::append_range(inputs, choices);
  // Numbers are left out, since a branch does not pick its region as a select does.
  State plain = selector;
  plain.number = nullptr;
  inputs.front() = &plain;
  static constexpr uint64_t kChoices = ~uint64_t{1};
  Formula formula{op, Arithmetic::Select, kChoices, NoneType::get(op->getContext()), unitDims};
  State result = combine(context, formula, inputs);
  result.isUndefined = llvm::all_of(choices, std::mem_fn(&State::isUndefined));
  return result;
}

} // namespace shardopt::states
