#include "Analysis/Origins.h"

using namespace mlir;

namespace shardopt {

static constexpr size_t kMaxSteps = 4096;

SmallVector<Origin> findOrigins(const Program &program, const Placement &placement, TensorId tensor,
                                unsigned dim, Cut axis) {
  const Graph &graph = program.getGraph();
  auto hasAxis = [&](const Split &split) {
    return llvm::any_of(split.getCuts(), [&](Cut cut) { return cut.contains(axis); });
  };
  SmallVector<Origin> origins;
  SetVector<std::pair<TensorId, unsigned>> reached;
  reached.insert({tensor, dim});
  for (size_t next = 0; next < std::min(reached.size(), kMaxSteps); ++next) {
    const Tensor &at = graph.tensor(reached[next].first);
    const Node &node = graph.node(at.producer);
    for (FactorId factor : node.rule->results[at.result].dims[reached[next].second].factors) {
      if (!hasAxis(placement.getAssignment(at.producer).splits[factor]))
        continue;
      const Resolution *resolution = program.getResolution(at.producer);
      if (resolution && !resolution->constraint.factors[factor].isFree()) {
        origins.push_back({at.producer, factor});
        continue;
      }
      for (auto [operand, rule] : llvm::zip_equal(node.operands, node.rule->operands))
        for (auto [index, dimRule] : llvm::enumerate(rule.dims))
          if (rule.access != Access::ShapeOnly && llvm::is_contained(dimRule.factors, factor) &&
              hasAxis(placement.getProducedLayout(operand)[index]))
            reached.insert({operand, index});
    }
  }
  return origins;
}

bool isMajor(const FactorRule &rule, const DimRule &dim, FactorId factor) {
  const FactorId *first =
      llvm::find_if(dim.factors, [&](FactorId id) { return rule.factors[id].size != 1; });
  return dim.segments.empty() && first != dim.factors.end() && *first == factor;
}

/// Follows the major end of a dimension upstream, as far as the first factors that `ends` accepts.
static SmallVector<Origin> traceMajorEnd(const Program &program, TensorId tensor, unsigned dim,
                                         function_ref<bool(Origin)> ends) {
  const Graph &graph = program.getGraph();
  SmallVector<Origin> origins;
  SetVector<std::pair<TensorId, unsigned>> reached;
  reached.insert({tensor, dim});
  for (size_t next = 0; next < std::min(reached.size(), kMaxSteps); ++next) {
    const Tensor &at = graph.tensor(reached[next].first);
    const Node &node = graph.node(at.producer);
    const DimRule &own = node.rule->results[at.result].dims[reached[next].second];
    for (FactorId factor : own.factors) {
      if (!isMajor(*node.rule, own, factor))
        continue;
      if (ends({at.producer, factor})) {
        origins.push_back({at.producer, factor});
        continue;
      }
      for (auto [operand, rule] : llvm::zip_equal(node.operands, node.rule->operands))
        for (auto [index, dimRule] : llvm::enumerate(rule.dims))
          if (rule.access != Access::ShapeOnly && isMajor(*node.rule, dimRule, factor))
            reached.insert({operand, index});
    }
  }
  return origins;
}

SmallVector<Origin> findMajorOrigins(const Program &program, TensorId tensor, unsigned dim) {
  return traceMajorEnd(program, tensor, dim, [&](Origin origin) {
    const Resolution *resolution = program.getResolution(origin.node);
    return resolution && !resolution->constraint.factors[origin.factor].isFree();
  });
}

Cuts findBatchAxes(const Program &program, TensorId tensor, unsigned dim) {
  const Graph &graph = program.getGraph();
  auto isArgument = [&](Origin at) { return graph.node(at.node).kind == NodeKind::Argument; };
  Cuts axes;
  for (unsigned other : llvm::seq<unsigned>(graph.getShape(tensor).size())) {
    if (other == dim)
      continue;
    for (Origin origin : traceMajorEnd(program, tensor, other, isArgument)) {
      auto marked =
          dyn_cast_if_present<IntegerAttr>(graph.getAttribute(origin.node, names::kBatchDim));
      const Resolution *resolution = program.getResolution(origin.node);
      if (resolution && !graph.isParameter(origin.node) &&
          origin.factor == (marked ? marked.getInt() : 0))
        axes.append(
            resolution->constraint.factors[origin.factor].split.value_or(Split()).getAxes());
    }
  }
  return axes;
}

} // namespace shardopt
