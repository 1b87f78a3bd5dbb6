// In an interleaved pipeline the data goes round the stages several times. `Stages` numbers those
// of each round after the last round's, and this file judges whether MindSpore can run them.

#include "Frameworks/MindSpore/Context.h"
#include "Frameworks/MindSpore/Target.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using llvm::formatv;

namespace shardopt::ms {

/// A matrix product or a convolution, and no mere lookup, mask or norm.
static bool isLayer(Checker &checker, const Node &node) {
  const Primitive *primitive = describe(checker.target, node);
  if (!primitive || primitive->isLookup || node.operands.size() < 2)
    return false;
  // MindFormers hides both its products and its lookups in Morphs. Only a lookup reads integers.
  if (primitive->isOpaque)
    return llvm::all_of(node.op->getOperandTypes(),
                        [](Type type) { return isa<FloatType>(getElementTypeOrSelf(type)); });
  return llvm::any_of(node.rule->factors,
                      [](const Factor &factor) { return factor.kind == FactorKind::Reduced; });
}

bool checkRounds(Checker &checker) {
  Context context(checker.graph.getEntry()->getParentOp());
  int64_t period = checker.stages.getPeriod(), count = checker.stages.getCount();
  auto warn = [&](const Twine &text, const Twine &fix = "") {
    reportProgram(checker, Warning, "unchecked", text, fix);
    return true;
  };
  if (context.getWord(kScheduler) == "zero_bubble_v")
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

/// The call that puts a node in its stage, or else the node.
static Location getStageEntry(const Graph &graph, NodeId id) {
  Location location = graph.getLocation(id);
  for (SiteId site = graph.node(id).site; site != 0; site = graph.getSites()[site].parent)
    if (const Site &at = graph.getSites()[site]; at.stage && at.stage == graph.node(id).stage)
      location = at.call->getLoc();
  return location;
}

/// Follows a value back to the stage that it had passed before its producer's.
static void noteEarlierStage(Checker &checker, Finding &finding, NodeId producer) {
  const Graph &graph = checker.graph;
  for (NodeId id = producer;;) {
    const Node &node = graph.node(id);
    if (node.stage && node.stage != getWrittenStage(checker, producer))
      return (void)finding.note(getStageEntry(graph, id),
                                formatv("before that, it passes stage {0} here", *node.stage));
    const auto *next = llvm::find_if(node.operands, [&](TensorId operand) {
      NodeId source = graph.tensor(operand).producer;
      return source < id && checker.stages.get(source);
    });
    if (next == node.operands.end())
      return;
    id = graph.tensor(*next).producer;
  }
}

/// Stages are set on cells, so the fault is in the call of one.
void reportBackwardCell(Checker &checker, TensorId tensor, Use use) {
  const Graph &graph = checker.graph;
  NodeId producer = graph.tensor(tensor).producer;
  int64_t from = *getWrittenStage(checker, producer), to = *getWrittenStage(checker, use.node);
  Finding *finding = checker.findings.add(
      Finding::error("backward-edge", getStageEntry(graph, use.node),
                     formatv("a cell of stage {0} is called with {1} from the later stage {2}", to,
                             checker.say.tensor(tensor), from)),
      graph.getSites()[graph.node(use.node).site].function);
  if (!finding)
    return;
  finding->note(graph.getLocation(use.node), "stage " + Twine(to) + " uses it here")
      .note(graph.getLocation(producer), "stage " + Twine(from) + " computes it here")
      .withFix(
          formatv("give this cell pipeline_stage = {0} or more, or the earlier cell {1} or less",
                  from, to));
  noteEarlierStage(checker, *finding, producer);
  if (checker.target.interleavesStages)
    finding->note("with pipeline_interleave=True a value may return to an earlier stage, if each "
                  "round passes all stages in order");
}

} // namespace shardopt::ms
