#include "Trial.h"

#include "Backends/Runtime/Check.h"
#include "Transforms/Lower.h"
#include "shardopt/Dialect/Shard.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/Process.h"

using namespace mlir;

namespace shardopt::test {

uint64_t getSetting(StringRef name, uint64_t otherwise) {
  uint64_t value = 0;
  return llvm::to_integer(llvm::sys::Process::GetEnv(name).value_or(""), value) ? value : otherwise;
}

Trial::Trial(uint64_t seed, StringRef file) : seed(seed) {
  context.loadDialect<ShardDialect, cf::ControlFlowDialect, func::FuncDialect,
                      linalg::LinalgDialect, math::MathDialect, scf::SCFDialect>();
  context.getDiagEngine().registerHandler([this](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() == DiagnosticSeverity::Error)
      errors += diagnostic.str() + "\n";
  });
  Dice dice(seed);
  global = file.empty() ? parseSourceString<ModuleOp>(writeRandomProgram(dice), &context)
                        : parseSourceFile<ModuleOp>(file, &context);
  if (!global)
    return;
  if (file.empty())
    annotateAtRandom(*global, dice);
  lowered = global->clone();
  if (failed(lowerModule(*lowered)) || failed(verify(*lowered)))
    lowered = nullptr;
}

testing::AssertionResult Trial::agrees() {
  if (lowered && succeeded(checkLowering(*global, *lowered, seed)))
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << "seed " << seed << ": " << errors << print(global);
}

std::string Trial::find(void (*check)(ModuleOp, FindingList &)) {
  std::string found;
  ScopedDiagnosticHandler handler(&context, [&](Diagnostic &diagnostic) {
    // What is not checked is neither a false alarm nor a catch.
    if (diagnostic.getSeverity() != DiagnosticSeverity::Remark &&
        !StringRef(diagnostic.str()).ends_with("[unchecked]"))
      found += diagnostic.str() + "\n";
  });
  FindingList findings;
  check(*lowered, findings);
  (void)findings.emit();
  return found;
}

std::string Trial::print(const OwningOpRef<ModuleOp> &module) {
  std::string text;
  if (module)
    llvm::raw_string_ostream(text) << *module;
  return text;
}

} // namespace shardopt::test
