// The settings of MindSpore's parallel context that speak of tensors or devices.

#include "Frameworks/MindSpore/Context.h"
#include "Frameworks/MindSpore/Dialect.h"
#include "Frameworks/MindSpore/Target.h"

using namespace mlir;
using llvm::formatv;

namespace shardopt::ms {

static void checkMode(Checker &checker, Context context) {
  StringRef search = context.getWord(kSearchMode);
  if (context.searches() && search == "dynamic_programming" &&
      checker.devices.pipelineAxis.size > 1)
    reportProgram(checker, Error, "setting-conflict",
                  "the search mode dynamic_programming allows no pipeline",
                  "set search_mode to sharding_propagation or recursive_programming");
  if (context.searches() && search.ends_with("_programming"))
    reportProgram(checker, Warning, "unchecked",
                  "MindSpore's " + search +
                      " chooses the strategies, and its choice is not checked");
  if (StringRef file = context.getWord(kStrategyFile); !file.empty() && context.splitsGraph())
    reportProgram(checker, Warning, "unchecked",
                  "MindSpore takes strategies from '" + file + "', and those are not checked");
  if (context.splitsGraph() && !context.replacesStrategies())
    return;
  const auto *first =
      llvm::find_if(checker.graph.getNodes(), [](auto &node) { return node.annotation; });
  if (first == checker.graph.getNodes().end())
    return;
  NodeId id = first - checker.graph.getNodes().begin();
  checker.findings.add(
      Finding::warning("ignored-strategy", checker.graph.getLocation(id),
                       formatv("{0} has a strategy, but MindSpore disregards every strategy {1}",
                               checker.say.node(id),
                               context.splitsGraph() ? "under recursive_programming"
                                                     : "unless a parallel mode splits the graph"))
          .withFix(context.splitsGraph() ? "set search_mode to sharding_propagation"
                                         : "set parallel_mode to semi_auto_parallel"));
}

static void checkOptimizerShards(Checker &checker, Context context) {
  auto size = context.get<IntegerAttr>(kOptimizerShards);
  int64_t devices = checker.devices.mesh.getNumDevices();
  if (size && size.getValue().sgt(devices))
    reportProgram(checker, Error, "device-count",
                  formatv("{0} is {1}, but there are only {2}", kOptimizerShards,
                          size.getValue().getLimitedValue(), countNoun(devices, "device")),
                  formatv("set it to {0}, or leave it out", checker.devices.getStageDevices()));
}

/// Reports the faults that `strategy` has for a tensor by itself, and returns whether it has
/// none.
static bool checkTensor(Checker &checker, Attribute strategy, Type type, Location location,
                        const Twine &subject) {
  if (!isa<RankedTensorType>(type))
    return false;
  FactorRule rule = FactorRule::elementwise(type, type);
  Node node;
  node.kind = NodeKind::CallOperand;
  node.op = checker.graph.getEntry();
  node.rule = &rule;
  Resolution resolution = resolveAnnotation(node, strategy, checker.devices, checker.target);
  for (const Fault &fault : resolution.faults)
    checker.findings.add(
        Finding::error(fault.rule, location, subject + " " + fault.text)
            .withFix(formatv("give each dimension of {0} a count that divides it, with a product "
                             "that divides {1}; a Layout must have exactly {1} devices",
                             formatShape(rule.operands[0].shape),
                             checker.devices.getStageDevices())));
  return resolution.faults.empty();
}

/// MindSpore takes the device matrix of all inputs from the first that has the most dimensions.
static void checkDatasetCounts(Checker &checker, ArrayRef<Strategy::Counts> tuples) {
  constexpr StringLiteral kFix = "write the entries as Layouts, which have no such limit";
  int64_t ways = 1;
  for (auto [index, tuple] : llvm::enumerate(tuples)) {
    int64_t own = multiplyCounts(tuple);
    if (own > 1 && !llvm::is_contained(tuple, own))
      return reportProgram(checker, Error, kUnsupported,
                           formatv("dataset_strategy splits several dimensions of input {0}, and "
                                   "as counts it may split only one",
                                   index),
                           kFix);
    if (own > 1 && ways > 1 && own != ways)
      return reportProgram(checker, Error, "strategy-mismatch",
                           formatv("dataset_strategy splits input {0} {1} ways and an earlier one "
                                   "{2} ways, and as counts they must be equal",
                                   index, own, ways),
                           kFix);
    ways = std::max(ways, own);
  }
  const auto *longest =
      llvm::max_element(tuples, [](auto &a, auto &b) { return a.size() < b.size(); });
  if (multiplyCounts(*longest) != ways)
    reportProgram(checker, Error, kUnsupported,
                  formatv("dataset_strategy leaves input {0} whole, but as counts it must split "
                          "the input with the most dimensions if it splits any",
                          longest - tuples.begin()),
                  kFix);
}

static void checkDataset(Checker &checker, Context context, ArrayAttr types) {
  auto strategies = context.get<ArrayAttr>(kDatasetStrategy);
  if (!strategies || !types || !llvm::all_of(types, llvm::IsaPred<TypeAttr>))
    return;
  if (strategies.size() != types.size())
    return reportProgram(checker, Error, "strategy-arity",
                         formatv("dataset_strategy has {0}, but the net has {1}",
                                 countNoun(strategies.size(), "entry", "entries"),
                                 countNoun(types.size(), "input")),
                         "write one entry for each input");
  SmallVector<Strategy::Counts> tuples;
  for (auto [index, strategy, type] : llvm::enumerate(strategies, types)) {
    bool isValid = checkTensor(checker, strategy, cast<TypeAttr>(type).getValue(),
                               checker.graph.getEntry().getLoc(),
                               "input " + Twine(index) + " of dataset_strategy");
    if (auto counts = dyn_cast<StrategyAttr>(strategy); counts && isValid)
      tuples.push_back(counts.getValue().inputs.front().value_or(Strategy::Counts()));
  }
  if (!tuples.empty() && tuples.size() == types.size())
    checkDatasetCounts(checker, tuples);
}

static void checkParameterPlan(Checker &checker, Context context) {
  auto plan = context.get<DictionaryAttr>(kParameterPlan);
  for (NodeId id = 0; plan && id < checker.graph.getEntry().getNumArguments(); ++id) {
    auto name = dyn_cast_if_present<StringAttr>(checker.graph.getAttribute(id, names::kName));
    Attribute strategy = name ? plan.get(name) : nullptr;
    const Tensor &tensor = checker.graph.tensor(checker.graph.node(id).results.front());
    if (strategy && !tensor.uses.empty())
      checkTensor(checker, strategy, tensor.value.getType(),
                  checker.graph.getLocation(tensor.uses.front().node),
                  checker.say.node(id) + " in parameter_plan");
  }
}

void checkContext(Checker &checker, Operation *module) {
  Context context(module);
  checkMode(checker, context);
  if (!context.splitsGraph())
    return;
  checkOptimizerShards(checker, context);
  checkDataset(checker, context, module->getAttrOfType<ArrayAttr>(kDatasetTypes));
  checkParameterPlan(checker, context);
}

std::string describeAssumptions(Checker &checker) {
  Operation *module = checker.graph.getEntry()->getParentOp();
  Context context(module);
  if (!context.splitsGraph())
    return "in a mode in which each device runs the whole graph";
  std::string text = "assuming full_batch=True";
  if (context.getWord(kDatasetStrategy) == "data_parallel")
    text = "with full_batch=False, so the inputs are one device's share";
  else if (context.get<ArrayAttr>(kDatasetStrategy))
    text = "with the inputs shared out by dataset_strategy";
  if (context.searches())
    text += "; MindSpore chooses the strategies that are not given";
  if (module->hasAttr(kPropagation) && !context.get<DictionaryAttr>(kParameterPlan))
    text += "; the dump lacks Cell.shard's parameter_plan, which a --plan can supply";
  return text;
}

} // namespace shardopt::ms
