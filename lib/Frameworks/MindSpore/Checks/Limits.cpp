// The limits that MindSpore puts on a whole program. Those on one op are in its Target.

#include "Frameworks/MindSpore/Context.h"
#include "Frameworks/MindSpore/Dialect.h"
#include "Frameworks/MindSpore/Target.h"
#include "Layout/Traffic.h"

using namespace mlir;
using llvm::formatv;

namespace shardopt::ms {

void reportProgram(Checker &checker, Severity severity, StringRef rule, const Twine &text,
                   const Twine &fix) {
  checker.findings.add(
      Finding(severity, rule, checker.graph.getEntry().getLoc(), text).withFix(fix));
}

static void checkDeviceCount(Checker &checker) {
  int64_t count = checker.devices.mesh.getNumDevices();
  if (count % 8 != 0 && 4 % count != 0)
    reportProgram(checker, Error, "device-count",
                  formatv("{0} runs on 1, 2, 4 or a multiple of 8 devices, not on {1}",
                          checker.target.framework, count),
                  formatv("use {0} or {1} devices",
                          count < 8 ? llvm::bit_floor<uint64_t>(count) : count / 8 * 8,
                          count < 4 ? 4 : llvm::alignTo(count, 8)));
}

static void checkRelease(Checker &checker) {
  llvm::VersionTuple release = checker.target.release;
  if (!release.empty() &&
      (release.getMajor() != 2 || !llvm::is_contained({0U, 10U}, release.getMinor().value_or(0))))
    reportProgram(checker, Warning, "unchecked",
                  "the primitives are checked as MindSpore 2.10 handles them; where " +
                      checker.target.framework + " differs is not known");
}

/// The ranks of a group over some part of `axis` that Ascend cannot form, or none.
static std::vector<int64_t> findUnlinkedPart(Cut axis, const Devices &devices) {
  for (int64_t minor : listDivisors(axis.size))
    for (int64_t size : listDivisors(axis.size / minor))
      if (std::vector<int64_t> ranks =
              findUnlinkedGroup(Cut{size, static_cast<int32_t>(axis.stride * minor), 0}, devices);
          !ranks.empty())
        return ranks;
  return {};
}

/// A redistribution gathers along parts of the axes that split the tensor. Which parts, only
/// MindSpore's own planner knows, so it is right only if all of them can form groups.
static void checkRedistributionGroups(Checker &checker) {
  if (llvm::has_single_bit(static_cast<uint64_t>(checker.devices.getStageDevices())))
    return;
  const Placement &placement = checker.program.getTargetPlacement();
  DenseSet<std::pair<int64_t, int32_t>> seen;
  for (auto [id, tensor] : llvm::enumerate(checker.graph.getTensors())) {
    Layout from = placement.getProducedLayout(id).withoutPartial();
    ArrayRef<int64_t> shape = checker.graph.getShape(id);
    const auto *use = llvm::find_if(tensor.uses, [&](Use each) {
      const Node &node = checker.graph.node(each.node);
      return node.kind == NodeKind::Op && !checker.target.isOutsideModel(node) &&
             node.rule->operands[each.operand].access != Access::ShapeOnly &&
             countMissingElements(from, placement.getReadLayout(each), shape) > 0;
    });
    if (use == tensor.uses.end())
      continue;
    for (Cut axis : from.getAxes()) {
      if (!seen.insert({axis.size, axis.stride}).second)
        continue;
      std::vector<int64_t> ranks = findUnlinkedPart(axis, checker.devices);
      if (ranks.empty())
        continue;
      checker.warn(use->node, "unchecked",
                   formatv("the redistribution before {0} may need a group such as the "
                           "ranks {1}, which Ascend servers of 8 devices cannot form",
                           checker.say.node(use->node), joinNumbers(ranks)));
      break;
    }
  }
}

/// Other programs may wrap more stages around the devices, but a cell's stage must exist.
static void checkStageNumbers(Checker &checker) {
  int64_t stages = checker.devices.pipelineAxis.size;
  for (const Site &site : checker.graph.getSites()) {
    if (!site.call || site.stage.value_or(0) < stages || !site.function->hasAttr(names::kStage))
      continue;
    checker.findings.add(
        Finding::error("world-size", site.call->getLoc(),
                       formatv("this cell is in stage {0}, but there are only {1} stages",
                               *site.stage, stages))
            .withFix(formatv("give it a stage below {0}, or use {1} stages", stages,
                             checker.stages.getPeriod())),
        site.function);
  }
}

static void checkMicroBatchCount(Checker &checker, bool isLazy, const Context &context) {
  int64_t micro = checker.devices.getMicroBatches(), stages = checker.devices.pipelineAxis.size;
  // With lazy_inline, only the interleaving schedulers that run 1F1B must fill the pipeline.
  bool fills =
      !isLazy || (context.interleaves().value_or(false) && context.getWord(kScheduler) != "gpipe");
  int64_t least = fills ? stages : 2;
  if (micro >= least)
    return;
  reportProgram(checker, Error, "micro-batches",
                formatv("the training step has {0}, but {1} needs at least {2} {3}",
                        countNoun(micro, "micro-batch", "micro-batches"), checker.target.framework,
                        least, fills ? "for as many stages" : "in a pipeline with lazy_inline"),
                formatv("give the pipeline cell micro_size={0} or more", least));
}

/// A stage sends gradients back by way of one of its own parameters, and a shared parameter
/// belongs to the first stage that uses it.
static void checkTrainedStages(Checker &checker) {
  const Graph &graph = checker.graph;
  auto parameters = llvm::to_vector(llvm::seq<NodeId>(graph.getEntry().getNumArguments()));
  auto isFrozen = [&](NodeId id) { return !graph.getAttribute(id, kTrainable); };
  if (!llvm::all_of(parameters, isFrozen))
    llvm::erase_if(parameters, isFrozen);
  llvm::SmallDenseSet<int64_t> settled;
  for (NodeId id : parameters)
    if (NodeId user = graph.isParameter(id) ? findFirstUser(checker, id) : kNone; user != kNone)
      settled.insert(*checker.stages.get(user) % checker.stages.getPeriod());
  for (auto [id, node] : llvm::enumerate(graph.getNodes()))
    if (node.kind == NodeKind::Op && node.stage && settled.insert(*node.stage).second)
      checker.report(id,
                     Finding::error("frozen-stage", graph.getLocation(id),
                                    formatv("stage {0}, which starts here, has no trainable "
                                            "parameter of its own, and {1} needs one",
                                            *node.stage, checker.target.framework))
                         .withFix("move a trained layer into it, or merge it with a neighbour"));
}

/// The gradients of the micro-batches add up in a twin of each parameter, which MindSpore finds by
/// name. Only if no two devices hold the same slice, and `alwaysNeeded` is false, it does without.
static void checkAccumulators(Checker &checker, bool alwaysNeeded) {
  const Graph &graph = checker.graph;
  auto getName = [&](NodeId id) {
    auto name = dyn_cast_if_present<StringAttr>(graph.getAttribute(id, names::kName));
    return name ? name.getValue() : StringRef();
  };
  auto arguments = llvm::seq<NodeId>(graph.getEntry().getNumArguments());
  DenseSet<StringRef> accumulated;
  for (NodeId id : arguments)
    for (StringRef rest = getName(id).split("accu_grads").second; !rest.empty();)
      accumulated.insert(rest = rest.split('.').second);
  for (NodeId id : arguments) {
    if (!graph.getAttribute(id, kTrainable) || accumulated.contains(getName(id)))
      continue;
    for (Use use : getDecidingUses(checker.program, graph.node(id).results.front())) {
      if (!alwaysNeeded && countDevices(checker.getPlacement().getReadLayout(use).getAxes()) ==
                               checker.devices.getStageDevices())
        continue;
      reportProgram(checker, Error, "setting-conflict",
                    "the training step runs in micro-batches, but has no accu_grads in which "
                    "to add up their gradients for " +
                        checker.say.node(id),
                    "pass the gradients through nn.PipelineGradReducer(optimizer.parameters) "
                    "before the optimizer, or train with mindspore.Model");
      return;
    }
  }
}

static void checkOwnCollectives(Checker &checker) {
  static constexpr StringLiteral kRefused[] = {"ms.AllReduce", "ms.AllGather", "ms.AlltoAll",
                                               "ms.ReduceScatter", "ms.Broadcast"};
  for (auto [id, node] : llvm::enumerate(checker.graph.getNodes()))
    if (node.kind == NodeKind::Op && !checker.target.isOutsideModel(node) &&
        llvm::is_contained(kRefused, node.op->getName().getStringRef()))
      checker.report(id,
                     Finding::error("setting-conflict", checker.graph.getLocation(id),
                                    checker.say.node(id) +
                                        " is in the network, but in this parallel mode MindSpore "
                                        "allows only the collectives that it inserts itself")
                         .withFix("remove it, or call it inside an ops.Morph"));
}

/// The importer marks a function that reads a variable which the dump leaves in doubt.
static void checkVariables(Checker &checker, Operation *module) {
  for (Operation &function : module->getRegion(0).getOps())
    if (auto name = function.getAttrOfType<StringAttr>(kAmbiguous);
        name && !function.hasAttr(kUpdate))
      checker.findings.add(Finding::warning("unchecked", function.getLoc(),
                                            "the dump does not say which of the values of '" +
                                                name.getValue() +
                                                "' is read here, and only the latest is checked")
                               .withFix("give each of the values a variable of its own"));
}

static void checkPipelineSettings(Checker &checker, Operation *module) {
  Context context(module);
  bool isLazy = module->hasAttr(kLazyInline);
  checkStageNumbers(checker);
  if (context.interleaves().value_or(false) && !isLazy)
    reportProgram(checker, Error, "setting-conflict",
                  "pipeline_interleave needs lazy_inline, which is off",
                  "put @lazy_inline on the __init__ of the model that the pipeline cell wraps");
  if (!module->hasAttr(kTraining))
    return;
  checkMicroBatchCount(checker, isLazy, context);
  checkAccumulators(checker, /*alwaysNeeded=*/!isLazy);
  if (!isLazy)
    checkTrainedStages(checker);
}

void checkLimits(Checker &checker, bool isDump, bool isAscend) {
  if (!checker.devices.op)
    return;
  Operation *module = checker.graph.getEntry()->getParentOp();
  checkContext(checker, module);
  if (!Context(module).splitsGraph())
    return;
  checkDeviceCount(checker);
  if (!isDump)
    return;
  checkRelease(checker);
  checkVariables(checker, module);
  checkPrimitives(checker);
  if (isAscend)
    checkRedistributionGroups(checker);
  if (checker.devices.mesh.getNumDevices() > 1)
    checkOwnCollectives(checker);
  if (checker.devices.pipelineAxis.size > 1)
    checkPipelineSettings(checker, module);
  else if (llvm::any_of(checker.graph.getNodes(), [](const Node &node) {
             return node.op->getDiscardableAttr("grad_accu_num");
           }))
    checkAccumulators(checker, /*alwaysNeeded=*/false);
}

} // namespace shardopt::ms
