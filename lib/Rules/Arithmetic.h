#ifndef SHARDOPT_RULES_ARITHMETIC_H
#define SHARDOPT_RULES_ARITHMETIC_H

// What an op does to the values of its elements, where a factor rule says only which of them meet.

#include "shardopt/Layout/Layout.h"

#include "mlir/IR/Operation.h"

namespace shardopt {

enum class Arithmetic : uint8_t {
  // Element by element, on operands of one shape or without dimensions.
  Convert,
  /// A function of one operand that never falls.
  Rising,
  Negate,
  Not,
  Add,
  Subtract,
  Multiply,
  Divide,
  Remainder,
  MultiplyAdd,
  Max,
  Min,
  And,
  Or,
  Xor,
  Equal,
  NotEqual,
  Less,
  LessOrEqual,
  Greater,
  GreaterOrEqual,
  /// The first operand picks one of the others.
  Select,

  /// It only repeats or reorders the elements of its operand.
  Copy,
  /// It repeats its first operand, in dimensions that its shapes may not tell.
  Tile,
  /// It takes, joins or overwrites ranges of dimensions, which stay in their places.
  Window,
  /// A sum of products of its two operands.
  Contract,
  /// It reads its first operand at the positions that the others give.
  Gather,
  /// It updates its first operand at the positions that the second gives.
  Scatter,
  /// The position in a dimension of its result, or in a loop; see `getCountedDim`.
  Position,
  /// Bits that depend on a key.
  Random,
  /// Its result holds nothing yet.
  Undefined,
  Other,
};

inline bool isElementwise(Arithmetic kind) { return kind <= Arithmetic::Select; }
inline bool isComparison(Arithmetic kind) {
  return kind >= Arithmetic::Equal && kind <= Arithmetic::GreaterOrEqual;
}

Arithmetic getArithmetic(mlir::Operation *op);
Arithmetic getArithmetic(Combiner combiner);

/// The sets of operands, as bit masks, in which elementwise arithmetic or a contraction is linear.
llvm::ArrayRef<uint64_t> getLinearOperands(Arithmetic kind);

unsigned getCountedDim(mlir::Operation *position);

/// The scalar that every element of `value` equals, or null if that is not known.
mlir::Attribute getUniformValue(mlir::Value value);

/// The scalar code that a structured op runs for each point of its loops, which are the first
/// factors of its rule. Its arguments are the elements of the operands. Null for any other op.
mlir::Block *getElementBody(mlir::Operation *op);

unsigned chooseByCondition(mlir::Operation *branch, int64_t condition);
bool isBranch(mlir::Operation *op);
/// The region that a branch runs when its one operand has this value.
unsigned getChosenRegion(mlir::Operation *branch, int64_t selector);

} // namespace shardopt

#endif // SHARDOPT_RULES_ARITHMETIC_H
