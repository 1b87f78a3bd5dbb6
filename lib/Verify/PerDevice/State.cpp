#include "Verify/PerDevice/State.h"

using namespace mlir;

namespace shardopt::states {

ArrayRef<int64_t> getShape(Value value) {
  auto tensor = dyn_cast<RankedTensorType>(value.getType());
  return tensor ? tensor.getShape() : ArrayRef<int64_t>();
}

DimMask getUnitDims(ArrayRef<int64_t> shape) {
  DimMask mask = 0;
  for (auto [dim, size] : llvm::enumerate(shape))
    mask |= size == 1 ? dimBit(dim) : 0;
  return mask;
}

void Track::addPlace(Place place) {
  Place *known = llvm::find_if(places, [&](Place own) { return own.dim == place.dim; });
  if (known == places.end())
    places.push_back(place);
  else if (known->inner != place.inner)
    known->inner = 0;
}

State State::ofLayout(const Atoms &atoms, const Layout &layout, ArrayRef<int64_t> shape,
                      const Event *origin) {
  State state(atoms.size(), Track::Whole);
  state.distinct = allDims(shape.size());
  for (Track &track : state.tracks)
    track.origin = origin;
  for (auto [dim, split] : llvm::enumerate(layout.getSplits())) {
    int64_t inner = split.getWeights().empty() ? std::max<int64_t>(shape[dim], 0) : 0;
    SmallVector<unsigned, 4> coarser;
    for (Cut cut : split.getCuts()) {
      if (!cut.isAxis())
        inner = inner % cut.size == 0 ? inner / cut.size : 0;
      for (unsigned atom : atoms.list(cut)) {
        state.tracks[atom].kind = Track::Parts;
        state.tracks[atom].addPlace({static_cast<unsigned>(dim), inner});
        for (unsigned other : coarser)
          state.tracks[other].outranks |= bitOf(atom);
        coarser.push_back(atom);
      }
    }
  }
  for (unsigned atom : atoms.list(layout.getPartialAxes())) {
    state.tracks[atom].kind = Track::Parts;
    state.tracks[atom].combiners = maskOf(layout.getCombiner());
  }
  for (unsigned atom : atoms.list(atoms.getCuts(atoms.getOpaque())))
    state.tracks[atom] = Track::of(Track::Unknown);
  return state;
}

AtomMask State::find(std::initializer_list<Track::Kind> kinds) const {
  AtomMask mask = 0;
  for (auto [atom, track] : llvm::enumerate(tracks))
    mask |= llvm::is_contained(kinds, track.kind) ? bitOf(atom) : 0;
  return mask;
}

std::optional<double> State::getConstant() const {
  return number && !number->atoms ? std::optional(number->values.front()) : std::nullopt;
}

void State::setNumber(Number value, const Event *origin) {
  number = std::make_shared<Number>(std::move(value));
  total = getConstant();
  distinct = 0;
  for (auto [atom, track] : llvm::enumerate(tracks)) {
    Track::Kind kind = number->atoms & bitOf(atom) ? Track::Varying : Track::Whole;
    if (track.kind != kind)
      track = Track::of(kind, kind == Track::Varying ? origin : nullptr);
    track.combiners |= getIdentities(getConstant());
  }
}

void State::forgetOrderAcrossDims() {
  for (Track &track : tracks)
    for (auto [atom, other] : llvm::enumerate(tracks))
      if (track.places.size() != 1 || other.places.size() != 1 ||
          track.places[0].dim != other.places[0].dim)
        track.outranks &= ~bitOf(atom);
}

void State::forgetPlaces(size_t rank) {
  for (Track &track : tracks) {
    if (!track.isSplit())
      continue;
    track.outranks = 0;
    track.places.clear();
    for (unsigned dim = 0; dim < rank; ++dim)
      track.addPlace({dim, 0});
    if (rank == 0 && !track.combiners)
      track = Track::of(Track::Varying, track.origin);
  }
}

namespace {

/// The numbers of row-major elements that lie below a dimension, and below and within it.
struct Span {
  int64_t low, high;
};

SmallVector<Span, 4> getSpans(ArrayRef<int64_t> shape) {
  SmallVector<Span, 4> spans(shape.size());
  int64_t below = 1;
  for (auto [span, size] : llvm::reverse(llvm::zip_equal(spans, shape))) {
    span = {below, below * size};
    below = span.high;
  }
  return spans;
}

bool surelyOutranks(const Track &major, const Track &minor) {
  return llvm::all_of(major.places, [&](Place a) {
    return llvm::all_of(minor.places, [&](Place b) {
      return a.dim < b.dim || (a.dim == b.dim && b.inner != 0 && a.inner > b.inner);
    });
  });
}

/// A dimension stays distinct if all that went into it is. One of size 1 goes to its neighbours.
DimMask reshapeDistinct(DimMask distinct, ArrayRef<Span> from, ArrayRef<Span> to) {
  DimMask result = allDims(to.size());
  for (auto [dim, span] : llvm::enumerate(to)) {
    for (auto [source, own] : llvm::enumerate(from)) {
      bool hasUnit = own.low == own.high || span.low == span.high;
      bool meets = hasUnit ? own.low <= span.high && span.low <= own.high
                           : own.low < span.high && span.low < own.high;
      if (meets && !(distinct & dimBit(source)))
        result &= ~dimBit(dim);
    }
  }
  return from.empty() ? 0 : result;
}

} // namespace

State State::reshape(ArrayRef<int64_t> from, ArrayRef<int64_t> to) const {
  SmallVector<Span, 4> before = getSpans(from), after = getSpans(to);
  State result = *this;
  result.distinct = reshapeDistinct(distinct, before, after);
  result.followsArgument = false;
  for (auto [track, reshaped] : llvm::zip_equal(tracks, result.tracks)) {
    if (!track.isSplit())
      continue;
    for (auto [atom, other] : llvm::enumerate(tracks))
      if (other.isSplit() && surelyOutranks(track, other))
        reshaped.outranks |= bitOf(atom);
    reshaped.places.clear();
    bool dropsDim = true;
    for (Place place : track.places) {
      Span own = before[place.dim];
      int64_t below = place.inner * own.low;
      for (auto [dim, span] : llvm::enumerate(after)) {
        if (below ? below % span.low != 0 || span.high % below != 0
                  : own.high < span.low || span.high < own.low)
          continue;
        reshaped.addPlace({static_cast<unsigned>(dim), below / span.low});
        dropsDim &= own.low == own.high && span.low != span.high;
      }
    }
    reshaped.isLoose |= dropsDim;
    if (reshaped.places.empty() && !track.combiners)
      reshaped = Track::of(Track::Varying, track.origin);
  }
  return result;
}

bool State::isAlike(const State &other) const {
  auto summarize = [](const State &s) {
    return std::tuple(s.distinct, s.isConstant, s.isUndefined, s.isRandom, s.isMask, !s.number,
                      s.total);
  };
  auto readings = [](const Track &t) {
    return std::tuple(t.kind, t.isLoose, t.isOwnership, t.combiners, t.outranks, ArrayRef(t.places),
                      !t.fault);
  };
  return summarize(*this) == summarize(other) && (!number || *number == *other.number) &&
         llvm::all_of_zip(tracks, other.tracks, [&](const Track &a, const Track &b) {
           return readings(a) == readings(b);
         });
}

} // namespace shardopt::states
