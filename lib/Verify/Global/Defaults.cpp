// What a framework does with an op that has no strategy: it may fail, or move data unasked.

#include "Diagnostics/SourceFrames.h"
#include "Layout/Traffic.h"
#include "Verify/Global/Checker.h"

using namespace mlir;
using llvm::formatv;

namespace shardopt {
namespace {

/// The costliest change of layout next to a node.
struct Move {
  TensorId tensor = kNone;
  Use use = {};
  bool isInput = false;
  double missingBytes = 0;
  /// Over all of the node's changes.
  double totalBytes = 0;
};

Move findMoves(Checker &checker, const Placement &placement, NodeId id) {
  Move worst;
  auto add = [&](TensorId tensor, Use use, bool isInput) {
    const Layout &from = placement.getProducedLayout(tensor), &to = placement.getReadLayout(use);
    if (&from == &to)
      return;
    double bytes = countMissingElements(from, to, checker.graph.getShape(tensor)) *
                   checker.graph.getElementBytes(tensor);
    if (bytes > worst.missingBytes)
      worst = {tensor, use, isInput, bytes, worst.totalBytes};
    worst.totalBytes += bytes;
  };
  // A reshape or a cast has no layout of its own, so the change may be placed beyond it.
  auto isTransparent = [&](NodeId other) {
    const Node &node = checker.graph.node(other);
    return !checker.program.isAnnotated(other) &&
           (node.rule->isReshape || checker.target.seesThrough(node));
  };
  const Node &node = checker.graph.node(id);
  for (unsigned index = 0; index < node.operands.size(); ++index) {
    if (node.rule->operands[index].access == Access::ShapeOnly)
      continue;
    for (Use use = {id, index};;) {
      TensorId tensor = checker.graph.node(use.node).operands[use.operand];
      add(tensor, use, true);
      use = {checker.graph.tensor(tensor).producer, 0};
      if (!isTransparent(use.node) || checker.graph.tensor(tensor).uses.size() != 1)
        break;
    }
  }
  // A change between two defaults is reported at the later one.
  for (auto pending = node.results; !pending.empty();) {
    TensorId tensor = pending.pop_back_val();
    for (Use use : checker.graph.tensor(tensor).uses) {
      if (checker.program.getDefaultResolution(use.node))
        continue;
      add(tensor, use, false);
      if (use.operand == 0 && isTransparent(use.node))
        llvm::append_range(pending, checker.graph.node(use.node).results);
    }
  }
  return worst;
}

std::string describeDefault(Checker &checker, NodeId id) {
  const Node &node = checker.graph.node(id);
  auto strategy = StrategyAttr::get(node.op->getContext(),
                                    getStrategy(*node.rule, *checker.program.getDefaultCounts(id)));
  bool knowsRelease = !checker.target.release.empty();
  return formatv("{0} has no strategy, so {1} {2}", checker.say.node(id),
                 knowsRelease ? checker.target.framework + " gives it"
                              : "some releases of " + checker.target.framework + " give it",
                 checker.say.annotation(id, strategy));
}

void reportFailure(Checker &checker, NodeId id, const Fault &fault) {
  Finding *finding =
      checker.error(id, "default-strategy", describeDefault(checker, id) + ": that " + fault.text);
  const Node &node = checker.graph.node(id);
  if (finding && fault.dim >= 0 && static_cast<size_t>(fault.tensor) < node.operands.size())
    checker.say.traceSplit(*finding, checker.program.getPlacement(), node.operands[fault.tensor],
                           fault.dim);
  checker.offerRepair(finding, "default-strategy", id);
}

void reportMove(Checker &checker, NodeId id, const Move &move) {
  const Placement &placement = checker.program.getTargetPlacement();
  const Layout &from = placement.getProducedLayout(move.tensor);
  const Layout &to = placement.getReadLayout(move.use);
  bool gathers = countMissingElements(to, from, checker.graph.getShape(move.tensor)) == 0;
  Finding *finding = checker.warn(
      id, "default-strategy",
      formatv("{0}, which needs {1} {2} it: a device lacks {3}", describeDefault(checker, id),
              gathers ? "an all-gather" : "a redistribution", move.isInput ? "before" : "after",
              formatBytes(move.missingBytes)));
  if (finding && move.isInput)
    finding->note(checker.graph.getAnnotationLocation(checker.graph.tensor(move.tensor).producer),
                  checker.say.tensor(move.tensor) + " arrives as " +
                      checker.say.layout(from.withoutPartial()) + " from here");
  else if (finding)
    finding->note(checker.graph.getAnnotationLocation(move.use.node),
                  checker.say.node(move.use.node) + " needs it as " + checker.say.layout(to));
  checker.offerRepair(finding, "default-strategy", id);
}

/// Repairing one default would only move the change of layout on to the next.
void repairAdjoiningDefaults(Checker &checker, SmallVector<NodeId> pending) {
  Program &program = checker.program;
  DenseSet<NodeId> seen(llvm::from_range, pending);
  auto visit = [&](NodeId id) {
    bool isDefault = program.getDefaultResolution(id) != nullptr;
    if ((!isDefault && !checker.graph.node(id).rule->isReshape) ||
        program.getPlacement().getAssignment(id) ==
            program.getTargetPlacement().getAssignment(id) ||
        !seen.insert(id).second)
      return;
    pending.push_back(id);
    if (isDefault)
      checker.offerRepair(nullptr, "default-strategy", id);
  };
  while (!pending.empty()) {
    const Node &node = checker.graph.node(pending.pop_back_val());
    for (TensorId operand : node.operands)
      visit(checker.graph.tensor(operand).producer);
    for (TensorId result : node.results)
      for (Use use : checker.graph.tensor(result).uses)
        visit(use.node);
  }
}

} // namespace

void checkDefaults(Checker &checker) {
  Program &program = checker.program;
  SmallVector<NodeId> reported;
  for (NodeId id = 0; id < checker.graph.getNumNodes(); ++id) {
    const Resolution *resolution = program.getDefaultResolution(id);
    if (!resolution)
      continue;
    if (!resolution->faults.empty()) {
      reportFailure(checker, id, resolution->faults.front());
      reported.push_back(id);
      continue;
    }
    // No strategy would help.
    if (checker.target.ignoresStrategy(checker.graph.node(id)))
      continue;
    // Neighbours that disagree with each other asked for the move themselves.
    Move move = findMoves(checker, program.getTargetPlacement(), id);
    if (move.totalBytes > 0 &&
        move.totalBytes > findMoves(checker, program.getPlacement(), id).totalBytes &&
        !isFrameworkFile(getModelFrame(checker.graph.getLocation(id)).file)) {
      reportMove(checker, id, move);
      reported.push_back(id);
    }
  }
  if (checker.options.repairs)
    repairAdjoiningDefaults(checker, reported);
}

} // namespace shardopt
