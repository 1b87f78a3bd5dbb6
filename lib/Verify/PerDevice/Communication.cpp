#include "Verify/PerDevice/Communication.h"

#include "Dialect/Collectives.h"
#include "Verify/PerDevice/Combine.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace shardopt::states {

bool isMovement(Operation *op) {
  return isa_and_present<AllReduceOp, AllGatherOp, ReduceScatterOp, AllToAllOp, AllSliceOp,
                         PermuteOp, KeepFirstOp, RearrangeOp, MoveOp>(op);
}

std::optional<Layout> resolveLocally(const Context &context, LayoutAttr layout, size_t rank) {
  SmallVector<LayoutFault> faults;
  Layout resolved = resolveLayout(layout.getSpec(), context.atoms.getMesh(),
                                  SmallVector<int64_t>(rank, kDynamicSize), faults);
  return faults.empty() ? std::optional(resolved) : std::nullopt;
}

namespace {

/// If so, the dimension that a collective names need not be the one that it works on.
bool isReorderedLater(Operation *op) {
  return llvm::any_of(op->getUsers(), [](Operation *user) {
    return isa<RearrangeOp>(user) || (isa<AllGatherOp, AllToAllOp>(user) && isReorderedLater(user));
  });
}

class Movement {
public:
  Movement(Context &context, Operation *op, const State &input)
      : context(context), op(op), shape(getShape(op->getOperand(0))), state(input) {
    if (std::optional<Attribute> attribute = op->getInherentAttr("axes"))
      axes = context.atoms.resolve(cast<AxesAttr>(*attribute));
    group = context.atoms.list(axes);
    state.number = nullptr;
  }

  State take() && {
    for (unsigned atom : group)
      if (context.atoms.getOpaque() & bitOf(atom))
        state.tracks[atom] = Track::of(Track::Unknown);
    if (state.total && llvm::none_of(state.tracks, std::mem_fn(&Track::isOnlyPending)))
      state.setNumber({0, {*state.total}}, nullptr);
    AtomMask split = state.find({Track::Parts});
    for (Track &track : state.tracks) {
      track.outranks &= track.isSplit() ? split : 0;
      track.combiners |= track.kind == Track::Whole ? getIdentities(state.total) : 0;
    }
    return std::move(state);
  }

  void reduce(Combiner combiner) {
    CombinerMask own = maskOf(combiner);
    // On single bits, these are one and the same.
    if (getElementTypeOrSelf(op->getResult(0)).isInteger(1))
      for (CombinerMask alike : {maskOf(Combiner::Or) | maskOf(Combiner::UnsignedMax),
                                 maskOf(Combiner::And) | maskOf(Combiner::UnsignedMin)})
        own |= own & alike ? alike : 0;
    for (auto [atom, track] : llvm::enumerate(state.tracks)) {
      if (llvm::is_contained(group, atom)) {
        if (!(track.getCombiners() & own) ||
            (track.kind == Track::Whole && own == kSum && state.total != 0.0))
          state.total.reset();
        const Event *event = context.record({.kind = Event::Communicated,
                                             .site = context.at(op),
                                             .cause = getRoot(track),
                                             .combiner = combiner});
        track = {.isPlainSum = track.isPlainSum && !track.isLoose,
                 .origin = event,
                 .fault = checkReduced(track, atom, own)};
      } else if (track.isOnlyPending() && !(track.combiners & own) && !track.isLoose) {
        track = context.spoil(Fault::Nonlinear, op, track);
      } else if (track.kind == Track::Whole || track.isSplit()) {
        track.combiners &= own;
      }
    }
  }

  void gather(unsigned dim, bool isExchange = false) {
    // JAX stacks the devices' values by gathering along a new dimension.
    bool stacks = shape[dim] == 1 && context.isManual;
    bool isDistinct = isReorderedLater(op) ? state.distinct == allDims(shape.size())
                                           : state.distinct & dimBit(dim);
    for (unsigned atom : group) {
      Track &track = state.tracks[atom];
      if (track.kind == Track::Whole && track.fault)
        context.reportDoubt(track, atom);
      else if (track.kind == Track::Whole && isDistinct && !state.isConstant)
        context.report(Fault::GathersWhole, op, track, atom);
      // Experts' tokens, and each device's best candidates, are meant to be per device.
      bool isMeant = stacks || track.isLoose || (isExchange && context.isManual);
      if (track.isOnlyPending() && !isMeant)
        context.report(Fault::MovesPending, op, track, atom);
      else if (track.kind == Track::Spoiled && !isMeant &&
               (track.fault->kind != Fault::LocalWindow || !context.isManual))
        context.report(track.fault, atom, op);
      if (track.kind != Track::Whole && !track.isSplit())
        unclear |= bitOf(atom);
      if (stacks && track.kind != Track::Whole)
        state.distinct |= dimBit(dim);
      const Fault *doubt = track.isSplit() && track.isInDoubt() ? track.fault : nullptr;
      track = {.origin = doubt ? track.origin : getEvent(), .fault = doubt};
    }
    blur(dim);
  }

  void slice(unsigned dim) {
    blur(dim);
    for (unsigned atom : group) {
      Track &track = state.tracks[atom];
      if (unclear & bitOf(atom)) {
        track = Track::of(Track::Unknown);
      } else if (track.kind == Track::Whole) {
        if (track.fault && track.fault->kind == Fault::ReducesSplit)
          context.reportDoubt(track, atom);
        // The mean of a reduce-scatter is still to come.
        const Fault *doubt =
            track.fault && track.fault->kind != Fault::ReducesSplit ? track.fault : nullptr;
        track = {.kind = Track::Parts,
                 .places = {{dim, 0}},
                 .origin = doubt ? track.origin : getEvent(),
                 .fault = doubt};
      } else if (track.kind == Track::Parts && !track.isLoose) {
        context.report(track.isSplit() ? Fault::CutsSplit : Fault::MovesPending, op, track, atom);
        track = Track::of(Track::Unknown);
      }
    }
  }

  void keepFirst(TypedAttr fill) {
    CombinerMask combiners = 0;
    for (auto combiner : llvm::enum_seq_inclusive(Combiner::Sum, Combiner::Xor,
                                                  llvm::force_iteration_on_noniterable_enum))
      if (fill == getIdentity(combiner, getElementTypeOrSelf(op->getResult(0))))
        combiners |= maskOf(combiner);
    for (unsigned atom : group) {
      Track &track = state.tracks[atom];
      if (track.kind == Track::Whole && track.fault)
        context.reportDoubt(track, atom);
      else if (track.kind == Track::Spoiled)
        context.report(track.fault, atom, op);
      else if (track.kind == Track::Parts && !track.isLoose)
        context.report(track.isSplit() ? Fault::CutsSplit : Fault::MovesPending, op, track, atom);
      track = Track::of(combiners ? Track::Parts : Track::Varying, getEvent());
      track.combiners = combiners;
    }
    if (!combiners)
      state.total.reset();
  }

  void permute(ArrayRef<int64_t> sources) {
    if (!llvm::is_contained(sources, -1) &&
        llvm::all_of(group, [&](unsigned atom) { return state.tracks[atom].kind == Track::Whole; }))
      return;
    if (state.total != 0.0)
      state.total.reset();
    forgetGroup();
  }

  void rearrange() {
    size_t rank = getShape(op->getResult(0)).size();
    state.forgetPlaces(rank);
    state.distinct = state.distinct == allDims(shape.size()) ? allDims(rank) : 0;
  }

  void moveBlock(const State &dest) {
    for (unsigned dim = 0; dim < shape.size(); ++dim)
      blur(dim);
    forgetGroup();
    if (dest.total != state.total)
      state.total.reset();
    for (auto [track, other] : llvm::zip_equal(state.tracks, dest.tracks))
      if (other.kind != Track::Whole && other.kind != track.kind)
        track = Track::of(Track::Unknown);
  }

private:
  const Event *getEvent() { return context.record(Event::Communicated, op); }

  /// Passing blocks around can build anything, even a whole value.
  void forgetGroup() {
    for (unsigned atom : group) {
      Track &track = state.tracks[atom];
      if (track.kind == Track::Whole && track.fault)
        context.reportDoubt(track, atom);
      else if (track.kind == Track::Spoiled && !context.isManual)
        context.report(track.fault, atom, op);
      track = Track::of(Track::Unknown, getEvent());
    }
  }

  void blur(unsigned dim) {
    for (Track &track : state.tracks)
      for (Place &place : track.places)
        place.inner = place.dim == dim ? 0 : place.inner;
  }

  /// Reports what is wrong at once, and returns what a later op may still make up for.
  const Fault *checkReduced(const Track &track, unsigned atom, CombinerMask own) {
    switch (track.kind) {
    case Track::Whole:
      if (track.fault)
        context.reportDoubt(track, atom);
      // The sum of a constant counts the devices.
      if (track.getCombiners() & own || state.isUndefined || track.fault ||
          (state.isConstant && !track.origin && !context.isStrict))
        return nullptr;
      return context.blame(Fault::ReducesWhole, op, track);
    case Track::Parts:
      if (track.combiners & own)
        return track.fault;
      if (track.isLoose && !context.isStrict)
        return nullptr;
      if (track.combiners) {
        context.report(Fault::WrongCombiner, op, track, atom);
        return nullptr;
      }
      if (!context.isStrict &&
          llvm::any_of(track.places, [&](Place p) { return shape[p.dim] == 1; }))
        return nullptr;
      return context.blame(Fault::ReducesSplit, op, track);
    case Track::Spoiled: {
      // An online softmax compares what each device made of its own maximum.
      const Event *root = getRoot(track);
      if (context.isStrict || !root || !(own & kExtremes & maskOf(root->combiner)) ||
          getArithmetic(track.fault->site.op) != Arithmetic::Subtract)
        context.report(track.fault, atom, op).isSinkNeeded = track.hasMetParts;
      return nullptr;
    }
    default:
      return nullptr;
    }
  }

  Context &context;
  Operation *op;
  ArrayRef<int64_t> shape;
  State state;
  Cuts axes;
  SmallVector<unsigned, 4> group;
  /// The atoms along which what was gathered was no part of one tensor.
  AtomMask unclear = 0;
};

} // namespace

State move(Context &context, Operation *op, ArrayRef<const State *> operands) {
  Movement movement(context, op, *operands.front());
  TypeSwitch<Operation *>(op)
      .Case([&](AllReduceOp reduce) { movement.reduce(reduce.getCombiner()); })
      .Case([&](AllGatherOp gather) { movement.gather(gather.getDim()); })
      .Case([&](AllSliceOp slice) { movement.slice(slice.getDim()); })
      .Case([&](ReduceScatterOp reduce) {
        movement.reduce(reduce.getCombiner());
        movement.slice(reduce.getDim());
      })
      .Case([&](AllToAllOp exchange) {
        movement.gather(exchange.getConcatDim(), /*isExchange=*/true);
        movement.slice(exchange.getSplitDim());
      })
      .Case([&](KeepFirstOp keep) { movement.keepFirst(keep.getValue()); })
      .Case([&](PermuteOp permute) { movement.permute(permute.getSources()); })
      .Case([&](RearrangeOp) { movement.rearrange(); })
      .Case([&](MoveOp) { movement.moveBlock(*operands.back()); });
  return std::move(movement).take();
}

static State getAxisIndex(Context &context, AxisIndexOp op) {
  Cuts axes = context.atoms.resolve(op.getAxes());
  State state = context.make(Track::Whole);
  state.isConstant = true;
  if (std::optional<Number> number = Number::ofPosition(context.atoms, axes))
    state.setNumber(std::move(*number), context.record(Event::Varied, op));
  for (unsigned atom : context.atoms.list(axes))
    if (!state.number || context.atoms.getOpaque() & bitOf(atom))
      state.tracks[atom] = Track::of(Track::Unknown);
  return state;
}

/// A global index is split along whatever the local one counted. A local one says what is held.
static State convertIndex(Context &context, Operation *op, LayoutAttr layout, State state) {
  state.number = nullptr;
  state.total.reset();
  for (unsigned atom : context.atoms.list(resolveLocally(context, layout, 1)->getAxes())) {
    Track &track = state.tracks[atom];
    if (track.kind == Track::Unknown || context.atoms.getOpaque() & bitOf(atom)) {
      track = Track::of(Track::Unknown);
      continue;
    }
    if (track.kind != Track::Whole) {
      if (isa<LocalIndexOp>(op) && track.kind == Track::Parts)
        track =
            context.spoil(track.isSplit() ? Fault::OperandsDisagree : Fault::Nonlinear, op, track);
      continue;
    }
    track = Track::of(Track::Varying, context.record(Event::Varied, op));
    track.isOwnership = isa<LocalIndexOp>(op);
    for (DimMask dims = track.isOwnership ? 0 : state.distinct; dims; dims &= dims - 1) {
      track.kind = Track::Parts;
      track.addPlace({static_cast<unsigned>(llvm::countr_zero(dims)), 0});
    }
  }
  return state;
}

static State maskPadding(Context &context, MaskPaddingOp op, const State &input) {
  ArrayRef<int64_t> shape = getShape(op);
  State mask =
      State::ofLayout(context.atoms, *resolveLocally(context, op.getLayout(), shape.size()), shape,
                      context.record(Event::Communicated, op));
  mask.distinct = 0;
  mask.isConstant = true;
  static constexpr uint64_t kInput = 0b10;
  return combine(context, {op, Arithmetic::Window, kInput, getElementTypeOrSelf(op), 0},
                 {&mask, &input});
}

std::optional<State> locateDevice(Context &context, Operation *op,
                                  ArrayRef<const State *> operands) {
  return TypeSwitch<Operation *, std::optional<State>>(op)
      .Case([&](AxisIndexOp index) { return getAxisIndex(context, index); })
      .Case<GlobalIndexOp, LocalIndexOp>(
          [&](auto index) { return convertIndex(context, op, index.getLayout(), *operands[0]); })
      .Case([&](MaskPaddingOp mask) { return maskPadding(context, mask, *operands[0]); })
      .Default([](Operation *) { return std::nullopt; });
}

} // namespace shardopt::states
