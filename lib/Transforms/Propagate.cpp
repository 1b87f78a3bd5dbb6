#include "Transforms/Transforms.h"

#include "Analysis/Repairs.h"
#include "Dialect/Collectives.h"
#include "Transforms/SiteEditor.h"

using namespace mlir;

namespace shardopt {

static bool isShared(const Program &program, TensorId id) {
  const Tensor &tensor = program.getGraph().tensor(id);
  return tensor.uses.size() > 1 && program.getGraph().isParameter(tensor.producer);
}

/// A framework reads only strategies, so each op that it would give a default needs one.
static void writeStrategies(Program &program, SiteEditor &editor) {
  RepairFinder finder(program);
  for (auto [id, node] : llvm::enumerate(program.getGraph().getNodes())) {
    if (!program.getDefaultCounts(id))
      continue;
    FactorCounts counts = getCounts(program.getPlacement().getAssignment(id));
    auto strategy = StrategyAttr::get(node.op->getContext(), getStrategy(*node.rule, counts));
    if (!resolveAnnotation(node, strategy, program.getDevices(), program.getTarget())
             .faults.empty())
      strategy = StrategyAttr::get(node.op->getContext(),
                                   getStrategy(*node.rule, FactorCounts(counts.size(), 1)));
    // Propagation would rather reshard a parameter, but the framework stores it in one layout.
    std::optional<Proposal> agreeing;
    if (llvm::any_of(node.operands, [&](TensorId operand) { return isShared(program, operand); }))
      agreeing = finder.propose(id);
    editor.setAnnotation(id, agreeing ? agreeing->annotation : strategy);
  }
}

static void writeLayouts(Program &program, SiteEditor &editor) {
  const Graph &graph = program.getGraph();
  const Placement &placement = program.getPlacement();
  DenseMap<const Layout *, LayoutAttr> attributes;
  auto getAttr = [&](const Layout &layout) {
    LayoutAttr &known = attributes[&layout];
    return known ? known : known = getLayoutAttr(program.getDevices().op, layout);
  };
  auto hasLayout = [&](TensorId tensor) {
    auto result = cast<OpResult>(graph.tensor(tensor).value);
    Attribute layout = result.getOwner()->getDiscardableAttr(names::kLayout);
    auto array = dyn_cast_if_present<ArrayAttr>(layout);
    return array ? isa<LayoutAttr>(array[result.getResultNumber()]) : layout != nullptr;
  };

  for (auto [id, node] : llvm::enumerate(graph.getNodes())) {
    bool isBoundary = node.kind == NodeKind::Argument || node.kind == NodeKind::Result;
    if (auto written = dyn_cast_if_present<LayoutAttr>(node.annotation)) {
      if (llvm::any_of(written.getSpec().dims, [](const DimSpec &dim) { return dim.open; }))
        editor.setAnnotation(id, getAttr(placement.getLayout(id, 0)));
    } else if (isBoundary) {
      TensorId tensor = node.results.empty() ? node.operands.front() : node.results.front();
      if (isa<RankedTensorType>(graph.tensor(tensor).value.getType()))
        editor.setAnnotation(id, getAttr(placement.getLayout(id, 0)));
    } else if (!node.isMark()) {
      for (TensorId result : node.results) {
        Value value = graph.tensor(result).value;
        const Layout &layout = placement.getProducedLayout(result);
        // A whole constant stays open, so that each user can still make its own part of it.
        if (isa<OpResult>(value) && isa<RankedTensorType>(value.getType()) && !hasLayout(result) &&
            !(node.isConstant && layout.isWhole()))
          editor.setResultLayout(result, getAttr(layout));
      }
    }
  }
}

LogicalResult propagateModule(ModuleAnalysis &analysis) {
  ModuleOp module = analysis.module;
  analysis.isPropagated = true;
  const VerifyOptions options{.assumesPropagation = true};
  // The strategies decide their axes, so the layouts are found again once they are written.
  for (bool wroteStrategies : {false, true}) {
    SiteEditor strategies, layouts;
    FindingList findings;
    bool lacksMesh = false;
    reportUnreadFunctions(module, findings);
    analysis.forEachProgram(findings, [&](Program &program) {
      if (!wroteStrategies)
        checkLayouts(program, findings, options);
      lacksMesh |= !program.getDevices().op;
      if (findings.hasErrors() || lacksMesh)
        return;
      strategies.beginProgram(program);
      writeStrategies(program, strategies);
      layouts.beginProgram(program);
      writeLayouts(program, layouts);
    });
    if (findings.hasErrors())
      return verifyModule(analysis, options);
    if (lacksMesh)
      return Finding::error("no-mesh", module.getLoc(),
                            "there is no mesh to lay the program out on")
          .withFix("pass --devices=N or a --plan with a mesh, or declare a shard.mesh")
          .emit();
    bool isLast = wroteStrategies || !strategies.commit();
    if (isLast)
      layouts.commit();
    analysis.invalidate();
    if (isLast)
      break;
  }
  return success();
}

} // namespace shardopt
