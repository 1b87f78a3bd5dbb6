// The `shard.rule` attributes. A faulty one is no rule, so the other checks take its op as whole.

#include "Rules/DeclaredRule.h"
#include "Rules/RegionFlow.h"
#include "Verify/Global/Checker.h"

using namespace mlir;

namespace shardopt {

void checkDeclaredRules(Checker &checker) {
  checker.graph.getEntry()->getParentOp()->walk([&](Operation *op) {
    auto text = op->getAttrOfType<StringAttr>(names::kRule);
    if (!text)
      return;
    auto report = [&](const Twine &problem, const Twine &fix) {
      std::string message =
          ("the shard.rule of " + op->getName().getStringRef() + " " + problem).str();
      checker.findings.add(Finding::error("bad-rule", op->getLoc(), message).withFix(fix), op);
    };
    if (isa<CallOpInterface, SymbolOpInterface>(op) || getRegionFlow(op))
      report("would have no effect, since only the ops inside it have rules", "remove it");
    else if (getOwnRule(op))
      report("would have no effect, since the op has a rule of its own", "remove it");
    else if (llvm::Error error = parseFactorRule(text, op).takeError())
      report(toString(std::move(error)), "");
  });
}

} // namespace shardopt
