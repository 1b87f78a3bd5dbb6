#ifndef SHARDOPT_FRAMEWORKS_MINDSPORE_RULES_BUILDER_H
#define SHARDOPT_FRAMEWORKS_MINDSPORE_RULES_BUILDER_H

// The vocabulary in which MindSpore's primitives are described. Their ops are not verified, so
// nothing here trusts an index: a description that does not fit its op yields no rule.

#include "Frameworks/MindSpore/Rules/Primitive.h"

#include "llvm/ADT/StringMap.h"

namespace shardopt::ms {

/// A tensor by its `FactorRule::getTensor` index, or `kAbsent` for an optional one that is `None`.
using TensorIndex = int;
inline constexpr TensorIndex kAbsent = -1;

struct Dim {
  TensorIndex tensor;
  /// Negative counts from the end.
  int64_t dim;
};
using Dims = llvm::SmallVector<Dim, 6>;
using Numbers = llvm::SmallVector<int64_t>;

class PrimitiveBuilder : public Primitive {
public:
  explicit PrimitiveBuilder(mlir::Operation *op) : Primitive{FactorRule(op)}, op(op) {}

  /// An argument, which MindSpore 2.0 keeps as an attribute and later releases pass by position.
  mlir::Attribute get(llvm::StringRef name, int position = -1) const;
  int64_t getInt(llvm::StringRef name, int position, int64_t otherwise) const;
  /// A number counts as a tuple of one. Empty for anything else.
  Numbers getInts(llvm::StringRef name, int position = -1) const;
  /// The argument `axis` or `dim` as a dimension of a tensor of `rank`.
  int64_t getAxis(int position, int64_t otherwise, int64_t rank);
  Numbers getAxes(int position, int64_t rank);
  int64_t wrap(int64_t dim, int64_t rank);

  /// The first tensor in the argument at `position`.
  TensorIndex input(unsigned position) const;
  TensorIndex result(unsigned index = 0) const;
  int numInputs() const { return static_cast<int>(rule.operands.size()); }
  int numTensors() const { return static_cast<int>(rule.getNumTensors()); }
  int64_t rank(TensorIndex tensor) const;
  int64_t size(Dim dim) const;

  /// Adds one factor that cuts all of `dims`, except broadcast ones of size 1. Its size is the
  /// greatest that divides them all, and `factor.size` too unless that is 0.
  FactorId link(llvm::ArrayRef<Dim> dims, Factor factor = {.size = 0});
  FactorId reduce(llvm::ArrayRef<Dim> dims, Combiner combiner = Combiner::Sum) {
    return link(dims, {0, FactorKind::Reduced, combiner});
  }
  FactorId keepWhole(llvm::ArrayRef<Dim> dims, llvm::StringRef reason) {
    return link(dims, {0, FactorKind::Whole, Combiner::Sum, reason});
  }
  FactorId linkOrKeep(llvm::ArrayRef<Dim> dims, bool isWhole, llvm::StringRef reason) {
    return isWhole ? keepWhole(dims, reason) : link(dims);
  }
  /// Links dimension `dim` of the first input with that of every other tensor, aligned on the
  /// right as in broadcasting. Those in `whole` cannot be split.
  void alignAll(llvm::ArrayRef<int64_t> whole = {}, llvm::StringRef reason = {});

  /// Makes the factor of `dim` the one that is cut by default.
  void cutByDefault(Dim dim);
  /// The same, unless it must stay whole.
  void cutByDefaultIfFree(Dim dim);
  /// Adds a limit that no strategy meets.
  void refuse(const llvm::Twine &why);
  void require(bool condition) { fits &= condition; }

  mlir::Operation *op;
  bool fits = true;
};

class PrimitiveTable {
public:
  using Describe = std::function<void(PrimitiveBuilder &)>;
  struct Entry {
    Describe describe;
    Handling handling;
    Layouts layouts = Layouts::Taken;
    bool isLinear = false;
  };

  /// `names` are separated by spaces.
  void add(llvm::StringRef names, const Describe &describe,
           Handling handling = Handling::Distributed);
  void addBatchOnly(llvm::StringRef names, const Describe &describe) {
    add(names, describe, Handling::BatchOnly);
  }

  /// Marks primitives that were added before.
  void setLayouts(Layouts layouts, llvm::StringRef names);
  /// Marks those whose backward pass reads no input. MindSpore still lets no pending sum pass them.
  void markLinear(llvm::StringRef names);

  llvm::StringMap<Entry> entries;
};

/// Tensors of one shape, or that broadcast to one.
void describeElementwise(PrimitiveBuilder &b);
/// Only the first dimension is split, in the first input and in the tensors that share its size.
void describeBatch(PrimitiveBuilder &b);

// One for each family.
void addElementwisePrimitives(PrimitiveTable &table);
void addShapePrimitives(PrimitiveTable &table);
void addIndexingPrimitives(PrimitiveTable &table);
void addNetworkPrimitives(PrimitiveTable &table);
void addWindowPrimitives(PrimitiveTable &table);

} // namespace shardopt::ms

#endif // SHARDOPT_FRAMEWORKS_MINDSPORE_RULES_BUILDER_H
