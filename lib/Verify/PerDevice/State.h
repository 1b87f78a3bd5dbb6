#ifndef SHARDOPT_VERIFY_PERDEVICE_STATE_H
#define SHARDOPT_VERIFY_PERDEVICE_STATE_H

// What is known about a value of a per-device program, for each atom of the mesh.
//
// Local shapes do not always say what the global tensor is. After [4, 2] with dimension 1 split is
// flattened and cut again, the split may belong to either dimension. So a value has a set of
// *readings*, each op keeps those under which it is right, and a fault is that none is left.

#include "Verify/PerDevice/Number.h"

#include <memory>

namespace shardopt::states {

struct Event;
struct Fault;

using DimMask = uint64_t;
using CombinerMask = uint16_t;

inline DimMask dimBit(unsigned dim) { return DimMask{1} << dim; }
inline DimMask allDims(size_t rank) { return llvm::maskTrailingOnes<DimMask>(rank); }
constexpr CombinerMask maskOf(Combiner combiner) { return 1U << static_cast<unsigned>(combiner); }

inline constexpr CombinerMask kSum = maskOf(Combiner::Sum);
inline constexpr CombinerMask kExtremes = maskOf(Combiner::Max) | maskOf(Combiner::Min) |
                                          maskOf(Combiner::UnsignedMax) |
                                          maskOf(Combiner::UnsignedMin);
inline constexpr CombinerMask kLogical = maskOf(Combiner::And) | maskOf(Combiner::Or);
/// A whole value may count any number of times in these.
inline constexpr CombinerMask kIdempotent = kExtremes | kLogical;

/// The combiners that ignore a constant, besides the idempotent ones.
inline CombinerMask getIdentities(std::optional<double> constant) {
  return constant == 0.0   ? kSum | maskOf(Combiner::Xor)
         : constant == 1.0 ? maskOf(Combiner::Product)
                           : 0;
}

/// Where an atom splits a tensor.
struct Place {
  unsigned dim = 0;
  /// How many consecutive elements of the dimension a device holds, or 0 if that is not known.
  int64_t inner = 0;

  friend bool operator==(Place, Place) = default;
};

/// A value as the devices along one atom hold it.
struct Track {
  enum Kind : uint8_t {
    /// The same on each.
    Whole,
    /// Split at one of `places`, or pending one of `combiners`.
    Parts,
    /// Made meaningless by `fault`, which is reported if the program relies on the value.
    Spoiled,
    /// Different on each, as far as can be seen.
    Varying,
    Unknown,
  };

  static Track of(Kind kind, const Event *origin = nullptr) {
    return {.kind = kind, .origin = origin};
  }

  bool isSplit() const { return kind == Parts && !places.empty(); }
  bool isOnlyPending() const { return kind == Parts && places.empty(); }
  /// A finished reduction counted something too often, unless a division follows.
  bool isInDoubt() const { return fault && (kind == Whole || (isSplit() && !combiners)); }
  CombinerMask getCombiners() const { return kind == Whole ? combiners | kIdempotent : combiners; }
  void addPlace(Place place);

  Kind kind = Whole;
  /// The readings are a guess, since the program dropped the dimension that was split.
  bool isLoose = false;
  /// It varies only in telling which elements of a split dimension the device holds.
  bool isOwnership = false;
  /// It is a sum over a split dimension, finished or not, that nothing has scaled.
  bool isPlainSum = false;
  /// It is spoiled, and other values that differ between the devices went into it.
  bool hasMetParts = false;
  /// A whole value has these too, if it is their identity or was divided by the atom's size.
  CombinerMask combiners = 0;
  /// The atoms that split the tensor more finely than this one, in row-major order.
  AtomMask outranks = 0;
  llvm::SmallVector<Place, 1> places = {};
  /// What gave it its kind.
  const Event *origin = nullptr;
  /// Unless the value is spoiled, a later op may still make up for it, as a mean's division does.
  const Fault *fault = nullptr;
};

struct State {
  State(unsigned numAtoms, Track::Kind kind) : tracks(numAtoms, Track::of(kind)) {}

  /// A tensor of this local shape in a declared layout.
  static State ofLayout(const Atoms &atoms, const Layout &layout, llvm::ArrayRef<int64_t> shape,
                        const Event *origin);

  /// The atoms of one of these kinds.
  AtomMask find(std::initializer_list<Track::Kind> kinds) const;
  std::optional<double> getConstant() const;
  /// Sets the number, and what follows from it.
  void setNumber(Number value, const Event *origin);
  /// Keeps the order only of atoms that surely split the same dimension.
  void forgetOrderAcrossDims();
  /// For an op that may have moved the splits to any of `rank` dimensions.
  void forgetPlaces(size_t rank);
  /// The state of the same elements in another static shape.
  State reshape(llvm::ArrayRef<int64_t> from, llvm::ArrayRef<int64_t> to) const;
  /// Whether the two have the same readings, however they came about.
  bool isAlike(const State &other) const;

  llvm::SmallVector<Track, 3> tracks;
  /// The dimensions along which the elements surely differ. Along any other, a whole value may as
  /// well be one device's part of a split one.
  DimMask distinct = 0;
  std::shared_ptr<const Number> number;
  /// The one value of all elements, once any pending reduction is done.
  std::optional<double> total;
  /// It depends on no argument.
  bool isConstant = false;
  /// It is empty or nothing has written it, so it agrees with any state.
  bool isUndefined = false;
  /// It is random numbers, and perhaps what a comparison of them gave.
  bool isRandom = false, isMask = false;
  /// It is computed element by element from a whole argument, which may be marked as a parameter.
  bool followsArgument = false, followsParameter = false;
};

using StateRef = std::shared_ptr<const State>;

/// The shape of a ranked tensor, and else no dimensions.
llvm::ArrayRef<int64_t> getShape(mlir::Value value);
DimMask getUnitDims(llvm::ArrayRef<int64_t> shape);

} // namespace shardopt::states

#endif // SHARDOPT_VERIFY_PERDEVICE_STATE_H
