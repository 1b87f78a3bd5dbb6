// In an interleaved pipeline the data goes round the stages several times. `Stages` numbers those
// of each round after the last round's, and this file judges whether MindSpore can run them.

#include "Checks/Checker.h"
#include "Dialect/MindSpore/Context.h"
#include "Dialect/MindSpore/MindSporeDialect.h"
#include "Rules/MindSpore.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using llvm::formatv;

namespace shardopt {

/// A matrix product or a convolution, and no mere lookup, mask or norm.
static bool isLayer(Checker &checker, const Node &node) {
  const ms::Primitive *primitive = checker.target.describe(node);
  if (!primitive || primitive->isLookup || node.operands.size() < 2)
    return false;
  // MindFormers hides both its products and its lookups in Morphs. Only a lookup reads integers.
  if (primitive->isOpaque)
    return llvm::all_of(node.op->getOperandTypes(),
                        [](Type type) { return isa<FloatType>(getElementTypeOrSelf(type)); });
  return llvm::any_of(node.rule->factors,
                      [](const Factor &factor) { return factor.kind == FactorKind::Reduced; });
}

bool checkMindSporeRounds(Checker &checker) {
  ms::Context context(checker.graph.getEntry()->getParentOp());
  int64_t period = checker.stages.getPeriod(), count = checker.stages.getCount();
  auto warn = [&](const Twine &text, const Twine &fix = "") {
    checker.findings.add(
        Finding::warning("unchecked", checker.graph.getEntry().getLoc(), text).withFix(fix));
    return true;
  };
  if (context.getWord(ms::kScheduler) == "zero_bubble_v")
    return warn("the order of the stages and segments under zero_bubble_v is not checked");

  DenseSet<int64_t> used, withLayer;
  for (auto [id, node] : llvm::enumerate(checker.graph.getNodes())) {
    if (std::optional<int64_t> stage = checker.stages.get(id); stage && node.stage) {
      used.insert(*stage);
      if (isLayer(checker, node))
        withLayer.insert(*stage);
    }
  }
  // The last stage computes the loss, and no stage sits out a round before one that it works in.
  if (count % period != 0 || llvm::any_of(used, [&](int64_t stage) {
        return stage >= period && !used.contains(stage - period);
      }))
    return false;
  if (!context.interleaves().has_value())
    return std::ssize(withLayer) == count &&
           warn(formatv("the data passes the {0} stages {1} times, which is legal only with "
                        "pipeline_interleave=True, and the dump does not say whether that is set",
                        period, count / period),
                "if it is, append this line to the dump: # Context: {\"pipeline_interleave\": "
                "true}");
  if (std::ssize(used) != count)
    warn("the stages of this interleaved pipeline have unequal numbers of chunks; MindSpore "
         "compiles that, but whether its schedule then completes is not checked",
         formatv("give each stage a part of each of the {0} rounds", count / period));
  return true;
}

} // namespace shardopt
