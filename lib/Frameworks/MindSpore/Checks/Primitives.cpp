// What MindSpore does with a primitive that its strategy alone does not tell.

#include "Frameworks/MindSpore/Dialect.h"
#include "Frameworks/MindSpore/Target.h"

#include "llvm/ADT/StringSwitch.h"

using namespace mlir;
using llvm::formatv;

namespace shardopt::ms {
namespace {

class PrimitiveChecker {
public:
  PrimitiveChecker(Checker &checker, NodeId id, const Primitive &primitive)
      : checker(checker), id(id), node(checker.graph.node(id)), rule(*node.rule),
        primitive(primitive) {}

  void run() {
    if (rule.isReshape && isa_and_present<StrategyAttr>(node.annotation))
      reportStrategyOnReshape();
    if (primitive.handling == Handling::BatchOnly) {
      if (node.annotation)
        reportUselessStrategy();
      checkBlindBatch();
      checkParameterPositions();
    }
    if (primitive.isOpaque)
      report(Warning, "unknown-op",
             "has a body that the dump lacks, so only its layouts are checked");
    if (primitive.handling != Handling::Distributed)
      return;
    if (primitive.layouts == Layouts::Unreliable &&
        isa_and_present<MatrixStrategyAttr>(node.annotation))
      report(Warning, "unchecked", "has a Layout, and may fail inside MindSpore's own passes",
             "write its strategy as counts");
    const Resolution *given = checker.program.getResolution(id);
    const Resolution *resolution = given ? given : checker.program.getDefaultResolution(id);
    if (!resolution || !resolution->faults.empty())
      return;
    checkIndices(*resolution);
    if (given) {
      checkOutStrategy();
      checkOutLayout();
    }
  }

private:
  void report(Severity severity, StringRef ruleId, const Twine &text, const Twine &fix = "") {
    Finding finding(severity, ruleId, checker.graph.getLocation(id),
                    checker.say.node(id) + " " + text);
    checker.report(id, finding.withFix(fix));
  }

  void reportMismatch(StringRef written, StringRef fix) {
    report(Error, "strategy-mismatch",
           "has the out_strategy " + written + ", which does not follow from its in_strategy", fix);
  }

  void reportStrategyOnReshape() {
    constexpr StringLiteral kFix = "remove the .shard() call; the reshape follows its neighbours";
    report(Error, kUnsupported, "has a strategy, which MindSpore does not allow", kFix);
    if (checker.options.repairs && checker.repaired.insert(id).second)
      checker.options.repairs->push_back(
          {.report =
               checker.describeRepair(kUnsupported, checker.say.editData(id, nullptr),
                                      "removed the strategy of " + checker.say.node(id), kFix),
           .annotations = {{id, nullptr}}});
  }

  void reportUselessStrategy() {
    std::string text = "has no distributed form in " + checker.target.framework + ", which ";
    constexpr StringLiteral kFix = "remove the .shard() call, or use a primitive that can be split";
    if (isa<StrategyAttr>(node.annotation))
      report(Warning, "ignored-strategy", text + "disregards its strategy", kFix);
    else
      report(Error, kUnsupported, text + "refuses a Layout for it", kFix);
  }

  /// The first input is cut whether or not that suits the op, and the result is taken to be cut
  /// alike. MindSpore itself notices only if some later shape no longer fits.
  void checkBlindBatch() {
    int64_t devices = checker.devices.getStageDevices();
    if (devices == 1 || node.isConstant || checker.program.isAnnotated(id) ||
        !checker.target.getDefaultCounts(node, checker.devices))
      return;
    if (!cutsBlindly(rule, devices))
      return checkUncutEffect();
    std::optional<FactorId> batch = findBlindBatch(rule, devices);
    if (!batch)
      return report(Warning, "unchecked",
                    "has no distributed form in " + checker.target.framework +
                        ", which cuts dimension 0 of its first input; whether the result is then "
                        "right is not checked",
                    suggestReplacement());
    auto fail = [&](const Twine &how) {
      report(Error, "default-strategy",
             formatv("has no distributed form in {0}, which cuts dimension 0 of its first input "
                     "{1} ways{2}",
                     checker.target.framework, devices, how.str()),
             suggestReplacement());
    };
    for (auto [index, operand] : llvm::drop_begin(llvm::enumerate(rule.operands)))
      if (operand.hasFactor(*batch))
        return fail(" and leaves input " + Twine(index) +
                    " whole, so their shapes no longer match");
    ArrayRef<FactorId> leading = rule.results[0].dims[0].factors;
    if (rule.factors[*batch].kind != FactorKind::Parallel)
      fail(", though the op needs all of it; the result will be wrong");
    else if (leading.empty() || leading.front() != *batch)
      fail(" and takes that for dimension 0 of the result, which it is not");
    else if (primitive.fixesBatchSize)
      fail(", but not the size that its argument gives that dimension");
  }

  /// To run an op whole, MindSpore wants a layout for what orders its side effect, and looks for it
  /// at the wrong place if some argument is no tensor.
  void checkUncutEffect() {
    if (node.op->hasAttr(kAfterEffect) && node.op->hasAttr(kArguments) &&
        !llvm::is_contained(rule.operands[0].shape, kDynamicSize))
      report(Error, "default-strategy",
             formatv("is a view or works in place, and {0} cannot compile that unless its {1} "
                     "devices divide dimension 0 of the input and of the result",
                     checker.target.framework, checker.devices.getStageDevices()),
             suggestReplacement());
  }

  std::string suggestReplacement() const {
    StringRef call =
        llvm::StringSwitch<StringRef>(node.op->getName().stripDialect())
            .Case("MaskedFillScalar", "ops.masked_fill")
            .Cases({"BroadcastToView", "ExpandAs"}, "ops.broadcast_to")
            .Cases({"TransposeView", "TransposeExt", "TransposeExtView"}, "ops.transpose")
            .Cases({"View", "ViewAs"}, "ops.reshape")
            .Case("ExpandDimsView", "ops.expand_dims")
            .Default("");
    return call.empty() ? "use a primitive that takes a strategy, or build it from such"
                        : ("call " + call + " instead, which MindSpore can split").str();
  }

  /// MindSpore looks a parameter's layout up by its position among all arguments, in a list that
  /// has only the tensors.
  void checkParameterPositions() {
    auto arguments = node.op->getAttrOfType<ArrayAttr>(kArguments);
    if (!arguments || countTensors(arguments) != node.operands.size())
      return;
    unsigned operand = 0;
    for (auto [position, argument] : llvm::enumerate(arguments)) {
      if (isa<UnitAttr>(argument) && position >= node.operands.size() &&
          checker.graph.isParameter(checker.graph.tensor(node.operands[operand]).producer))
        return report(Error, kUnsupported,
                      formatv("takes the parameter {0} after an argument that is not a tensor, "
                              "which {1} cannot split for this primitive",
                              checker.say.tensor(node.operands[operand]), checker.target.framework),
                      "use the layer from mindspore.nn, whose primitive takes a strategy");
      operand += countTensors(argument);
    }
  }

  void checkIndices(const Resolution &resolution) {
    auto isSplit = [&](FactorId factor) {
      const Demand &demand = resolution.constraint.factors[factor];
      return (demand.split ? demand.split->getCount() : demand.count) > 1;
    };
    if (primitive.needsNarrowIndices && isSplit(*primitive.needsNarrowIndices))
      report(Error, kUnsupported,
             "is split in a way that MindSpore can compile only for int32 indices",
             "cast the indices with .astype(mindspore.int32)");
    if (primitive.searched && isSplit(*primitive.searched) && !node.op->getResult(0).use_empty())
      report(Error, kUnsupported,
             "splits its axis, and MindSpore cannot then combine the indices that it returns",
             "write 1 for the axis, or use only the values");
  }

  /// An out_strategy only chooses between an all-reduce and a reduce-scatter over the rows.
  void checkOutStrategy() {
    auto written = node.op->getAttrOfType<StrategyAttr>(names::kOutStrategy);
    if (!written)
      return;
    if (!primitive.scatteredDim)
      return report(Error, kUnsupported,
                    "has an out_strategy, which MindSpore takes only for MatMul, BatchMatMul and "
                    "Gather",
                    "remove the out_strategy");
    const Layout &result = checker.getPlacement().getLayout(id, node.operands.size());
    auto counts = llvm::map_to_vector<4>(result.getSplits(), [](auto &s) { return s.getCount(); });
    SmallVector<Strategy, 2> allowed = {Strategy{{counts}}};
    if (result.isPartial() && *primitive.scatteredDim < counts.size()) {
      counts[*primitive.scatteredDim] *= countDevices(result.getPartialAxes());
      allowed.push_back(Strategy{{counts}});
    }
    if (llvm::is_contained(allowed, written.getValue()))
      return;
    std::string fix = "out_strategy=" + allowed.front().toPython();
    if (allowed.size() > 1)
      fix += " for an all-reduce, or " + allowed.back().toPython() + " for a reduce-scatter";
    reportMismatch(written.getValue().toPython(), fix);
  }

  /// The axes that the inputs' layouts give a factor.
  DimSpec getAxes(MatrixStrategyAttr inputs, function_ref<bool(FactorId)> isWanted) const {
    for (auto [tensor, spec] : llvm::zip(rule.strategyTensors, inputs.getInputs().layouts))
      if (spec)
        for (auto [dim, written] : llvm::zip(rule.getTensor(tensor).dims, spec->dims))
          if (llvm::any_of(dim.factors, isWanted))
            return written;
    return {};
  }

  /// The same choice, for a strategy of Layouts.
  void checkOutLayout() {
    using enum Primitive::ResultLayout;
    auto inputs = dyn_cast_if_present<MatrixStrategyAttr>(node.annotation);
    auto written = node.op->getAttrOfType<MatrixStrategyAttr>(names::kOutStrategy);
    if (!written || !inputs)
      return;
    if (primitive.resultLayout == None)
      return report(Error, kUnsupported,
                    "has a Layout for its result, which MindSpore does not take for it",
                    "remove the out_strategy");
    LayoutSpec summed;
    for (const DimRule &dim : rule.results[0].dims)
      summed.dims.push_back(getAxes(
          inputs, [&](FactorId factor) { return llvm::is_contained(dim.factors, factor); }));
    const Mesh &matrix = inputs.getMatrix();
    auto isWritten = [&](const LayoutSpec &spec) {
      SmallVector<LayoutFault> faults;
      ArrayRef<int64_t> shape = rule.results[0].shape;
      const auto &own = written.getInputs().layouts;
      return own.size() == 1 && own[0] &&
             llvm::equal(matrix.getCuts(), written.getMatrix().getCuts()) &&
             resolveLayout(*own[0], written.getMatrix(), shape, faults) ==
                 resolveLayout(spec, matrix, shape, faults);
    };
    if (isWritten(summed))
      return;
    if (primitive.resultLayout == Unknown)
      return report(Warning, "unchecked",
                    "has a Layout for its result that is not checked against those of its inputs");
    auto spell = [&](const LayoutSpec &spec) {
      return checker.say.annotation(
          id, MatrixStrategyAttr::get(node.op->getContext(), matrix, InputLayouts{{spec}}));
    };
    std::string fix = "out_strategy=" + spell(summed);
    DimSpec sum =
        getAxes(inputs, [&](FactorId f) { return rule.factors[f].kind == FactorKind::Reduced; });
    if (!sum.cuts.empty() && primitive.scatteredDim &&
        *primitive.scatteredDim < summed.dims.size()) {
      LayoutSpec scattered = summed;
      std::vector<CutSpec> &rows = scattered.dims[*primitive.scatteredDim].cuts;
      bool isWhole = rows.empty();
      llvm::append_range(rows, sum.cuts);
      if (isWritten(scattered) && isWhole == node.op->hasAttr(kScattersWhole))
        return;
      if (isWhole)
        fix += formatv(" for an all-reduce; for a reduce-scatter, write dimension {0} as "
                       "(\"None\", \"{1}\")",
                       *primitive.scatteredDim,
                       llvm::join(llvm::map_range(rows, std::mem_fn(&CutSpec::axis)), "\", \""));
      else
        fix += " for an all-reduce, or " + spell(scattered) + " for a reduce-scatter";
    }
    reportMismatch(checker.say.annotation(id, written), fix);
  }

  Checker &checker;
  NodeId id;
  const Node &node;
  const FactorRule &rule;
  const Primitive &primitive;
};

} // namespace

void checkPrimitives(Checker &checker) {
  if (llvm::all_of(checker.graph.getNodes(), [](auto &node) {
        return node.kind != NodeKind::Op || node.op->getNumOperands() == 0;
      }))
    reportProgram(checker, Warning, "unchecked",
                  "a net that folds to a constant may fail inside MindSpore's own passes");
  for (auto [id, node] : llvm::enumerate(checker.graph.getNodes()))
    if (const Primitive *primitive = describe(checker.target, node);
        primitive && !checker.target.isOutsideModel(node))
      PrimitiveChecker(checker, id, *primitive).run();
}

} // namespace shardopt::ms
