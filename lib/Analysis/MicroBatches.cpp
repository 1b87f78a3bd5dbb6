#include "Analysis/MicroBatches.h"

#include <numeric>

using namespace mlir;

namespace shardopt {

NodeId getEndOfNode(const Graph &graph, NodeId id) {
  NodeId end = id + 1;
  while (end < graph.getNumNodes() && graph.node(end).control != kNone &&
         graph.node(end).control >= id)
    ++end;
  return end;
}

std::optional<MicroSplit> MicroSplit::find(const Split &split, int64_t size, Cut axis) {
  Cuts cuts(split.getCuts());
  Cut *micro = llvm::find(cuts, axis);
  if (axis.size == 1 || micro == cuts.end())
    return std::nullopt;
  MicroSplit found;
  ArrayRef<Cut> major(cuts.begin(), micro);
  found.outer = countLocalPieces(major);
  found.inner = split.getLocalSize(size) / found.outer;
  *micro = Cut::segments(axis.size);
  found.overAll = Split(cuts);
  cuts.erase(micro);
  found.withinOne = Split(cuts);
  return found;
}

std::optional<MicroLayout> MicroLayout::find(const Layout &layout, ArrayRef<int64_t> shape,
                                             Cut axis) {
  for (unsigned dim = 0; axis.size > 1 && dim < layout.getRank(); ++dim)
    if (std::optional<MicroSplit> split = MicroSplit::find(layout[dim], shape[dim], axis))
      return MicroLayout{*split, dim};
  return std::nullopt;
}

/// Adds `axis` to the split of a factor, after `outer` pieces. Devices that were to cut the factor
/// just there cut each micro-batch instead, as far as it divides.
static Split insertAxis(const Split &split, int64_t size, int64_t outer, Cut axis) {
  int64_t inner = size / outer / axis.size;
  SmallVector<Split, 2> parts = split.distribute({outer, axis.size, inner});
  if (!parts[1].isWhole())
    parts = split.distribute({outer, inner});
  return Split::compose({parts.front(), Split(axis), parts.back()}, {outer, axis.size, inner});
}

MicroBatches::MicroBatches(Program &program)
    : graph(program.getGraph()), placement(program.getPlacement()),
      axis{program.getDevices().getMicroBatches(), 1, std::numeric_limits<int32_t>::max()},
      phases(graph.getNumNodes(), Phase::Before) {
  if (axis.size > 1)
    cutArguments();
  if (cuts.empty())
    return;
  for (NodeId id = 0, end = 0; id < graph.getNumNodes(); id = end)
    visit(id, end = getEndOfNode(graph, id));
}

void MicroBatches::cutArguments() {
  // Micro-batches cut each device's share, and at the same rows in all arguments.
  SmallVector<std::pair<TensorId, unsigned>> data;
  int64_t shares = 1;
  for (NodeId id = 0; id < graph.getEntry().getNumArguments(); ++id) {
    auto mark = dyn_cast_if_present<IntegerAttr>(graph.getAttribute(id, names::kBatchDim));
    TensorId tensor = graph.node(id).results.front();
    if (!mark || mark.getValue().uge(graph.getShape(tensor).size()))
      continue;
    unsigned dim = mark.getValue().getZExtValue();
    data.emplace_back(tensor, dim);
    shares = std::lcm(shares, countPieces(placement.getProducedLayout(tensor)[dim].getCuts()));
  }
  auto fits = [&](std::pair<TensorId, unsigned> batch) {
    int64_t size = graph.getShape(batch.first)[batch.second];
    return size > 0 && size % shares == 0 && size / shares % axis.size == 0;
  };
  if (!llvm::all_of(data, fits))
    shares = 1;
  for (auto [tensor, dim] : llvm::make_filter_range(data, fits))
    cuts[tensor] =
        Layout(graph.getShape(tensor).size()).withSplit(dim, Split({Cut::segments(shares), axis}));
}

void MicroBatches::visit(NodeId begin, NodeId end) {
  Phase latest = Phase::Before;
  bool readsBatch = false;
  for (const Node &node : graph.getNodes().slice(begin, end - begin)) {
    for (auto [operand, use] : llvm::zip_equal(node.operands, node.rule->operands)) {
      if (use.access == Access::ShapeOnly)
        continue;
      latest = std::max(latest, getTensorPhase(operand));
      readsBatch |= cuts.contains(operand);
    }
  }
  auto setPhase = [&](Phase phase) { std::fill(&phases[begin], &phases[end - 1] + 1, phase); };
  if (graph.node(begin).kind == NodeKind::Result)
    return setPhase(Phase::After);
  if (!readsBatch)
    return setPhase(latest);

  setPhase(Phase::Loop);
  if (latest != Phase::After && cutAll(begin, end))
    return;
  for (NodeId id = begin; id < end; ++id) {
    assignments.erase(id);
    accumulating.erase(id);
    for (TensorId result : graph.node(id).results)
      cuts.erase(result);
  }
  setPhase(latest == Phase::Before ? Phase::Before : Phase::After);
  barriers.push_back(begin);
}

bool MicroBatches::cutAll(NodeId begin, NodeId end) {
  if (graph.node(begin).kind != NodeKind::Control) {
    bool changed = false;
    return cut(begin, changed);
  }
  for (bool changed = true; std::exchange(changed, false);)
    for (NodeId id = begin; id < end; ++id)
      if (!cut(id, changed) || accumulates(id))
        return false;
  // Only what is cut can be put together again after the loop.
  for (const Node &node : graph.getNodes().slice(begin, end - begin))
    for (TensorId result : node.results)
      if (!cuts.contains(result) &&
          llvm::any_of(graph.tensor(result).uses, [&](Use use) { return use.node >= end; }))
        return false;
  return true;
}

/// The assignment under which `axis` alone cuts an operand as in `layout`, and the factor it cuts.
static std::optional<std::pair<Assignment, FactorId>>
project(const FactorRule &rule, unsigned operand, const Layout &layout, Cut axis) {
  Assignment alone(rule.factors.size());
  std::optional<FactorId> cutFactor;
  for (auto [dim, split] : llvm::zip_equal(rule.operands[operand].dims, layout.getSplits()))
    projectSplit(rule, dim, split, [&](FactorId factor, const Split &part) {
      if (!llvm::is_contained(part.getCuts(), axis))
        return;
      alone.splits[factor] = part;
      cutFactor = factor;
    });
  if (!cutFactor || getTensorLayout(rule, alone, operand) != layout)
    return std::nullopt;
  for (unsigned tensor = 0; tensor < rule.getNumTensors(); ++tensor)
    if (llvm::is_contained(rule.getTensor(tensor).shape, kDynamicSize) ||
        !llvm::all_of(getTensorLayout(rule, alone, tensor).getSplits(),
                      std::mem_fn(&Split::isRegular)))
      return std::nullopt;
  return std::pair(alone, *cutFactor);
}

bool MicroBatches::cut(NodeId id, bool &changed) {
  const Node &node = graph.node(id);
  const FactorRule &rule = *node.rule;
  SmallVector<unsigned> bound, accumulated;
  std::optional<unsigned> lead;
  for (auto [index, operand] : llvm::enumerate(node.operands)) {
    if (rule.operands[index].access == Access::Accumulate)
      accumulated.push_back(index);
    if (rule.operands[index].access == Access::ShapeOnly || !cuts.contains(operand))
      continue;
    if (getTensorPhase(operand) == Phase::Loop)
      bound.push_back(index);
    lead = bound.empty() ? lead.value_or(index) : bound.front();
  }
  if (!lead)
    return true;
  auto projected = project(rule, *lead, cuts.at(node.operands[*lead]), axis);
  if (!projected)
    return false;
  auto [alone, factor] = *projected;
  for (unsigned index : bound)
    if (getTensorLayout(rule, alone, index) != cuts.at(node.operands[index]))
      return false;

  Assignment combined = placement.getAssignment(id);
  if (!combined.splits[factor].isRegular())
    return false;
  combined.splits[factor] =
      insertAxis(combined.splits[factor], rule.factors[factor].size,
                 countPieces(alone.splits[factor].getCuts().drop_back()), axis);
  assignments[id] = combined;

  bool reduces = rule.factors[factor].kind == FactorKind::Reduced;
  if (reduces && (accumulated.size() != node.results.size() || !hasOneCombiner(rule, combined)))
    return false;
  for (auto [index, result] : llvm::enumerate(node.results)) {
    Layout layout = getTensorLayout(rule, alone, rule.operands.size() + index);
    if (reduces) {
      TensorId start = node.operands[accumulated[index]];
      if (!layout.isPartial() || getTensorPhase(start) != Phase::Before ||
          graph.tensor(start).value.getType() != graph.tensor(result).value.getType())
        return false;
      accumulating.insert(id);
      continue;
    }
    auto [known, isNew] = cuts.try_emplace(result, layout);
    changed |= isNew;
    if (layout.isWhole() || known->second != layout)
      return false;
  }
  return true;
}

Phase MicroBatches::getTensorPhase(TensorId tensor) const {
  NodeId producer = graph.tensor(tensor).producer;
  return accumulates(producer) ? Phase::After : phases[producer];
}

const Assignment &MicroBatches::getAssignment(NodeId node) const {
  auto own = assignments.find(node);
  return own == assignments.end() ? placement.getAssignment(node) : own->second;
}

Layout MicroBatches::getLayout(NodeId node, unsigned tensor) const {
  auto own = assignments.find(node);
  if (own == assignments.end())
    return placement.getLayout(node, tensor);
  Layout layout = getTensorLayout(*graph.node(node).rule, own->second, tensor);
  Cuts pending(layout.getPartialAxes());
  llvm::erase(pending, axis);
  return layout.withPartial(pending, layout.getCombiner());
}

Layout MicroBatches::getProducedLayout(TensorId id) const {
  const Tensor &tensor = graph.tensor(id);
  return getLayout(tensor.producer, tensor.position);
}

} // namespace shardopt
