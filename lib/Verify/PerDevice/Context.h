#ifndef SHARDOPT_VERIFY_PERDEVICE_CONTEXT_H
#define SHARDOPT_VERIFY_PERDEVICE_CONTEXT_H

// What the parts of the analysis share: where it is, what happened to values, and what went wrong.

#include "Analysis/Target.h"
#include "Diagnostics/Finding.h"
#include "Verify/PerDevice/State.h"

#include <deque>

namespace shardopt::states {

/// An op, with the calls that lead to it.
struct Site {
  mlir::Operation *op = nullptr;
  const Site *caller = nullptr;

  mlir::Location getLocation() const;
  /// Whether `matches` accepts a scope that a framework has recorded around the op or a caller.
  bool isInScope(llvm::function_ref<bool(llvm::StringRef)> matches) const;
};

/// A step in the history of a value.
struct Event {
  enum Kind : uint8_t {
    /// An argument's layout.
    Declared,
    /// An op reduced a split dimension.
    Reduced,
    /// A collective, or another op that knows the device, gave it its state.
    Communicated,
    /// It was computed from the device's position, or from what only this device has.
    Varied,
    /// It stayed pending through an op.
    Passed,
  };

  const Event *getRoot() const { return kind == Passed ? cause->getRoot() : this; }
  /// Whether it is a product over features, whose shares mean nothing by themselves. Statistics of
  /// a device's batch, or of its group of features, are sometimes what is wanted.
  bool isContraction() const { return !isOverBatch && terms == 0; }

  Kind kind;
  Site site;
  /// For a pass, the event before. For an all-reduce, the root of what it reduced.
  const Event *cause = nullptr;
  Combiner combiner = Combiner::Sum;
  /// It reduced a leading dimension, as a statistic or a gradient does with its batch. Programs
  /// sometimes keep those per device on purpose.
  bool isOverBatch = false;
  /// For a plain reduction, how many elements a device reduced.
  int64_t terms = 0;
  /// The argument, or the split dimension that was reduced.
  unsigned index = 0;
  /// How many passes lie between it and the root.
  unsigned depth = 0;
};

inline const Event *getRoot(const Track &track) {
  return track.origin ? track.origin->getRoot() : nullptr;
}

struct Fault {
  enum Kind : uint8_t {
    // Of an op that computes.
    WholeInSum,
    ConstantInSum,
    UnreducedGradient,
    Nonlinear,
    LocalMean,
    AveragesProduct,
    LocalWindow,
    OperandsDisagree,
    SameRandom,
    DifferentRandom,
    // Of a collective.
    ReducesWhole,
    ReducesSplit,
    WrongCombiner,
    GathersWhole,
    MovesPending,
    CutsSplit,
    LeavesDisorder,
    // Of a result.
    ResultPending,
    ResultSplit,
    ResultVaries,
    ResultWhole,
    ResultUnknown,
  };

  Kind kind;
  Site site;
  /// The state that was at fault.
  Track track;
  /// For a nonlinear division, the root of the divisor, which a multiplication can undo.
  const Event *divisor = nullptr;
  /// More than one operand is pending.
  bool takesSeveral = false;
  /// For a result, its layout splits it along the atom at fault.
  bool isDeclaredSplit = false;
  /// For a result, its number and what it is declared to be.
  std::string subject = {}, declared = {};
};

/// A fault that the program relies on.
struct Sighting {
  const Fault *fault;
  AtomMask atoms;
  /// Where it does.
  Site sink;
  /// The sink contradicts the state, so no intent explains the fault.
  bool isCertain = false;
  /// The sink is a collective that would have work left once the fault is mended.
  bool isSinkNeeded = true;
};

class Context {
public:
  Context(mlir::ModuleOp module, Atoms atoms, bool isStrict)
      : target(Target::of(module)), atoms(std::move(atoms)), isStrict(isStrict) {}

  Site at(mlir::Operation *op) const { return {op, caller}; }
  State make(Track::Kind kind) const { return {atoms.size(), kind}; }

  const Event *record(Event event) { return &events.emplace_back(event); }
  const Event *record(Event::Kind kind, mlir::Operation *op) { return record({kind, at(op)}); }
  const Fault *record(Fault fault) { return &faults.emplace_back(std::move(fault)); }
  const Fault *blame(Fault::Kind kind, mlir::Operation *op, const Track &track) {
    return record({kind, at(op), track});
  }
  /// A track that a new fault of `op` has spoiled.
  Track spoil(Fault::Kind kind, mlir::Operation *op, const Track &track) {
    return {.kind = Track::Spoiled, .origin = track.origin, .fault = blame(kind, op, track)};
  }

  Sighting &report(const Fault *fault, unsigned atom, mlir::Operation *sink,
                   bool isCertain = false) {
    return sightings.emplace_back(Sighting{fault, bitOf(atom), at(sink), isCertain});
  }
  void report(Fault::Kind kind, mlir::Operation *op, const Track &track, unsigned atom) {
    report(blame(kind, op, track), atom, op);
  }
  /// For the fault of a whole value, which the all-reduce that made it relies on.
  void reportDoubt(const Track &whole, unsigned atom) {
    sightings.push_back({whole.fault, bitOf(atom), whole.origin->site});
  }

  const Site *keep(Site call) { return &calls.emplace_back(call); }

  bool hasRole(const Site &site, ScopeRole role) const {
    return site.isInScope([&](llvm::StringRef scope) { return target->hasRole(scope, role); });
  }

  const std::unique_ptr<Target> target;
  const Atoms atoms;
  /// The program is a lowering, so each value has a layout and nothing odd is deliberate.
  const bool isStrict;
  /// The code is the body of a `shard.manual`, where a framework's idioms are at home.
  bool isManual = false;
  std::vector<Sighting> sightings;
  /// The call that the analysis is in.
  const Site *caller = nullptr;

private:
  std::deque<Site> calls;
  std::deque<Event> events;
  std::deque<Fault> faults;
};

/// Adds `finding` unless the program allows its rule at one of `sites`.
void addFinding(const Context &context, Finding finding, llvm::ArrayRef<Site> sites,
                FindingList &findings);

/// Puts the sightings into words.
void describeSightings(const Context &context, FindingList &findings);

/// The op's name as a message spells it.
std::string spellOp(mlir::Operation *op);

} // namespace shardopt::states

#endif // SHARDOPT_VERIFY_PERDEVICE_CONTEXT_H
