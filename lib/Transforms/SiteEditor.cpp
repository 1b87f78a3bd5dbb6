#include "Transforms/SiteEditor.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace shardopt {

/// A function with the edits that some of its call sites ask for.
struct SiteEditor::Variant {
  FunctionOpInterface original;
  ArrayRef<Edit> edits;
  FunctionOpInterface function = {};
  /// From the original to the clone; empty if the original is edited in place.
  IRMapping mapping = {};
};

void SiteEditor::beginProgram(const Program &next) {
  program = &next;
  firstSite = sites.size();
  for (Site site : next.getGraph().getSites()) {
    site.parent = site.call ? site.parent + firstSite : kNone;
    sites.push_back({site});
  }
}

void SiteEditor::setAnnotation(NodeId id, Attribute annotation) {
  const Node &node = program->getGraph().node(id);
  // A mark on a call's operand or result belongs to the caller, like the call.
  add(node.site, {Edit::Annotate, node.kind, node.index, node.op, annotation});
}

void SiteEditor::setResultLayout(TensorId id, LayoutAttr layout) {
  const Graph &graph = program->getGraph();
  auto result = cast<OpResult>(graph.tensor(id).value);
  add(graph.node(graph.tensor(id).producer).site,
      {Edit::Annotate, NodeKind::OpResult, result.getResultNumber(), result.getOwner(), layout});
}

void SiteEditor::copyBefore(Use use) {
  const Graph &graph = program->getGraph();
  const Node &user = graph.node(use.node);
  TensorId tensor = user.operands[use.operand];
  int64_t stage = *program->getStages().get(graph.tensor(tensor).producer);

  // The op that stands for the user in its function, and the value that it reads there.
  SiteId site = user.site;
  Operation *reader = user.op;
  Value value;
  if (user.kind == NodeKind::CalleeArgument && graph.getSites()[site].call) {
    reader = graph.getSites()[site].call;
    site = graph.getSites()[site].parent;
    value = reader->getOperand(user.index);
  } else if (user.kind == NodeKind::CallOperand) {
    value = reader->getOperand(user.index);
  } else if (user.kind == NodeKind::Result || user.kind == NodeKind::CalleeResult) {
    reader = cast<FunctionOpInterface>(user.op).front().getTerminator();
    value = reader->getOperand(user.index);
  } else if (user.kind == NodeKind::OpResult) {
    value = reader->getResult(user.index);
    reader = nullptr;
  } else {
    SmallVector<Value> operands = getRuleOperands(reader);
    if (reader->hasTrait<OpTrait::IsTerminator>() || user.kind != NodeKind::Op)
      value = *llvm::find_if(operands, [&](Value v) { return graph.lookup(site, v) == tensor; });
    else
      value = operands[use.operand];
  }

  // The copy belongs to the sender, so it leaves every callee that runs wholly in another stage.
  while (true) {
    const Site &at = graph.getSites()[site];
    auto argument = dyn_cast<BlockArgument>(value);
    if (!at.call || at.stage.value_or(stage) == stage || !argument ||
        argument.getOwner()->getParentOp() != at.function)
      break;
    reader = at.call;
    value = reader->getOperand(argument.getArgNumber());
    site = at.parent;
  }
  add(site, {Edit::Copy, NodeKind::Op, 0, reader,
             Builder(value.getContext()).getI64IntegerAttr(stage), value});
}

/// Replaces the part of a strategy that describes one input.
static void setInputStrategy(Operation *op, StringRef name, unsigned input, Attribute part) {
  Attribute whole = op->getAttr(name);
  if (auto counts = dyn_cast<StrategyAttr>(whole); counts && isa<StrategyAttr>(part)) {
    Strategy strategy = counts.getValue();
    strategy.inputs[input] = cast<StrategyAttr>(part).getValue().inputs.front();
    op->setAttr(name, StrategyAttr::get(op->getContext(), strategy));
  } else if (auto matrix = dyn_cast<MatrixStrategyAttr>(whole);
             matrix && isa<MatrixStrategyAttr>(part)) {
    InputLayouts inputs = matrix.getInputs();
    inputs.layouts[input] = cast<MatrixStrategyAttr>(part).getInputs().layouts.front();
    op->setAttr(name, MatrixStrategyAttr::get(op->getContext(), matrix.getMatrix(), inputs));
  }
}

static void setResultLayoutAttr(Operation *op, unsigned result, Attribute layout) {
  if (op->getNumResults() == 1)
    return op->setAttr(names::kLayout, layout);
  SmallVector<Attribute> layouts(op->getNumResults(), UnitAttr::get(op->getContext()));
  if (auto known = op->getAttrOfType<ArrayAttr>(names::kLayout);
      known && known.size() == layouts.size())
    llvm::copy(known, layouts.begin());
  layouts[result] = layout;
  op->setAttr(names::kLayout, ArrayAttr::get(op->getContext(), layouts));
}

static void annotate(Operation *op, NodeKind anchor, unsigned index, Attribute annotation) {
  auto layout = dyn_cast_if_present<LayoutAttr>(annotation);
  if (!annotation)
    op->removeAttr(names::kStrategy);
  else if (anchor == NodeKind::Op)
    op->setAttr(layout ? "layout" : names::kStrategy, annotation);
  else if (!layout)
    setInputStrategy(op, anchor == NodeKind::OpResult ? names::kOutStrategy : names::kStrategy,
                     index, annotation);
  else if (anchor == NodeKind::OpResult)
    setResultLayoutAttr(op, index, layout);
  else if (anchor == NodeKind::Argument || anchor == NodeKind::CalleeArgument)
    cast<FunctionOpInterface>(op).setArgAttr(index, names::kLayout, layout);
  else
    cast<FunctionOpInterface>(op).setResultAttr(index, names::kLayout, layout);
}

void SiteEditor::apply(const Variant &variant, ArrayRef<Variant> variants) {
  DenseMap<Value, Operation *> copies;
  for (const Edit &edit : variant.edits) {
    Operation *op = edit.op == variant.original
                        ? FunctionOpInterface(variant.function).getOperation()
                        : variant.mapping.lookupOrDefault(edit.op);
    if (edit.kind == Edit::Annotate) {
      annotate(op, edit.anchor, edit.index, edit.attribute);
    } else if (edit.kind == Edit::Redirect) {
      cast<CallOpInterface>(op).setCalleeFromCallable(
          SymbolRefAttr::get(variants[edit.index].function));
    } else {
      Value value = variant.mapping.lookupOrDefault(edit.value);
      Operation *&copy = copies[value];
      if (!copy) {
        OpBuilder builder(value.getContext());
        builder.setInsertionPointAfterValue(value);
        copy = CopyOp::create(builder, value.getLoc(), value);
        copy->setAttr(names::kStage, edit.attribute);
      }
      value.replaceUsesWithIf(copy->getResult(0), [&](OpOperand &use) {
        return use.getOwner() != copy && (!op || op->isAncestor(use.getOwner()));
      });
    }
  }
}

bool SiteEditor::commit() {
  if (llvm::all_of(sites, [](const SiteEdits &site) { return site.edits.empty(); }))
    return false;
  auto isBefore = [](const Edit &a, const Edit &b) { return a.getKey() < b.getKey(); };
  auto isSame = [](const Edit &a, const Edit &b) { return a.getKey() == b.getKey(); };

  // A callee's sites follow its caller's, so going backwards settles the callees first.
  std::vector<Variant> variants;
  std::vector<unsigned> variantOfSite(sites.size());
  DenseMap<llvm::hash_code, SmallVector<unsigned, 1>> byHash;
  for (size_t id : llvm::reverse(llvm::seq(sites.size()))) {
    auto &[site, edits] = sites[id];
    llvm::stable_sort(edits, isBefore);
    llvm::hash_code hash = llvm::hash_value(site.function.getOperation());
    for (const Edit &edit : edits)
      hash = llvm::hash_combine(hash, edit.op, edit.index, edit.attribute);
    SmallVector<unsigned, 1> &alike = byHash[hash];
    const unsigned *known = llvm::find_if(alike, [&](unsigned other) {
      return variants[other].original == site.function &&
             llvm::equal(variants[other].edits, edits, isSame);
    });
    if (known == alike.end()) {
      known = &alike.emplace_back(variants.size());
      variants.push_back({site.function, edits});
    }
    variantOfSite[id] = *known;
    if (site.call && !edits.empty())
      sites[site.parent].edits.push_back({Edit::Redirect, NodeKind::Op, *known, site.call});
  }

  // An unedited variant keeps the function. Failing that, its first call site does.
  DenseSet<Operation *> isKept;
  for (Variant &variant : variants)
    if (variant.edits.empty() && isKept.insert(variant.original).second)
      variant.function = variant.original;
  SymbolTableCollection symbols;
  for (unsigned index : variantOfSite) {
    Variant &variant = variants[index];
    if (variant.function)
      continue;
    if (isKept.insert(variant.original).second) {
      variant.function = variant.original;
      continue;
    }
    variant.function = cast<FunctionOpInterface>(variant.original->clone(variant.mapping));
    variant.function.setPrivate();
    symbols.getSymbolTable(variant.original->getParentOp())
        .insert(variant.function, std::next(variant.original->getIterator()));
  }
  for (const Variant &variant : variants)
    apply(variant, variants);
  sites.clear();
  return true;
}

} // namespace shardopt
