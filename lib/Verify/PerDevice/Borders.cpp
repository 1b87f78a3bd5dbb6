#include "Verify/PerDevice/Borders.h"

#include "Verify/PerDevice/Communication.h"

using namespace mlir;

namespace shardopt::perdevice {

State getDeclaredState(Context &context, Operation *op, Value value, LayoutAttr attribute,
                       unsigned index) {
  ArrayRef<int64_t> shape = getShape(value);
  std::optional<Layout> layout =
      attribute ? resolveLocally(context, attribute, shape.size()) : Layout(shape.size());
  if (!layout || shape.size() > kMaxRank)
    return context.make(Held::Unknown);
  State state = State::ofLayout(context.subAxes, *layout, shape,
                                context.record({.kind = Event::Declared,
                                                .site = context.at(op),
                                                .combiner = layout->getCombiner(),
                                                .index = index}));
  state.followsArgument = !shape.empty();
  if (attribute && llvm::any_of(attribute.getSpec().dims, std::mem_fn(&DimSpec::open)))
    for (AxisState &held : state.along)
      held = held.kind == Held::Whole ? AxisState::of(Held::Unknown) : held;
  return state;
}

namespace {

class BorderCheck {
public:
  BorderCheck(Context &context, const Border &border, const State &state)
      : context(context), border(border), state(state), shape(getShape(border.value)),
        declared(getDeclaredState(context, border.op, border.value, border.layout)) {}

  void run() {
    for (subAxis = 0; subAxis < state.along.size() && !state.isUndefined; ++subAxis) {
      const AxisState &held = state.along[subAxis], &wanted = declared.along[subAxis];
      context.reportOpenFault(held, subAxis);
      // An open fault has been reported, and its layout may be right once that is mended.
      if (border.ignored & bitOf(subAxis) || (held.hasOpenFault() && held.kind == Held::Whole))
        continue;
      if (held.kind == Held::Unknown)
        checkUnknown(held, wanted);
      else if (wanted.kind == Held::Whole)
        checkWhole(held);
      else if (wanted.isSplit())
        checkSplit(held, wanted);
      else if (wanted.kind == Held::Parts)
        checkPending(held, wanted);
    }
  }

private:
  void report(Fault::Kind kind, const AxisState &held, bool isCertain) {
    // The end of a shard_map has no line of its own.
    Operation *maker = isFunction() ? nullptr : border.value.getDefiningOp();
    std::string layout = border.layout ? border.layout.getSpec().str() : "whole";
    context.report(context.record({.kind = kind,
                                   .site = context.at(maker ? maker : border.op),
                                   .held = held,
                                   .isDeclaredSplit = declared.along[subAxis].isSplit(),
                                   .subject = border.subject,
                                   .declared = layout}),
                   subAxis, border.op, isCertain);
  }

  /// Parts that were passed between devices may be declared split, since any order may be meant.
  void checkUnknown(const AxisState &held, const AxisState &wanted) {
    if (wanted.kind == Held::Whole ? !context.isExcused(held) : context.lacksRule(held))
      report(Fault::ResultUnknown, held, false);
  }

  void checkWhole(const AxisState &held) {
    if (held.kind == Held::Whole)
      return;
    const Event *root = getRoot(held);
    bool isPending = held.kind == Held::Parts && held.combiners && !held.isGuess;
    bool wasPending = held.kind == Held::Faulty && held.fault->kind == Fault::Nonlinear;
    if (wasPending && state.followsArgument && root && root->isOverBatch) {
      Fault update = *held.fault;
      update.kind = Fault::UnreducedGradient;
      context.report(context.record(update), subAxis, border.op, /*isCertain=*/true);
    } else if (held.kind == Held::Faulty ||
               (isPending && held.fault && held.fault->kind == Fault::UnreducedGradient)) {
      context.report(held.fault, subAxis, border.op, /*isCertain=*/true);
    } else if (held.kind == Held::Varying || held.isGuess) {
      report(state.isRandom ? Fault::DifferentRandom : Fault::ResultVaries, held, true);
    } else {
      report(isPending ? Fault::ResultPending : Fault::ResultSplit, held, true);
    }
  }

  void checkSplit(const AxisState &held, const AxisState &wanted) {
    Place place = wanted.places.front();
    if (held.kind == Held::Whole) {
      bool isExcused = shape[place.dim] == 1 || state.isConstant;
      if (state.distinct & dimBit(place.dim) && state.isRandom)
        report(Fault::SameRandom, held, false);
      else if (state.distinct & dimBit(place.dim) && (context.isLowering || !isExcused))
        report(Fault::ResultWhole, held, isFunction());
      return;
    }
    // Each device may hand back a figure of its own, in a dimension that is added for it.
    bool isStacked = shape[place.dim] == 1 && !(state.distinct & dimBit(place.dim));
    if (held.kind == Held::Varying || ((isStacked || held.isGuess) && !context.isLowering))
      return;
    if (held.kind == Held::Faulty) {
      context.report(held.fault, subAxis, border.op);
      return;
    }
    bool fits = llvm::any_of(held.places, [&](Place own) {
      return own.dim == place.dim && (!own.inner || !place.inner || own.inner == place.inner);
    });
    for (auto [other, major] : llvm::enumerate(declared.along))
      fits &= !(major.finer & bitOf(subAxis) && held.finer & bitOf(other));
    const Event *root = getRoot(held);
    if (!fits && held.combiners)
      report(Fault::ResultPending, held, isFunction() || (root && !root->isOverBatch));
    else if (!fits)
      report(Fault::ResultSplit, held, isFunction());
  }

  void checkPending(const AxisState &held, const AxisState &wanted) {
    bool isPending = held.getCombiners() & wanted.combiners;
    if (held.kind == Held::Faulty ||
        (held.isOnlyPending() && held.fault && held.fault->kind != Fault::LocalMean))
      context.report(held.fault, subAxis, border.op);
    else if (held.kind == Held::Whole && !isPending)
      report(Fault::ResultWhole, held, true);
    else if (held.kind == Held::Parts && !isPending && !held.isGuess)
      report(held.combiners ? Fault::ResultPending : Fault::ResultSplit, held, true);
  }

  /// A function states the global tensor. A `shard_map` may join its parts in any way on purpose.
  bool isFunction() const { return !isa<YieldOp>(border.op); }

  Context &context;
  const Border &border;
  const State &state;
  ArrayRef<int64_t> shape;
  State declared;
  unsigned subAxis = 0;
};

} // namespace

void checkBorder(Context &context, const Border &border, const State &state) {
  BorderCheck(context, border, state).run();
}

} // namespace shardopt::perdevice
