// A reshard that costs far more than it would with another layout in an annotation nearby.

#include "Analysis/Moves.h"
#include "Dialect/Collectives.h"
#include "Verify/Global/Checker.h"

using namespace mlir;
using llvm::formatv;

namespace shardopt {

/// "Far more" is this many times as much, and this many bytes more.
static constexpr double kCostlyRatio = 2, kCostlyBytes = 64 * 1024;
/// A smaller share of all that the program sends is not worth an edit.
static constexpr double kNotableShare = 0.01;

static std::string describeAnnotation(Checker &checker, NodeId id) {
  return isa<ConstraintOp>(checker.graph.node(id).op) ? "the constraint" : checker.say.node(id);
}

static void reportSaving(Checker &checker, const Saving &saving) {
  const Placement &placement = checker.getPlacement();
  const Layout &produced = placement.getProducedLayout(saving.tensor);
  SolverState &state = placement.getSolverState();
  auto getBytes = [&](Use use) {
    return state.table.getSentBytes(checker.graph, saving.tensor, &produced,
                                    &placement.getReadLayout(use));
  };
  Use dearest = *llvm::max_element(checker.graph.tensor(saving.tensor).uses,
                                   [&](Use a, Use b) { return getBytes(a) < getBytes(b); });
  std::string change =
      formatv("from {0} to {1}, which makes each device send {2} where {3} would do",
              checker.say.layout(produced), checker.say.layout(placement.getReadLayout(dearest)),
              formatBytes(saving.bytes), formatBytes(saving.alternativeBytes));
  Finding *finding =
      checker.warn(dearest.node, "costly-reshard",
                   checker.say.tensor(saving.tensor) + " is resharded for " +
                       describeAnnotation(checker, dearest.node) + " " + change,
                   checker.say.getPlanCause(saving.annotations.front().first, change));
  if (!finding)
    return;
  constexpr size_t kMaxNamed = 3;
  SmallVector<std::string> edits;
  for (auto [id, layout] : saving.annotations) {
    std::string name = describeAnnotation(checker, id);
    edits.push_back(checker.say.edit(id, getLayoutAttr(checker.devices.op, *layout)) + " on " +
                    name);
    finding->withEdit(checker.say.editData(id, getLayoutAttr(checker.devices.op, *layout)));
    if (edits.size() <= kMaxNamed)
      finding->note(checker.graph.getAnnotationLocation(id),
                    name + " has the layout " +
                        checker.say.annotation(id, checker.graph.node(id).annotation) + " here");
  }
  finding->withFix(joinWords(edits, "and", kMaxNamed) + " saves " + formatBytes(saving.getSaved()) +
                   " per device");
}

void checkReshards(Checker &checker) {
  // A fault leaves its annotation free, so the costs would be those of another program.
  if (!checker.devices.op || !checker.target.usesOurReshards || checker.findings.hasErrors())
    return;
  SolverState &state = checker.getPlacement().getSolverState();
  std::vector<Saving> savings = findSavings(state, kCostlyBytes);
  DenseSet<NodeId> blamed;
  llvm::erase_if(savings, [&](const Saving &saving) {
    return saving.bytes < kCostlyRatio * saving.alternativeBytes ||
           saving.getSaved() < kCostlyBytes ||
           !blamed.insert(saving.annotations.front().first).second;
  });
  if (savings.empty())
    return;
  double total = 0;
  for (TensorId tensor = 0; tensor < checker.graph.getTensors().size(); ++tensor)
    total += state.getBytes(tensor);
  // One line of a model makes the same mistake in every layer.
  std::map<double, double> savedByAlike;
  for (const Saving &saving : savings)
    savedByAlike[saving.getSaved()] += saving.getSaved();
  for (const Saving &saving : savings)
    if (savedByAlike[saving.getSaved()] >= kNotableShare * total)
      reportSaving(checker, saving);
}

} // namespace shardopt
