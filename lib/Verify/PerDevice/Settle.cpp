// Finds the layout that a chain of movements ends in, from where its elements were in the source.

#include "Verify/PerDevice/Chain.h"
#include "Verify/PerDevice/Communication.h"

using namespace mlir;

namespace shardopt::states {
namespace {

/// If the source has more combinations of readings, the places stay open.
constexpr size_t kMaxReadings = 128;

/// The atoms that split one dimension, from minor to major.
struct DimLayout {
  struct Digit {
    unsigned atom;
    int64_t inner;
  };

  /// Whether the places nest, within a local dimension of this size.
  bool fits(int64_t size) const {
    int64_t below = 1;
    for (Digit digit : digits)
      if (digit.inner == 0 || digit.inner % std::exchange(below, digit.inner) != 0)
        return false;
    return size % below == 0;
  }

  int64_t toGlobal(const Atoms &atoms, int64_t device, int64_t local) const {
    int64_t global = 0, below = 1, devices = 1;
    for (Digit digit : digits) {
      global += local % digit.inner / below * below * devices;
      global += atoms[digit.atom].coordinate(device) * digit.inner * devices;
      below = digit.inner;
      devices *= atoms[digit.atom].size;
    }
    return global + local / below * below * devices;
  }

  SmallVector<Digit, 2> digits;
};

/// Works out the result of a chain under one reading of its source.
class Probe {
public:
  enum Outcome : uint8_t { Found, Disordered, MovesPending, Unclear };

  /// `places` has one for each atom, or none where the atom is not read as splitting the source.
  Probe(const Atoms &atoms, const Chain &chain, const State &source,
        ArrayRef<std::optional<Place>> places)
      : atoms(atoms), chain(chain), shape(getShape(chain.target)), from(shape.size()),
        to(shape.size()), isExact(shape.size(), true) {
    for (auto [atom, place] : llvm::enumerate(places))
      if (place)
        from[place->dim].digits.push_back({static_cast<unsigned>(atom), place->inner});
      else if (source.tracks[atom].kind == Track::Parts && !(chain.reduced & bitOf(atom)))
        pending |= bitOf(atom);
    for (auto [dim, size] : llvm::enumerate(getShape(chain.source)))
      orderDigits(source, dim, size);
  }

  Outcome run() {
    std::optional<Index> origin = locate({0, Index(shape.size())});
    if (!origin || llvm::any_of(*origin, [](int64_t at) { return at != 0; }))
      return Disordered;
    if (Outcome outcome = findDigits(); outcome != Found)
      return outcome;
    if (cutsPending)
      return MovesPending;
    if (!chain.probe([&](const Point &point) { return agrees(point); }))
      return Disordered;
    if (movesPending)
      return MovesPending;
    return isUnclear ? Unclear : Found;
  }

  /// Where the result is split along `atom`, and the atoms below it.
  std::optional<std::pair<Place, AtomMask>> getPlace(unsigned atom) const {
    for (auto [dim, layout] : llvm::enumerate(to)) {
      AtomMask below = 0;
      for (DimLayout::Digit digit : layout.digits) {
        if (digit.atom == atom)
          return std::pair(Place{static_cast<unsigned>(dim), isExact[dim] ? digit.inner : 0},
                           isExact[dim] ? below : 0);
        below |= bitOf(digit.atom);
      }
    }
    return std::nullopt;
  }

  AtomMask pending = 0;
  /// The atoms whose first device alone holds elements. They may split any dimension.
  AtomMask idle = 0;

private:
  /// Where the source's places are not all known, plain ones stand in. They still tell elements
  /// apart, but not their order.
  void orderDigits(const State &source, unsigned dim, int64_t size) {
    auto &digits = from[dim].digits;
    auto rank = [&](DimLayout::Digit digit) {
      return std::pair(digit.inner, llvm::count_if(digits, [&](DimLayout::Digit other) {
                         return other.inner == digit.inner &&
                                source.tracks[digit.atom].outranks & bitOf(other.atom);
                       }));
    };
    auto sorted = digits;
    llvm::stable_sort(sorted, [&](auto a, auto b) { return rank(a) < rank(b); });
    bool isOrdered = llvm::adjacent_find(sorted, [&](auto a, auto b) {
                       return rank(a) == rank(b);
                     }) == sorted.end();
    digits = sorted;
    if (isOrdered && from[dim].fits(size))
      return;
    isExact[dim] = false;
    unordered |= dimBit(dim);
    for (DimLayout::Digit &digit : digits)
      digit.inner = size;
  }

  std::optional<Index> locate(const Point &point) {
    std::optional<Point> source = chain.follow(point);
    if (!source)
      return std::nullopt;
    for (Cut axis : atoms.getCuts(pending))
      movesPending |= axis.coordinate(source->device) != axis.coordinate(point.device);
    for (auto [at, layout] : llvm::zip_equal(source->index, from))
      at = layout.toGlobal(atoms, source->device, at);
    return std::move(source->index);
  }

  /// The first element of an atom's second device shows the dimension and the stride.
  Outcome findDigits() {
    for (unsigned atom = 0; atom < atoms.size(); ++atom) {
      std::optional<Index> first = locate({atoms[atom].stride, Index(shape.size())});
      // The shares of a pending reduction must stay at one place of the tensor.
      cutsPending |= pending & bitOf(atom) && first != Index(shape.size());
      // With padding, a device may hold nothing.
      if (!first) {
        idle |= bitOf(atom);
        continue;
      }
      auto isMoved = [](int64_t at) { return at != 0; };
      if (llvm::count_if(*first, isMoved) > 1)
        return Disordered;
      if (const int64_t *moved = llvm::find_if(*first, isMoved); moved != first->end())
        to[moved - first->begin()].digits.push_back({atom, *moved});
    }
    for (auto [dim, layout] : llvm::enumerate(to)) {
      llvm::stable_sort(layout.digits, [](auto a, auto b) { return a.inner < b.inner; });
      int64_t devices = 1;
      for (DimLayout::Digit &digit : layout.digits) {
        digit.inner = digit.inner % devices == 0 ? digit.inner / devices : 0;
        devices *= atoms[digit.atom].size;
      }
      if (!layout.fits(shape[dim]) && !giveUpOrder(dim))
        return Disordered;
    }
    return Found;
  }

  /// Only blocks can make unequal segments or change padding, which plain digits do not describe.
  bool giveUpOrder(unsigned dim) {
    isExact[dim] = false;
    // Without segments, padding is at the end, so a dimension that is made whole has no gaps.
    bool isPlain = !idle && to[dim].digits.empty() &&
                   llvm::all_of(from[dim].digits, [&](DimLayout::Digit digit) {
                     return digit.inner == getShape(chain.source)[dim];
                   });
    return (chain.hasBlocks && !isPlain) || unordered & dimBit(dim);
  }

  bool agrees(const Point &point) {
    std::optional<Index> actual = locate(point);
    // With unequal segments, a device may lack the first and have another.
    if (indexInGroup(atoms.getCuts(idle), point.device) != 0) {
      isUnclear |= actual.has_value();
      return chain.hasBlocks;
    }
    // Padding is where the position in one of the dimensions is.
    if (!actual)
      return chain.hasBlocks && llvm::any_of(llvm::seq<unsigned>(shape.size()), [&](unsigned dim) {
               return (idle || !to[dim].digits.empty()) && !locate(isolate(point, dim));
             });
    for (auto [dim, layout] : llvm::enumerate(to)) {
      int64_t at = (*actual)[dim];
      if (isExact[dim] && layout.toGlobal(atoms, point.device, point.index[dim]) == at)
        continue;
      if (!giveUpOrder(dim) || !isProduct(point, dim, at))
        return false;
    }
    return true;
  }

  /// The point with the same position in `dim`, and the first in all other dimensions.
  Point isolate(const Point &point, unsigned dim) const {
    Point alone{0, Index(shape.size())};
    for (DimLayout::Digit digit : to[dim].digits)
      alone.device += atoms[digit.atom].coordinate(point.device) * atoms[digit.atom].stride;
    alone.index[dim] = point.index[dim];
    return alone;
  }

  /// What every layout has: the position in a dimension follows from that dimension's atoms and
  /// local position alone, rises with each, and is nowhere else.
  bool isProduct(const Point &point, unsigned dim, int64_t at) {
    Point alone = isolate(point, dim);
    std::pair holder(alone.device, alone.index[dim]);
    std::optional<Index> same = locate(alone);
    if (!same || (*same)[dim] != at ||
        holders.try_emplace({dim, at}, holder).first->second != holder)
      return false;
    if (unordered & dimBit(dim))
      return true;
    auto comesFirst = [&](const Point &earlier) {
      std::optional<Index> before = locate(earlier);
      return !before || (*before)[dim] < at;
    };
    for (DimLayout::Digit digit : to[dim].digits)
      if (Cut axis = atoms[digit.atom]; axis.coordinate(alone.device) != 0 &&
                                        !comesFirst({alone.device - axis.stride, alone.index}))
        return false;
    return alone.index[dim]-- == 0 || comesFirst(alone);
  }

  const Atoms &atoms;
  const Chain &chain;
  ArrayRef<int64_t> shape;
  SmallVector<DimLayout, 4> from, to;
  SmallVector<bool, 8> isExact;
  /// The source's dimensions whose places are not known.
  DimMask unordered = 0;
  bool isUnclear = false, movesPending = false, cutsPending = false;
  DenseMap<std::pair<unsigned, int64_t>, std::pair<int64_t, int64_t>> holders;
};

/// The ways to read each atom of the source. Nothing if the chain moves what has no layout.
std::optional<SmallVector<SmallVector<std::optional<Place>, 2>>> listReadings(const Chain &chain,
                                                                              const State &source) {
  SmallVector<SmallVector<std::optional<Place>, 2>> readings;
  size_t combinations = 1;
  for (auto [atom, track] : llvm::enumerate(source.tracks)) {
    auto &own = readings.emplace_back();
    bool isReduced = chain.reduced & bitOf(atom);
    if (!isReduced)
      own.assign(track.places.begin(), track.places.end());
    bool isPlain = track.kind == Track::Whole || (track.kind == Track::Parts && track.combiners);
    if (isPlain || (track.kind != Track::Parts && (isReduced || !(chain.involved & bitOf(atom)))))
      own.push_back(std::nullopt);
    if (own.empty() || (combinations *= own.size()) > kMaxReadings)
      return std::nullopt;
  }
  return readings;
}

/// Whether a chain that ends in no layout is surely at fault.
bool mustEndInLayout(const Context &context, const Chain &chain, const State &source) {
  ArrayRef<int64_t> shape = getShape(chain.source);
  for (unsigned atom : context.atoms.list(context.atoms.getCuts(chain.fetched))) {
    const Track &track = source.tracks[atom];
    // It may be split where its elements are all the same.
    if (track.kind == Track::Whole && source.distinct != allDims(shape.size()))
      return false;
    // A reshape may have spread the parts of an atom over several dimensions.
    if (track.places.size() > 1 && context.atoms[atom].size >= 4 && chain.reorders)
      return false;
    // A table may cut an atom such as 6 further.
    if ((chain.hasBlocks || chain.hasPermute) && context.atoms[atom].size >= 6)
      return false;
    if (context.isManual && (track.isLoose || !track.isSplit()))
      return false;
  }
  if (context.isStrict || chain.hasBlocks || chain.reorders)
    return true;
  auto ops = llvm::make_first_range(chain.groups);
  // A ring passes parts along on purpose, and a gather along a dimension of 1 stacks them.
  if (!context.isManual)
    return !llvm::all_of(ops, llvm::IsaPred<PermuteOp>);
  return !chain.hasPermute && llvm::none_of(ops, [](Operation *op) {
    auto dim = op->getAttrOfType<IntegerAttr>(isa<AllToAllOp>(op) ? "concat_dim" : "dim");
    return isa<AllGatherOp, AllToAllOp>(op) && getShape(op->getOperand(0))[dim.getInt()] == 1;
  });
}

/// Blames the chain's last collective for some of its atoms, unless one of its ops already is.
void blame(Context &context, const Chain &chain, const State &source, Fault::Kind kind,
           AtomMask among = ~AtomMask{0}) {
  if (!chain.culprit || llvm::any_of(context.sightings, [&](const Sighting &seen) {
        return chain.groups.contains(seen.sink.op) && seen.sink.caller == context.caller;
      }))
    return;
  for (unsigned atom : context.atoms.list(chain.groups.at(chain.culprit)))
    if (among & bitOf(atom))
      context.report(kind, chain.culprit, source.tracks[atom], atom);
}

/// Adds the readings that one probe found to `result`, which starts from what `move` gave.
void addReadings(Context &context, const Chain &chain, const Probe &probe, const State &source,
                 const State &moved, State &result, bool isFirst) {
  for (auto [atom, track] : llvm::enumerate(result.tracks)) {
    const Track &given = source.tracks[atom], &rough = moved.tracks[atom];
    Track found = rough;
    if (auto place = probe.getPlace(atom)) {
      const Event *origin = rough.isInDoubt() ? rough.origin
                            : chain.involved & bitOf(atom)
                                ? context.record(Event::Communicated, chain.target.getDefiningOp())
                                : given.origin;
      found = {.kind = Track::Parts,
               .isLoose = given.isLoose,
               .outranks = place->second,
               .places = {place->first},
               .origin = origin,
               .fault = rough.isSplit() ? rough.fault : nullptr};
    } else if (probe.idle & bitOf(atom)) {
      if (chain.reorders || !rough.isSplit()) {
        found = Track::of(Track::Parts,
                          context.record(Event::Communicated, chain.target.getDefiningOp()));
        for (unsigned dim : llvm::seq(getShape(chain.target).size()))
          found.addPlace({dim, 0});
      }
    } else if (probe.pending & bitOf(atom) && !(chain.kept & bitOf(atom))) {
      found = given;
      found.places.clear();
    } else if (rough.kind != Track::Whole && chain.involved & ~chain.kept & bitOf(atom)) {
      found = Track::of(Track::Whole,
                        context.record(Event::Communicated, chain.target.getDefiningOp()));
    }
    if (isFirst) {
      track = found;
    } else if (track.kind != found.kind) {
      track = Track::of(Track::Unknown);
    } else {
      track.combiners |= found.combiners;
      track.outranks &= found.outranks;
      for (Place place : found.places)
        track.addPlace(place);
    }
  }
}

/// Returns whether it has found the places.
bool findPlaces(Context &context, const Chain &chain, const State &source, State &state) {
  auto readings = listReadings(chain, source);
  if (!readings || getShape(chain.source).size() != getShape(chain.target).size())
    return false;
  State result = state;
  bool isFound = false;
  AtomMask movedPending = 0;
  SmallVector<std::optional<Place>> places(readings->size());
  for (size_t combination = 0;; ++combination) {
    size_t rest = combination;
    for (auto [place, own] : llvm::zip_equal(places, *readings))
      place = own[std::exchange(rest, rest / own.size()) % own.size()];
    if (rest != 0)
      break;
    Probe probe(context.atoms, chain, source, places);
    Probe::Outcome outcome = probe.run();
    if (outcome == Probe::Unclear)
      return false;
    if (outcome == Probe::MovesPending)
      movedPending |= probe.pending;
    if (outcome == Probe::Found)
      addReadings(context, chain, probe, source, state, result, !std::exchange(isFound, true));
  }
  if (isFound) {
    result.distinct |= source.distinct;
    state = std::move(result);
  } else if (movedPending) {
    // A ring may add up the shares by hand, but it does not mix them with the parts of a split.
    if (context.isStrict ||
        (!context.isManual && (chain.hasBlocks || chain.fetched & ~movedPending)))
      blame(context, chain, source, Fault::MovesPending, movedPending);
  } else if (mustEndInLayout(context, chain, source)) {
    blame(context, chain, source, Fault::LeavesDisorder);
  }
  return isFound;
}

} // namespace

void settle(Context &context, Value value, State &state,
            function_ref<const State &(Value)> getState) {
  if (!isSettled(value) || state.number)
    return;
  Chain chain(context.atoms, value);
  auto isStatic = [](Operation *op) {
    return llvm::all_of(
        llvm::concat<const int64_t>(getShape(op->getOperand(0)), getShape(op->getResult(0))),
        [](int64_t size) { return size > 0; });
  };
  auto ops = llvm::make_first_range(chain.groups);
  if (llvm::all_of(ops, llvm::IsaPred<AllReduceOp, KeepFirstOp>))
    return;
  if (chain.source && llvm::all_of(ops, isStatic)) {
    const State &source = getState(chain.source);
    if (chain.isBroken())
      blame(context, chain, source, Fault::LeavesDisorder);
    else if (!(chain.involved & context.atoms.getOpaque()) &&
             findPlaces(context, chain, source, state))
      return;
  }
  // What was cut from a reordered dimension may belong to any.
  if (chain.reorders)
    state.forgetPlaces(getShape(value).size());
}

} // namespace shardopt::states
