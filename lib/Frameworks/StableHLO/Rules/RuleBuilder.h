#ifndef SHARDOPT_FRAMEWORKS_STABLEHLO_RULES_RULEBUILDER_H
#define SHARDOPT_FRAMEWORKS_STABLEHLO_RULES_RULEBUILDER_H

#include "Frameworks/StableHLO/Builder.h"
#include "Rules/RuleTable.h"

namespace shardopt::hlo {

/// A dimension of an operand or result; see `FactorRule::getTensor`.
struct Place {
  size_t tensor;
  int64_t dim;
};
using Places = llvm::SmallVector<Place, 4>;

/// One dimension of each of `tensors`.
template <typename Range>
Places across(const Range &tensors, int64_t dim) {
  return llvm::map_to_vector<4>(tensors, [&](size_t tensor) { return Place{tensor, dim}; });
}

/// Builds the rule of an op that nothing has verified. Whatever is out of range or does not add up
/// leaves the op without a rule, so a description need not check its dimension numbers.
class RuleBuilder {
public:
  explicit RuleBuilder(mlir::Operation *op) : op(op), rule(op) {}

  /// Returns `condition`.
  bool require(bool condition) {
    isValid &= condition;
    return condition;
  }

  int64_t getRank(size_t tensor) const {
    return static_cast<int64_t>(rule.getTensor(tensor).shape.size());
  }
  int64_t getSize(Place place) { return check(place) ? getTensor(place).shape[place.dim] : 1; }
  size_t getResult(size_t result = 0) const { return rule.operands.size() + result; }
  /// One dimension of the first `count` tensors, and of the results.
  static Places acrossFirst(size_t count, int64_t dim) { return across(llvm::seq(count), dim); }
  Places acrossResults(int64_t dim) const {
    return across(llvm::seq<size_t>(getResult(), rule.getNumTensors()), dim);
  }

  /// Adds a factor at the minor end of each of `places`.
  void add(Factor factor, llvm::ArrayRef<Place> places);
  /// These add a factor as large as the first of `places`.
  void parallel(llvm::ArrayRef<Place> places) { add({getSize(places.front())}, places); }
  void reduced(llvm::ArrayRef<Place> places, Combiner combiner) {
    add({getSize(places.front()), FactorKind::Reduced, combiner}, places);
  }
  void whole(llvm::ArrayRef<Place> places, llvm::StringRef reason) {
    add({getSize(places.front()), FactorKind::Whole, Combiner::Sum, reason}, places);
  }

  std::optional<FactorRule> finish() &&;

  mlir::Operation *op;
  FactorRule rule;

private:
  bool check(Place place) {
    return require(place.tensor < rule.getNumTensors() && place.dim >= 0 &&
                   place.dim < getRank(place.tensor));
  }
  TensorRule &getTensor(Place place) {
    return place.tensor < getResult() ? rule.operands[place.tensor]
                                      : rule.results[place.tensor - getResult()];
  }

  bool isValid = true;
};

/// How many operands an op takes. It has one result unless it is variadic.
struct Arity {
  unsigned operands;
  bool isVariadic = false;
};
inline Arity atLeast(unsigned operands) { return {operands, true}; }

/// An entry for the table. `describe` sees only ops of that arity, on tensors of static shape.
OpRule makeRule(Arity arity, void (*describe)(RuleBuilder &),
                mlir::LogicalResult (*localize)(LocalOp &) = nullptr);

// One for each file of rules.
void addContractionRules(RuleTable &table);
void addControlRules(RuleTable &table);
void addElementwiseRules(RuleTable &table);
void addIndexingRules(RuleTable &table);
void addShapeRules(RuleTable &table);

} // namespace shardopt::hlo

#endif // SHARDOPT_FRAMEWORKS_STABLEHLO_RULES_RULEBUILDER_H
