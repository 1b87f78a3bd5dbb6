#ifndef SHARDOPT_STATES_GENERATORS_H
#define SHARDOPT_STATES_GENERATORS_H

#include "Analysis/CallTree.h"

namespace shardopt::states {

/// Finds the generators of random numbers that a program writes out in integer arithmetic.
class Generators {
public:
  explicit Generators(CallTree &calls) : calls(calls) {}

  /// Whether `op` is a round of a cipher, or a call or loop that has one among integers alone.
  bool contains(mlir::Operation *op) { return classify(op) == Cipher; }

private:
  enum Kind : uint8_t { Integers, Cipher, Other };

  Kind classify(mlir::Operation *op);

  CallTree &calls;
  /// By function, or op with regions.
  llvm::DenseMap<mlir::Operation *, Kind> known;
};

} // namespace shardopt::states

#endif // SHARDOPT_STATES_GENERATORS_H
