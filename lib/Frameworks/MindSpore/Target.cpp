// MindSpore's own limits and defaults. Those of single primitives are in Rules/.

#include "Frameworks/MindSpore/Target.h"
#include "Frameworks/MindSpore/Context.h"
#include "Frameworks/MindSpore/Dialect.h"
#include "Support/Wording.h"

#include "Cost/Program/Workload.h"

#include <map>

using namespace mlir;
using llvm::formatv;

namespace shardopt::ms {
namespace {

/// Calls `visit` with each dynamic dimension of the operands and what it is a multiple of.
void forEachDivisor(const Node &node, function_ref<void(unsigned, unsigned, int64_t)> visit) {
  auto known = node.op->getAttrOfType<DenseI64ArrayAttr>(kDivisors);
  ArrayRef<int64_t> divisors = known ? known.asArrayRef() : ArrayRef<int64_t>();
  for (auto [index, operand] : llvm::enumerate(node.rule->operands))
    for (auto [dim, size] : llvm::enumerate(operand.shape))
      if (size == kDynamicSize && !divisors.empty())
        visit(index, dim, std::max<int64_t>(divisors.consume_front(), 1));
}

class MindSporeTarget : public Target {
public:
  MindSporeTarget(llvm::VersionTuple version, bool isAscend, ModuleOp module)
      : isAscend(isAscend), context(module),
        propagates(module->hasAttr(kPropagation) || context.searches()) {
    framework = version.empty() ? "MindSpore" : "MindSpore " + version.getAsString();
    hasDeviceMatrix = reshardsReshapes = true;
    defersSums = allowsPadding = usesOurReshards = false;
    release = version;
    limitsDependOnAttributes = true;
    acceptsReshapeBorders = sharesBodies = module->hasAttr(kLazyInline);
    addsBackwardPass = module->hasAttr(kTraining);
    isDump = module
                 .walk([](Operation *op) {
                   return isPrimitive(op) ? WalkResult::interrupt() : WalkResult::advance();
                 })
                 .wasInterrupted();
    if (!isDump)
      return;
    notation = createNotation(framework);
    partitionsItself = repairsNeedSource = hasCutMicroBatches = marksParameters = true;
    placesOptimizerState = feedsWholeData = hasOnlyLiveOps = inheritsStages = true;
    fusesOps = false;
    interleavesStages = context.interleaves().value_or(sharesBodies);
  }

  void checkProgram(Checker &checker) const override { checkLimits(checker, isDump, isAscend); }
  bool checkRounds(Checker &checker) const override { return ms::checkRounds(checker); }

  bool reportBackwardEdge(Checker &checker, TensorId tensor, Use use) const override {
    if (isDump)
      reportBackwardCell(checker, tensor, use);
    return isDump;
  }

  std::string describeAssumptions(Checker &checker) const override {
    return isDump ? ms::describeAssumptions(checker) : "";
  }

  void addTransfers(const Workload &workload, std::vector<Transfer> &transfers) const override {
    for (TensorId tensor : llvm::seq<TensorId>(workload.graph.getTensors().size()))
      ms::addTransfers(workload, tensor, transfers);
  }

  StringRef findUnknownCost(const Node &node) const override {
    const Primitive *primitive = describe(node);
    return primitive && primitive->isOpaque
               ? "The dump does not hold the bodies of its Morph ops. Their collectives and work "
                 "are missing here, so the figures may be far too low."
               : "";
  }

  bool isFrozen(const Graph &graph, NodeId parameter) const override {
    return addsBackwardPass && !graph.getAttribute(parameter, kTrainable);
  }

  bool isOutsideModel(const Node &node) const override {
    return !context.splitsGraph() || (node.kind == NodeKind::Op && isPrimitive(node.op) &&
                                      node.op->getParentOp()->getDiscardableAttr(kUpdate));
  }

  bool ignoresStrategy(const Node &node) const override {
    const Primitive *primitive = describe(node);
    return isOutsideModel(node) || context.replacesStrategies() ||
           (primitive && (primitive->handling == Handling::Follows ||
                          primitive->handling == Handling::BatchOnly));
  }

  void checkCounts(const Node &node, const FactorCounts &counts, const Devices &devices,
                   std::vector<Fault> &faults) const override {
    FactorCounts given = counts;
    llvm::replace(given, int64_t{0}, int64_t{1});
    const Primitive *primitive = describe(node);
    if (primitive) {
      for (const Limit &limit : primitive->limits)
        if (std::string why = limit(given, devices.getStageDevices()); !why.empty())
          faults.push_back({kUnsupported, why});
      if (primitive->splitsOnlyByDefault && multiplyCounts(given) > 1)
        faults.push_back({kUnsupported, "has a strategy that splits it, but MindSpore splits it "
                                        "only by default; Gather takes a strategy"});
      checkDynamicSizes(node, given, faults);
    }
    if (faults.empty() && isAscend && node.kind == NodeKind::Op)
      checkRankGroups(node, primitive && primitive->isLookup, given, devices, faults);
  }

  void checkLayouts(const Node &node, std::vector<Fault> &faults) const override {
    if (const Primitive *primitive = describe(node);
        primitive && primitive->layouts == Layouts::Refused)
      faults.push_back({kUnsupported, "has a Layout, but MindSpore takes only counts for it"});
  }

  std::optional<FactorCounts> getDefaultCounts(const Node &node,
                                               const Devices &devices) const override {
    const FactorRule &rule = *node.rule;
    const Primitive *primitive = describe(node);
    if (propagates || rule.isReshape || isa<CopyOp>(node.op) || isOutsideModel(node) ||
        (primitive && primitive->handling == Handling::Follows))
      return std::nullopt;
    FactorCounts counts(rule.factors.size(), 1);
    int64_t available = devices.getStageDevices();
    if (primitive && primitive->handling == Handling::BatchOnly) {
      if (std::optional<FactorId> batch = findBlindBatch(rule, available);
          batch && rule.factors[*batch].kind == FactorKind::Parallel &&
          rule.factors[*batch].size % available == 0)
        counts[*batch] = available;
      return counts;
    }
    if (rule.batchFactors.empty())
      return counts;
    FactorId batch = rule.batchFactors.front();
    int64_t size = rule.factors[batch].size;
    if (primitive && primitive->batchSize)
      size = *primitive->batchSize;
    if (size == kDynamicSize) {
      size = primitive ? 1 : 0;
      forEachDivisor(node, [&](unsigned operand, unsigned dim, int64_t divisor) {
        if (llvm::is_contained(rule.operands[operand].dims[dim].factors, batch))
          size = divisor;
      });
    }
    // Without a release, assume one that cuts the batch by all devices whether or not they fit.
    counts[batch] = release >= llvm::VersionTuple(2, 0) ? std::gcd(size, available) : available;
    return counts;
  }

  void reviewDefault(const Node &node, std::vector<Fault> &faults) const override {
    const Primitive *primitive = describe(node);
    if (primitive && primitive->splitsOnlyByDefault)
      llvm::erase_if(faults, [](const Fault &fault) { return fault.rule == kUnsupported; });
    if (primitive && faults.empty() && !primitive->noDefault.empty() &&
        primitive->handling == Handling::Distributed)
      faults.push_back({kUnsupported, ("cannot be split, because " + primitive->noDefault).str()});
  }

  bool fixesLayouts(const Node &node) const override {
    return node.op->getDiscardableAttr(kSelfDefined) != nullptr;
  }

  bool followsInput(const Node &node) const override {
    const Primitive *primitive = describe(node);
    return primitive && primitive->handling == Handling::Follows && !isOutsideModel(node);
  }

  const Primitive *describe(const Node &node) const {
    if (node.kind != NodeKind::Op || !node.hasRule || !isPrimitive(node.op))
      return nullptr;
    auto [entry, isNew] =
        primitives.try_emplace({node.rule, node.op->getDiscardableAttr(kArguments)});
    if (isNew)
      if (std::optional<Primitive> primitive = describePrimitive(node.op))
        entry->second = std::make_unique<Primitive>(std::move(*primitive));
    return entry->second.get();
  }

private:
  static void checkDynamicSizes(const Node &node, const FactorCounts &counts,
                                std::vector<Fault> &faults) {
    forEachDivisor(node, [&](unsigned operand, unsigned dim, int64_t divisor) {
      int64_t count = 1;
      for (FactorId factor : node.rule->operands[operand].dims[dim].factors)
        count *= counts[factor];
      if (divisor % count != 0 && faults.empty())
        faults.push_back(
            {"indivisible",
             formatv("splits dimension {0} of input {1} {2} ways, but its size is dynamic and not "
                     "declared to be a multiple of {2}, as Symbol(divisor={2}) would",
                     dim, operand, count),
             static_cast<int>(operand), static_cast<int>(dim)});
    });
  }

  /// MindSpore groups the devices that sum a result, and for each input those that hold the same
  /// slice of it.
  void checkRankGroups(const Node &node, bool isLookup, const FactorCounts &counts,
                       const Devices &devices, std::vector<Fault> &faults) const {
    const FactorRule &rule = *node.rule;
    int64_t available = devices.getStageDevices();
    if (llvm::has_single_bit(static_cast<uint64_t>(available)))
      return;
    auto isReduced = [&](FactorId factor) {
      return rule.factors[factor].kind == FactorKind::Reduced && counts[factor] > 1;
    };
    int64_t spare = available / multiplyCounts(counts);
    bool spareLeads = isLookup && llvm::any_of(llvm::seq<FactorId>(counts.size()), isReduced);
    auto check = [&](function_ref<bool(FactorId)> isInGroup, bool withSpare, const Twine &who) {
      SmallVector<Cut> digits;
      int64_t stride = available;
      auto addDigit = [&](int64_t size, bool isMember) {
        stride /= size;
        if (isMember && size > 1)
          digits.push_back({size, static_cast<int32_t>(stride), 0});
      };
      addDigit(spareLeads ? spare : 1, withSpare);
      for (auto [factor, count] : llvm::enumerate(counts))
        addDigit(count, isInGroup(factor));
      addDigit(spareLeads ? 1 : spare, withSpare);
      const std::vector<int64_t> &ranks = findGroup(digits, devices);
      if (!ranks.empty() && faults.empty())
        faults.push_back(
            {"rank-group", ("needs a group of the ranks " + joinNumbers(ranks) + " to " + who +
                            ", which Ascend servers of 8 devices cannot form")
                               .str()});
    };
    check(isReduced, false, "reduce its result");
    for (auto [index, operand] : llvm::enumerate(rule.operands))
      if (!isLookup || index == 0)
        check([&](FactorId factor) { return !operand.hasFactor(factor); }, true,
              "share the gradient of input " + Twine(index));
  }

  const std::vector<int64_t> &findGroup(ArrayRef<Cut> digits, const Devices &devices) const {
    std::vector<int64_t> key;
    for (Cut digit : digits)
      llvm::append_values(key, digit.size, digit.stride);
    auto [entry, isNew] = unlinkedGroups.try_emplace(key);
    if (isNew)
      entry->second = findUnlinkedGroup(digits, devices);
    return entry->second;
  }

  bool isAscend, isDump;
  Context context;
  /// `Cell.shard` and the automatic modes turn on a search, in place of the defaults.
  bool propagates;
  mutable DenseMap<std::pair<const FactorRule *, Attribute>, std::unique_ptr<Primitive>> primitives;
  mutable std::map<std::vector<int64_t>, std::vector<int64_t>> unlinkedGroups;
};

} // namespace

std::unique_ptr<Target> createTarget(llvm::VersionTuple release, bool isAscend, ModuleOp module) {
  return std::make_unique<MindSporeTarget>(release, isAscend, module);
}

const Primitive *describe(const Target &target, const Node &node) {
  return static_cast<const MindSporeTarget &>(target).describe(node);
}

} // namespace shardopt::ms
