// Any text must give a located error or a valid module whose ops can all be described.

#include "Frameworks/MindSpore/Import/Import.h"
#include "shardopt/Rules/FactorRule.h"

#include "mlir/IR/Verifier.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  bool reported = false;
  context.getDiagEngine().registerHandler([&](mlir::Diagnostic &) { reported = true; });
  llvm::StringRef text(reinterpret_cast<const char *>(data), size);
  auto module = shardopt::importMindSporeDump({text, "dataset_repeat_opt.ir"}, &context);
  if (!module) {
    if (!reported)
      llvm::report_fatal_error("the import failed without a message");
    return 0;
  }
  if (mlir::failed(mlir::verify(*module)))
    llvm::report_fatal_error("the import gave an invalid module");
  module->walk([](mlir::Operation *op) { (void)shardopt::getFactorRule(op); });
  return 0;
}
