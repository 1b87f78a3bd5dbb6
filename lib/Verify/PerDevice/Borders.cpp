#include "Verify/PerDevice/Borders.h"

#include "Verify/PerDevice/Communication.h"

using namespace mlir;

namespace shardopt::states {

State getDeclaredState(Context &context, Operation *op, Value value, LayoutAttr attribute,
                       unsigned index) {
  ArrayRef<int64_t> shape = getShape(value);
  std::optional<Layout> layout =
      attribute ? resolveLocally(context, attribute, shape.size()) : Layout(shape.size());
  if (!layout || shape.size() > kMaxRank)
    return context.make(Track::Unknown);
  State state = State::ofLayout(context.atoms, *layout, shape,
                                context.record({.kind = Event::Declared,
                                                .site = context.at(op),
                                                .combiner = layout->getCombiner(),
                                                .index = index}));
  state.followsArgument = !shape.empty();
  if (attribute && llvm::any_of(attribute.getSpec().dims, std::mem_fn(&DimSpec::open)))
    for (Track &track : state.tracks)
      track = track.kind == Track::Whole ? Track::of(Track::Unknown) : track;
  return state;
}

namespace {

class BorderCheck {
public:
  BorderCheck(Context &context, const Border &border, const State &state)
      : context(context), border(border), state(state), shape(getShape(border.value)),
        declared(getDeclaredState(context, border.op, border.value, border.layout)) {}

  void run() {
    for (atom = 0; atom < state.tracks.size() && !state.isUndefined; ++atom) {
      const Track &track = state.tracks[atom], &wanted = declared.tracks[atom];
      if (track.isInDoubt())
        context.reportDoubt(track, atom);
      // A value in doubt has been reported, and its layout may be right once that is mended.
      if (border.ignored & bitOf(atom) || (track.isInDoubt() && track.kind == Track::Whole))
        continue;
      if (track.kind == Track::Unknown)
        checkUnknown(track, wanted);
      else if (wanted.kind == Track::Whole)
        checkWhole(track);
      else if (wanted.isSplit())
        checkSplit(track, wanted);
      else if (wanted.kind == Track::Parts)
        checkPending(track, wanted);
    }
  }

private:
  void report(Fault::Kind kind, const Track &track, bool isCertain) {
    // The end of a shard_map has no line of its own.
    Operation *maker = isFunction() ? nullptr : border.value.getDefiningOp();
    context.report(context.record({.kind = kind,
                                   .site = context.at(maker ? maker : border.op),
                                   .track = track,
                                   .isDeclaredSplit = declared.tracks[atom].isSplit(),
                                   .subject = border.subject,
                                   .declared = describeDeclared()}),
                   atom, border.op, isCertain);
  }

  std::string describeDeclared() const {
    return border.layout ? border.layout.getSpec().str() : "whole";
  }

  /// Parts that were passed between devices may be declared split, since any order may be meant.
  void checkUnknown(const Track &track, const Track &wanted) {
    bool lacksRule = track.origin && track.origin->kind == Event::Varied;
    // The import has warned of a collective whose groups it could not read.
    if (lacksRule && context.target->isUnreadCollective(track.origin->site.op))
      return;
    if ((wanted.kind == Track::Whole || lacksRule) && !context.isStrict)
      report(Fault::ResultUnknown, track, false);
  }

  void checkWhole(const Track &track) {
    if (track.kind == Track::Whole)
      return;
    const Event *root = getRoot(track);
    bool isPending = track.kind == Track::Parts && track.combiners && !track.isLoose;
    bool wasPending = track.kind == Track::Spoiled && track.fault->kind == Fault::Nonlinear;
    if (wasPending && state.followsArgument && root && root->isOverBatch) {
      Fault update = *track.fault;
      update.kind = Fault::UnreducedGradient;
      context.report(context.record(update), atom, border.op, /*isCertain=*/true);
    } else if (track.kind == Track::Spoiled ||
               (isPending && track.fault && track.fault->kind == Fault::UnreducedGradient)) {
      context.report(track.fault, atom, border.op, /*isCertain=*/true);
    } else if (track.kind == Track::Varying || track.isLoose) {
      report(state.isRandom ? Fault::DifferentRandom : Fault::ResultVaries, track, true);
    } else {
      report(isPending ? Fault::ResultPending : Fault::ResultSplit, track, true);
    }
  }

  void checkSplit(const Track &track, const Track &wanted) {
    Place place = wanted.places.front();
    if (track.kind == Track::Whole) {
      bool isExcused = shape[place.dim] == 1 || state.isConstant;
      if (state.distinct & dimBit(place.dim) && state.isRandom)
        report(Fault::SameRandom, track, false);
      else if (state.distinct & dimBit(place.dim) && (context.isStrict || !isExcused))
        report(Fault::ResultWhole, track, isFunction());
      return;
    }
    // Each device may hand back a figure of its own, in a dimension that is added for it.
    bool isStacked = shape[place.dim] == 1 && !(state.distinct & dimBit(place.dim));
    if (track.kind == Track::Varying || ((isStacked || track.isLoose) && !context.isStrict))
      return;
    if (track.kind == Track::Spoiled) {
      context.report(track.fault, atom, border.op);
      return;
    }
    bool fits = llvm::any_of(track.places, [&](Place own) {
      return own.dim == place.dim && (!own.inner || !place.inner || own.inner == place.inner);
    });
    for (auto [other, major] : llvm::enumerate(declared.tracks))
      fits &= !(major.outranks & bitOf(atom) && track.outranks & bitOf(other));
    const Event *root = getRoot(track);
    if (!fits && track.combiners)
      report(Fault::ResultPending, track, isFunction() || (root && !root->isOverBatch));
    else if (!fits)
      report(Fault::ResultSplit, track, isFunction());
  }

  void checkPending(const Track &track, const Track &wanted) {
    bool isPending = track.getCombiners() & wanted.combiners;
    if (track.kind == Track::Spoiled ||
        (track.isOnlyPending() && track.fault && track.fault->kind != Fault::LocalMean))
      context.report(track.fault, atom, border.op);
    else if (track.kind == Track::Whole && !isPending)
      report(Fault::ResultWhole, track, true);
    else if (track.kind == Track::Parts && !isPending && !track.isLoose)
      report(track.combiners ? Fault::ResultPending : Fault::ResultSplit, track, true);
  }

  /// A function states the global tensor. A `shard_map` may join its parts in any way on purpose.
  bool isFunction() const { return !isa<YieldOp>(border.op); }

  Context &context;
  const Border &border;
  const State &state;
  ArrayRef<int64_t> shape;
  State declared;
  unsigned atom = 0;
};

} // namespace

void checkBorder(Context &context, const Border &border, const State &state) {
  BorderCheck(context, border, state).run();
}

} // namespace shardopt::states
