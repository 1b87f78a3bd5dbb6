#ifndef SHARDOPT_VERIFY_PERDEVICE_GENERATORS_H
#define SHARDOPT_VERIFY_PERDEVICE_GENERATORS_H

#include "Analysis/CallTree.h"
#include "Analysis/Target.h"

namespace shardopt::states {

/// Finds the generators of random numbers that a program writes out in integer arithmetic.
class Generators {
public:
  Generators(const Target &target, CallTree &calls) : target(target), calls(calls) {}

  /// Whether `op` is a round of a cipher, or a call or loop that has one among integers alone.
  bool contains(mlir::Operation *op) { return classify(op) == Cipher; }

private:
  enum Kind : uint8_t { Integers, Cipher, Other };

  Kind classify(mlir::Operation *op);

  const Target &target;
  CallTree &calls;
  /// By function, or op with regions.
  llvm::DenseMap<mlir::Operation *, Kind> known;
};

} // namespace shardopt::states

#endif // SHARDOPT_VERIFY_PERDEVICE_GENERATORS_H
