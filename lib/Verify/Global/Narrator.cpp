#include "Verify/Global/Narrator.h"

#include "Analysis/Origins.h"
#include "Diagnostics/SourceFrames.h"
#include "Plan/Plan.h"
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
  return notation.nameOp(op).str();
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

std::string Narrator::layout(const Layout &layout) const {
  if (notation.namesAxes)
    return notation.spellLayout(getSpec(layout, program.getDevices().mesh));
  auto counts = llvm::map_to_vector<4>(layout.getSplits(), [](auto &s) { return s.getCount(); });
  return Strategy{{counts}}.str();
}

std::string Narrator::split(const Split &split) const {
  std::string ways = countNoun(split.getCount(), "way");
  if (!notation.namesAxes || split.isWhole())
    return ways;
  return ways + " over " + getSpec(split, program.getDevices().mesh).str();
}

std::string Narrator::annotation(NodeId id, Attribute annotation) const {
  if (auto layout = dyn_cast<LayoutAttr>(annotation))
    return isFromPlan(id) ? spellPlanLayout(layout.getSpec())
                          : notation.spellLayout(layout.getSpec());
  if (auto strategy = dyn_cast<StrategyAttr>(annotation))
    return notation.spellStrategy(strategy.getValue());
  return notation.spellStrategy(cast<MatrixStrategyAttr>(annotation).getInputs());
}

std::string Narrator::edit(NodeId id, Attribute attribute) const {
  std::string text = annotation(id, attribute);
  if (isa<LayoutAttr>(attribute))
    return "the layout " + text;
  if (graph.node(id).kind != NodeKind::Op)
    return text + " for " + node(id);
  std::optional<Notation::Call> call = notation.spellCall(graph.node(id).op, text);
  return call ? call->advice : formatv("shard.strategy = {0}", attribute);
}

Edit<Location> Narrator::editData(NodeId id, Attribute attribute) const {
  const Node &at = graph.node(id);
  bool isLayout = isa_and_present<LayoutAttr>(attribute),
       isOnOp = !isLayout && at.kind == NodeKind::Op;
  std::optional<Notation::Call> call = isOnOp ? notation.spellCall(at.op, "") : std::nullopt;
  auto spell = [&](Attribute own) -> std::string {
    return !own ? "" : isOnOp && !call ? formatv("{0}", own) : annotation(id, own);
  };
  std::string subject = node(id);
  if (subject.starts_with('\''))
    subject = subject.substr(1, subject.size() - 2);
  return {isLayout ? "layout" : "strategy", graph.getAnnotationLocation(id),
          call ? call->receiver : subject, spell(at.annotation), spell(attribute)};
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
