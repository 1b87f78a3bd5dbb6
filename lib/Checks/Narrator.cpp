#include "Checks/Narrator.h"

#include "Analysis/Origins.h"
#include "Plan/Plan.h"
#include "Rules/MindSpore.h"
#include "Support/SourceFrames.h"
#include "Support/Wording.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace shardopt {

static std::string quote(StringRef name) { return "'" + name.str() + "'"; }

bool Narrator::isFromPlan(NodeId id) const {
  return graph.getAttribute(id, names::kOrigin) != nullptr;
}

std::string Narrator::opName(Operation *op) const {
  if (auto call = dyn_cast<CallOpInterface>(op))
    if (auto callee = dyn_cast_if_present<SymbolRefAttr>(call.getCallableForCallee()))
      return "the call to " + quote(callee.getLeafReference());
  if (auto function = dyn_cast<FunctionOpInterface>(op))
    return quote(function.getName());
  bool isPrimitive = program.getTarget().isDump && !isa_and_present<ShardDialect>(op->getDialect());
  return (isPrimitive ? op->getName().stripDialect() : op->getName().getStringRef()).str();
}

std::string Narrator::node(NodeId id) const {
  const Node &at = graph.node(id);
  auto name = dyn_cast_if_present<StringAttr>(graph.getAttribute(id, names::kName));
  if (!name && at.kind == NodeKind::Argument)
    if (auto named = dyn_cast<NameLoc>(graph.getLocation(id)))
      name = named.getName();
  switch (at.kind) {
  case NodeKind::Op:
  case NodeKind::Control:
    return opName(at.op);
  case NodeKind::Argument:
    return name ? quote(name) : formatv("argument {0}", at.index).str();
  case NodeKind::CalleeArgument:
  case NodeKind::CallOperand:
    return formatv("argument {0} of {1}", at.index, opName(at.op));
  case NodeKind::Result:
  case NodeKind::CalleeResult:
    return name ? quote(name) : formatv("result {0} of {1}", at.index, opName(at.op)).str();
  case NodeKind::OpResult:
    return at.op->getNumResults() == 1
               ? "the result of " + opName(at.op)
               : formatv("result {0} of {1}", at.index, opName(at.op)).str();
  case NodeKind::Carry:
    return formatv("value {0} that {1} carries", at.index, opName(at.op));
  }
  llvm_unreachable("every kind of node has a case");
}

std::string Narrator::tensor(TensorId id) const {
  NodeId producer = graph.tensor(graph.skipMarks(id)).producer;
  if (graph.node(producer).kind != NodeKind::Op)
    return node(producer);
  auto name = dyn_cast_if_present<StringAttr>(graph.getAttribute(producer, names::kName));
  return name ? quote(name) : "the result of " + node(producer);
}

static std::string spellLayout(const LayoutSpec &spec, const Target &target);

std::string Narrator::layout(const Layout &layout) const {
  if (!program.getTarget().isDump)
    return spellLayout(getSpec(layout, program.getDevices().mesh), program.getTarget());
  auto counts = llvm::map_to_vector<4>(layout.getSplits(), [](auto &s) { return s.getCount(); });
  return Strategy{{counts}}.str();
}

std::string Narrator::split(const Split &split) const {
  std::string ways = countNoun(split.getCount(), "way");
  if (program.getTarget().isDump || split.isWhole())
    return ways;
  return ways + " over " + getSpec(split, program.getDevices().mesh).str();
}

static std::string toPythonString(StringRef text) {
  return formatv(
      "{0}", llvm::json::Value(llvm::json::isUTF8(text) ? text.str() : llvm::json::fixUTF8(text)));
}

static std::string toPythonTuple(ArrayRef<std::string> items) {
  return "(" + llvm::join(items, ", ") + (items.size() == 1 ? ",)" : ")");
}

/// As a `PartitionSpec` if the user writes those, and one can say it.
static std::string spellLayout(const LayoutSpec &spec, const Target &target) {
  auto isWholeAxis = [](const CutSpec &cut) { return cut.size == 0; };
  auto isPlain = [&](const DimSpec &dim) {
    return !dim.open && !dim.padding && dim.weights.empty() && llvm::all_of(dim.cuts, isWholeAxis);
  };
  if (!target.usesPartitionSpecs || !llvm::all_of(spec.dims, isPlain))
    return spec.str();
  auto spell = [](ArrayRef<CutSpec> cuts) {
    return llvm::map_to_vector(cuts, [](const CutSpec &cut) { return toPythonString(cut.axis); });
  };
  auto items = llvm::map_to_vector(spec.dims, [&](const DimSpec &dim) -> std::string {
    auto axes = spell(dim.cuts);
    return axes.empty() ? "None" : axes.size() == 1 ? axes.front() : toPythonTuple(axes);
  });
  if (!spec.partial.empty())
    items.push_back("unreduced={" + llvm::join(spell(spec.partial), ", ") + "}");
  return "P(" + llvm::join(items, ", ") + ")";
}

static std::string toPython(const InputLayouts &inputs) {
  auto spellDim = [](const DimSpec &dim) {
    auto axes = llvm::map_to_vector(dim.cuts, [](auto &cut) { return toPythonString(cut.axis); });
    return axes.empty() ? "\"None\"" : axes.size() == 1 ? axes.front() : toPythonTuple(axes);
  };
  return toPythonTuple(llvm::map_to_vector(inputs.layouts, [&](auto &spec) -> std::string {
    return spec ? "layout(" + llvm::join(llvm::map_range(spec->dims, spellDim), ", ") + ")"
                : "None";
  }));
}

std::string Narrator::annotation(NodeId id, Attribute annotation) const {
  bool isPython = program.getTarget().isDump;
  if (auto layout = dyn_cast<LayoutAttr>(annotation))
    return isFromPlan(id) ? spellPlanLayout(layout.getSpec())
                          : spellLayout(layout.getSpec(), program.getTarget());
  if (auto strategy = dyn_cast<StrategyAttr>(annotation))
    return isPython ? strategy.getValue().toPython() : strategy.getValue().str();
  const InputLayouts &inputs = cast<MatrixStrategyAttr>(annotation).getInputs();
  return isPython ? toPython(inputs) : inputs.str();
}

std::string Narrator::edit(NodeId id, Attribute attribute) const {
  const Node &at = graph.node(id);
  std::string text = annotation(id, attribute);
  if (isa<LayoutAttr>(attribute))
    return "the layout " + text;
  if (at.kind != NodeKind::Op)
    return text + " for " + node(id);
  if (!program.getTarget().isDump)
    return formatv("shard.strategy = {0}", attribute);
  if (auto instance = dyn_cast_if_present<StringAttr>(graph.getAttribute(id, names::kInstance)))
    return "self." + instance.str() + ".shard(" + text + ")";
  return "calling an " + ms::spellConstructor(at.op) + ".shard(" + text +
         ") here, made in __init__,";
}

std::string Narrator::effect(NodeId id, const Proposal &proposal) const {
  if (auto layout = dyn_cast<LayoutAttr>(proposal.annotation)) {
    ArrayRef<int64_t> shape = graph.node(id).rule->getTensor(0).shape;
    SmallVector<LayoutFault> faults;
    Layout resolved = resolveLayout(layout.getSpec(), program.getDevices().mesh, shape, faults);
    std::string text = "gives each device " + formatShape(resolved.getLocalShape(shape));
    for (auto [dim, own] : llvm::enumerate(resolved.getSplits()))
      if (own.isPadded() && shape[dim] != kDynamicSize)
        text += formatv(", with dimension {0} padded to {1}", dim,
                        own.getLocalSize(shape[dim]) * own.getCount());
    return text;
  }
  std::string text = proposal.sentBytes == 0
                         ? "needs no communication"
                         : "sends " + formatBytes(proposal.sentBytes) + " per device";
  if (proposal.devices > 1 && proposal.devices == program.getDevices().getStageDevices())
    text += formatv(" and keeps all {0} devices busy", proposal.devices);
  return text;
}

std::string Narrator::change(NodeId id, Attribute attribute) const {
  StringRef kind = isa<LayoutAttr>(attribute) ? "layout" : "strategy";
  Attribute before = graph.node(id).annotation;
  if (!before)
    return formatv("gave {0} the {1} {2}", node(id), kind, annotation(id, attribute));
  return formatv("changed the {0} of {1} from {2} to {3}", kind, node(id), annotation(id, before),
                 annotation(id, attribute));
}

void Narrator::traceSplit(Finding &finding, const Placement &placement, TensorId id,
                          unsigned dim) const {
  const Split &own = placement.getProducedLayout(id)[dim];
  if (own.isWhole())
    return;
  SmallVector<Origin> origins = findOrigins(program, placement, id, dim, own.getAxes().front());
  if (origins.empty())
    return;
  NodeId origin = origins.front().node;
  std::string source = node(origin), subject = tensor(id);
  finding.note(graph.getAnnotationLocation(origin),
               formatv("{0} arrives split {1} on dimension {2}, {3} here", subject, split(own), dim,
                       source == subject ? "as annotated" : "from " + source));
}

std::string Narrator::getPlanCause(NodeId id, StringRef detail) const {
  if (!isFromPlan(id))
    return {};
  SourcePosition at = getModelFrame(graph.getAnnotationLocation(id));
  return formatv("{0}:{1}:{2} {3}", at.file, at.line, at.column, detail);
}

} // namespace shardopt
