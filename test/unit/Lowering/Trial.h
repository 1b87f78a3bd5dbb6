#ifndef SHARDOPT_TEST_LOWERING_TRIAL_H
#define SHARDOPT_TEST_LOWERING_TRIAL_H

#include "RandomProgram.h"

#include "Diagnostics/Finding.h"

#include <gtest/gtest.h>

namespace shardopt::test {

/// A number from the environment.
uint64_t getSetting(llvm::StringRef name, uint64_t otherwise);

/// One program and its lowering.
class Trial {
public:
  /// The program is random, unless `file` names an annotated one.
  explicit Trial(uint64_t seed, llvm::StringRef file = {});

  /// Runs both, and compares them.
  testing::AssertionResult agrees();
  /// The errors and warnings that a static check gives for the lowering.
  std::string find(void (*check)(mlir::ModuleOp, FindingList &));

  static std::string print(const mlir::OwningOpRef<mlir::ModuleOp> &module);

  uint64_t seed;
  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  mlir::OwningOpRef<mlir::ModuleOp> global, lowered;
  std::string errors;
};

} // namespace shardopt::test

#endif // SHARDOPT_TEST_LOWERING_TRIAL_H
