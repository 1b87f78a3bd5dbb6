// A parameter is stored once, so everything that decides its layout must agree, in every stage.

#include "Verify/Global/Checker.h"

using namespace mlir;
using llvm::formatv;

namespace shardopt {

/// Where the user gave only counts, the axes were our choice and are no fault of theirs.
static bool agree(Checker &checker, Use first, Use second) {
  const Layout &a = checker.getPlacement().getReadLayout(first);
  const Layout &b = checker.getPlacement().getReadLayout(second);
  auto hasOnlyCounts = [&](Use use) {
    return isa_and_present<StrategyAttr>(checker.graph.node(use.node).annotation);
  };
  bool ignoresAxes =
      !checker.target.hasDeviceMatrix && (hasOnlyCounts(first) || hasOnlyCounts(second));
  return llvm::all_of_zip(a.getSplits(), b.getSplits(), [&](const Split &x, const Split &y) {
    return ignoresAxes ? x.getCount() == y.getCount() : x == y;
  });
}

static void reportConflict(Checker &checker, NodeId parameter, Use first, Use second) {
  auto describe = [&](Use use) {
    std::string text = checker.say.layout(checker.getPlacement().getReadLayout(use));
    std::optional<int64_t> stage = getWrittenStage(checker, use.node);
    return stage && checker.stages.getCount() > 1 ? formatv("{0} in stage {1}", text, *stage).str()
                                                  : text;
  };
  const Placement &placement = checker.getPlacement();
  bool readsAlike = checker.say.layout(placement.getReadLayout(first)) ==
                    checker.say.layout(placement.getReadLayout(second));
  std::string text = formatv("as {0}, but {1} reads it as {2}{3}, and a parameter has one layout",
                             describe(second), checker.say.node(first.node), describe(first),
                             readsAlike ? " on other ranks" : "");
  Finding *finding = checker.error(second.node, "shared-layout",
                                   checker.say.node(second.node) + " reads the parameter " +
                                       checker.say.node(parameter) + " " + text);
  if (finding)
    finding->note(checker.graph.getLocation(first.node),
                  "it is read as " + describe(first) + " here");
  if (!isa_and_present<LayoutAttr>(checker.graph.node(second.node).annotation))
    checker.offerRepair(finding, "shared-layout", second.node);
  if (finding && finding->fix.empty())
    finding->withFix("give both uses the same layout");
}

static void checkUses(Checker &checker, NodeId parameter) {
  TensorId tensor = checker.graph.node(parameter).results.front();
  SmallVector<Use> uses = getDecidingUses(checker.program, tensor);
  if (checker.options.assumesPropagation)
    llvm::erase_if(uses, [&](Use use) { return !checker.program.getResolution(use.node); });
  // An explicit strategy is the reference, so that a default is what gets changed.
  llvm::stable_sort(uses, [&](Use a, Use b) {
    auto rank = [&](Use use) {
      return std::pair(!checker.program.getResolution(use.node), use.node);
    };
    return rank(a) < rank(b);
  });
  for (Use use : llvm::drop_begin(uses, uses.empty() ? 0 : 1))
    if (!agree(checker, uses.front(), use))
      reportConflict(checker, parameter, uses.front(), use);
}

void checkParameters(Checker &checker) {
  DenseMap<Attribute, NodeId> byName;
  for (NodeId id = 0; id < checker.graph.getEntry().getNumArguments(); ++id) {
    if (!checker.graph.isParameter(id))
      continue;
    checkUses(checker, id);
    Attribute name = checker.graph.getAttribute(id, names::kName);
    if (!name || !checker.graph.node(id).annotation)
      continue;
    NodeId twin = byName.try_emplace(name, id).first->second;
    auto getLayout = [&](NodeId node) { return &checker.getPlacement().getLayout(node, 0); };
    if (twin != id && getLayout(twin) != getLayout(id))
      checker.report(
          id, Finding::error("shared-layout", checker.graph.getAnnotationLocation(id),
                             formatv("the parameter {0} has the layouts {1} and {2}",
                                     checker.say.node(id), checker.say.layout(*getLayout(twin)),
                                     checker.say.layout(*getLayout(id))))
                  .note(checker.graph.getAnnotationLocation(twin), "it gets the first here")
                  .withFix("give both arguments the same layout"));
  }
}

} // namespace shardopt
