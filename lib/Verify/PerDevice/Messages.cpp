// Puts faults into words, and decides how sure each is.

#include "Verify/PerDevice/Context.h"

#include "Diagnostics/SourceFrames.h"
#include "Support/Wording.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/FormatVariadic.h"

#include <set>

using namespace mlir;
using llvm::formatv;

namespace shardopt::states {

Location Site::getLocation() const {
  return caller ? CallSiteLoc::get(op->getLoc(), caller->getLocation()) : op->getLoc();
}

bool Site::isInScope(function_ref<bool(StringRef)> matches) const {
  // A scope is the name around a location, so the frames below it need no visit.
  for (Location at = op->getLoc(); isa<NameLoc, CallSiteLoc>(at);) {
    auto name = dyn_cast<NameLoc>(at);
    if (name && matches(name.getName()))
      return true;
    at = name ? name.getChildLoc() : cast<CallSiteLoc>(at).getCallee();
  }
  auto manual = op->getParentOfType<ManualOp>();
  return manual ? Site{manual, caller}.isInScope(matches) : caller && caller->isInScope(matches);
}

std::string spellOp(Operation *op) {
  bool isPlain = !op->isRegistered() || isa<ShardDialect>(op->getDialect());
  return (isPlain ? op->getName().stripDialect() : op->getName().getStringRef()).str();
}

static bool listsRule(StringRef rules, StringRef rule) {
  return rules.empty() || llvm::any_of(llvm::split(rules, ','),
                                       [&](StringRef listed) { return listed.trim() == rule; });
}

static bool allows(const Site &site, StringRef rule) {
  for (const Site *frame = &site; frame; frame = frame->caller)
    for (Operation *op = frame->op; op; op = op->getParentOp())
      if (Attribute allowed = op->getDiscardableAttr(names::kAllow))
        if (isa<UnitAttr>(allowed) || listsRule(cast<StringAttr>(allowed), rule))
          return true;
  return site.isInScope([&](StringRef scope) {
    constexpr StringLiteral kOpening = "shardopt.allow(";
    for (; scope.contains(kOpening); scope = scope.split(kOpening).second)
      if (listsRule(scope.split(kOpening).second.split(')').first, rule))
        return true;
    return false;
  });
}

void addFinding(const Context &context, Finding finding, ArrayRef<Site> sites,
                FindingList &findings) {
  if (context.isStrict) {
    finding.severity = Severity::Error;
    finding.text = "the lowered program is wrong: " + finding.text;
    finding.fix = "if shard-opt lowered it, report this as a bug in shard-opt";
  } else if (llvm::any_of(sites, [&](const Site &site) { return allows(site, finding.rule); })) {
    return;
  }
  findings.add(std::move(finding), sites.front().op);
}

namespace {

class Description {
public:
  Description(const Context &context, const Sighting &seen)
      : context(context), seen(seen), fault(*seen.fault), root(getRoot(fault.track)),
        op(spellOp(fault.site.op)), axes(context.atoms.spell(seen.atoms)),
        count(countDevices(context.atoms.getCuts(seen.atoms))) {}

  Finding write() {
    Finding finding = !fault.subject.empty()              ? describeResult()
                      : fault.kind >= Fault::ReducesWhole ? describeCollective()
                                                          : describeComputation();
    if (seen.isCertain)
      finding.severity = Severity::Error;
    addHistory(finding);
    if (const Fault *fold = findFold(); fold && fault.kind != Fault::ReducesWhole)
      finding.note(fold->site.getLocation(), "this " + spellOp(fold->site.op) +
                                                 " mixes the shares with a value that is whole");
    if (seen.sink.op != fault.site.op)
      finding.note(seen.sink.getLocation(), describeSink());
    return finding;
  }

private:
  Finding say(bool isError, StringRef rule, const std::string &text, const std::string &fix) const {
    return Finding(isError ? Severity::Error : Severity::Warning, rule, fault.site.getLocation(),
                   text)
        .withFix(fix);
  }

  /// The reduction that is pending.
  StringRef getCombiner() const {
    CombinerMask combiners = fault.track.combiners;
    return spellCombiner(combiners ? Combiner(llvm::countr_zero(combiners)) : Combiner::Sum);
  }

  std::string describeSplit() const {
    SmallVector<int64_t> dims;
    for (Place place : fault.track.places)
      dims.push_back(place.dim);
    llvm::sort(dims);
    return formatv("split over {0} on dimension {1}", axes, joinNumbers(dims, "or"));
  }

  /// Dividing an integer would round it.
  bool isInteger() const {
    return getElementTypeOrSelf(fault.site.op->getResult(0)).isIntOrIndex();
  }

  bool isSurelyUnfinished() const { return root && root->isContraction(); }

  /// The op that has put a whole value into the pending sum, after which no reduction is right.
  const Fault *findFold() const {
    const Fault *earlier = fault.track.kind == Track::Parts ? fault.track.fault : nullptr;
    return earlier && earlier->kind <= Fault::UnreducedGradient ? earlier : nullptr;
  }

  /// How to finish the reduction of `what`. A plain sum of means would be too large.
  std::string spellReduction(const Track &track, StringRef what, StringRef when) const {
    if (track.fault && track.fault->kind == Fault::LocalMean)
      return formatv("average {0} over {1}{2}", what, axes, when);
    std::string text = formatv("all-reduce {0} over {1}{2}", what, axes, when);
    if (getCombiner() != "sum")
      return text + ", with " + getCombiner().str();
    bool isSurelySum = !root || root->kind != Event::Reduced || root->isContraction() ||
                       (track.isPlainSum && !root->isOverBatch);
    return isSurelySum ? text
                       : text + "; average it instead if it comes from each device's own mean";
  }

  std::string spellFinish(StringRef what, StringRef when = "") const {
    if (const Fault *fold = findFold())
      return spellReduction(fold->track, "the shares", " before the " + spellOp(fold->site.op));
    return spellReduction(fault.track, what, when);
  }

  /// How a collective is to do nothing along the axes at fault, while its other work stays.
  std::string spellRemoval(Operation *collective, const std::string &name) const {
    auto group = collective->getAttrOfType<AxesAttr>("axes");
    AtomMask all = context.atoms.getMask(context.atoms.resolve(group));
    std::string text = "remove " + name;
    if (all & ~seen.atoms)
      text = "leave " + axes + " out of " + (name == "it" ? "its axes" : "the axes of " + name);
    if (isa<ReduceScatterOp, AllToAllOp>(collective))
      text += ", and take each device's slice along " + axes;
    return text;
  }

  /// A gradient is summed over the axes along which its variable is the same. The scope that shows
  /// this changes only the advice.
  bool isSumOfDerivative(const Site &site) const {
    return isa<AllReduceOp>(site.op) && context.hasRole(Site{site.op}, ScopeRole::SumOfGradient);
  }

  std::string spellVarying() const {
    return context.target->notation->spellOwnGradient(
        llvm::map_to_vector(context.atoms.getCuts(seen.atoms),
                            [&](Cut cut) { return getSpec(cut, context.atoms.getMesh()).axis; }));
  }

  Finding describeComputation() const {
    std::string pending = formatv("a {0} that is still pending over {1}", getCombiner(), axes);
    switch (fault.kind) {
    case Fault::UnreducedGradient:
      if (seen.isCertain)
        return say(true, "unreduced-gradient",
                   formatv("a weight that is replicated over {0} is updated from a gradient that "
                           "is not reduced over {0}, so its {1} copies drift apart",
                           axes, count),
                   spellFinish("the gradient", " before the update"));
      [[fallthrough]];
    case Fault::WholeInSum:
    case Fault::ConstantInSum:
      return say(fault.kind != Fault::ConstantInSum, "whole-in-sum",
                 formatv("{0} puts a {1} that is the same on every device into {2}, so it counts "
                         "{3} times",
                         op, fault.kind == Fault::ConstantInSum ? "constant" : "value", pending,
                         count),
                 "add it after the all-reduce, or on one device along " + axes + " only" +
                     (isInteger() ? "" : ", or divide it by " + std::to_string(count)));
    case Fault::Nonlinear:
      return say(
          isSurelyUnfinished(), root && root->terms ? "local-statistic" : "nonlinear-pending",
          formatv("{0} is applied to each device's share of {1}, which does not give its "
                  "result for the total",
                  op, pending),
          spellFinish(fault.takesSeveral ? "each operand" : "it", " first") +
              (seen.isSinkNeeded
                   ? ""
                   : "; then " + spellRemoval(seen.sink.op, "the later " + spellOp(seen.sink.op))));
    case Fault::LocalMean:
      return say(false, "local-statistic",
                 formatv("{0} divides by {1}, the count on one device, but the sum is taken "
                         "over {2}, so it is {3} times the mean",
                         op, root->terms, axes, count),
                 formatv("divide by {0}, the count on all devices", root->terms * count));
    case Fault::AveragesProduct:
      return say(
          false, "wrong-combiner",
          formatv("this takes the mean over {0} of the shares of a product, which add up to it",
                  axes),
          "take their sum, without the division");
    case Fault::LocalWindow:
      return say(
          false, "local-statistic",
          formatv("{0} works along a dimension of which it sees only this device's part: "
                  "its operand is {1}",
                  op, describeSplit()),
          formatv("all-gather the operand over {0} first, and slice a result that is to stay split",
                  axes));
    case Fault::SameRandom:
      return say(false, "random-streams",
                 formatv("{0} applies the same random numbers to the different parts that the "
                         "devices along {1} hold",
                         op, axes),
                 formatv("fold the device's index along {0} into the key", axes));
    case Fault::DifferentRandom:
      return say(false, "random-streams",
                 formatv("{0} applies a different random mask on each device along {1} to a value "
                         "that they share",
                         op, axes),
                 formatv("use one key along {0}", axes));
    default:
      return say(
          false, "operand-layout",
          formatv("{0} combines elements that do not belong together: {1} splits one "
                  "operand, and another differently or not at all",
                  op, axes),
          formatv("gather or slice an operand over {0}, so that both are split alike", axes));
    }
  }

  Finding describeCollective() const {
    switch (fault.kind) {
    case Fault::ReducesWhole:
      return say(true, "collective-state",
                 formatv("{0} over {1} takes a value that is already the same on each of those "
                         "devices, so it counts {2} times",
                         op, axes, count),
                 formatv("{0}, or split the work over {1}, which all {2} devices now repeat",
                         spellRemoval(fault.site.op, "it"), axes, count));
    case Fault::ReducesSplit:
      return say(false, "collective-state",
                 formatv("{0} combines different slices of a tensor, element by element: its "
                         "operand is {1}",
                         op, describeSplit()),
                 isSumOfDerivative(fault.site)
                     ? spellVarying()
                     : "use an all-gather to join the slices, or reduce that dimension first");
    case Fault::WrongCombiner:
      return say(
          !root || !root->isOverBatch || !getShape(fault.site.op->getResult(0)).empty(),
          "wrong-combiner",
          formatv("{0} over {1} takes the {2} of a value that is pending a {3}", op, axes,
                  spellCombiner(fault.site.op->getAttrOfType<CombinerAttr>("combiner").getValue()),
                  getCombiner()),
          fault.track.fault && fault.track.fault->kind == Fault::LocalMean
              ? "take the mean instead"
              : "reduce it with " + getCombiner().str());
    case Fault::GathersWhole:
      return say(false, "collective-state",
                 formatv("{0} over {1} joins {2} copies of a value that is already the same on "
                         "each of those devices",
                         op, axes, count),
                 spellRemoval(fault.site.op, "it") + ", or name the axis that splits the value");
    case Fault::MovesPending:
      return say(isSurelyUnfinished(), "collective-state",
                 formatv("{0} over {1} treats the shares of a pending {2} as if they were data", op,
                         axes, getCombiner()),
                 spellFinish("the value", " first") +
                     (isa<AllGatherOp, AllToAllOp>(fault.site.op)
                          ? "; then " + spellRemoval(fault.site.op, "the " + op)
                          : ""));
    case Fault::CutsSplit:
      return say(false, "collective-state",
                 formatv("{0} over {1} drops elements that no other device holds: its operand is "
                         "already {2}",
                         op, axes, describeSplit()),
                 "use an all-to-all to move the split, or name another axis");
    default:
      return say(false, "collective-state",
                 formatv("{0} over {1} leaves the elements out of order{2}", op, axes,
                         fault.track.isSplit() ? ": its operand is " + describeSplit() : ""),
                 "name the dimension that is split, and its axes from major to minor");
    }
  }

  Finding describeResult() const {
    auto declared = [&](StringRef rule, const Twine &actual, const std::string &fix) {
      return say(
          false, rule,
          formatv("{0} is declared {1}, but it {2}", fault.subject, fault.declared, actual.str()),
          fix);
    };
    switch (fault.kind) {
    case Fault::ResultPending:
      return declared(
          "result-layout", formatv("is still pending a {0} over {1}", getCombiner(), axes),
          spellFinish("it") +
              (fault.isDeclaredSplit ? "; then leave " + axes + " out of its layout" : ""));
    case Fault::ResultSplit:
      return declared("result-layout",
                      "is " + describeSplit() +
                          (fault.track.outranks ? ", before another axis" : ""),
                      formatv("declare the layout that it has, or reshard it over {0}", axes));
    case Fault::ResultWhole:
      return declared("result-layout", "is the same on each device along " + axes,
                      "leave " + axes + " out of its layout" +
                          (root && isSumOfDerivative(root->site) ? ". Or: " + spellVarying() : ""));
    case Fault::ResultUnknown:
      return Finding::warning(
          "unchecked", fault.site.getLocation(),
          formatv("whether {0} is {1} along {2}, as declared, is not checked{3}", fault.subject,
                  fault.isDeclaredSplit ? "split" : "the same on each device", axes,
                  root ? ", since it comes through " + spellOp(root->site.op)
                       : ", since what it comes from is not understood"));
    case Fault::SameRandom:
      return declared("random-streams", "has the same random numbers on each device along " + axes,
                      formatv("fold the device's index along {0} into the key", axes));
    case Fault::DifferentRandom:
      return declared("random-streams", "has other random numbers on each device along " + axes,
                      formatv("use one key along {0}", axes));
    default:
      return declared("result-layout", "differs between the devices along " + axes,
                      formatv("reduce or gather what differs over {0}, or declare it split", axes));
    }
  }

  std::string describeRoot() const {
    std::string name = spellOp(root->site.op);
    if (fault.track.kind == Track::Unknown)
      return formatv("what each device holds after this {0} is not followed", name);
    StringRef state = fault.track.kind == Track::Whole   ? "the same on each device along"
                      : fault.track.kind != Track::Parts ? "different along"
                      : fault.track.combiners != 0       ? "pending over"
                                                         : "split over";
    switch (root->kind) {
    case Event::Declared:
      return formatv("argument {0} is declared {1} {2}", root->index, state, axes);
    case Event::Reduced:
      return formatv("{0} reduces dimension {1}, which {2} splits, so each device has only its "
                     "share of the {3}",
                     name, root->index, axes, spellCombiner(root->combiner));
    default:
      return formatv("it is {0} {1} since this {2}", state, axes, name);
    }
  }

  void addHistory(Finding &finding) const {
    if (!root)
      return;
    SmallVector<const Event *> history;
    for (const Event *event = fault.track.origin; event != root; event = event->cause)
      history.push_back(event);
    Location start = root->site.getLocation();
    if (auto function = dyn_cast<FunctionOpInterface>(root->site.op))
      start = function.getArgument(root->index).getLoc();
    finding.note(start, describeRoot());
    auto getLine = [](Location at) {
      SourcePosition position = getModelFrame(at);
      return std::pair(position.file, position.line);
    };
    std::set lines = {getLine(start), getLine(finding.location)};
    for (const Event *event : llvm::reverse(history))
      if (lines.insert(getLine(event->site.getLocation())).second)
        finding.note(event->site.getLocation(),
                     "it stays pending through this " + spellOp(event->site.op));
  }

  std::string describeSink() const {
    if (isa<func::ReturnOp, YieldOp, ToLocalOp>(seen.sink.op))
      return seen.isCertain ? "a result here must be the same on each device along " + axes
                            : "it reaches a result here";
    return "it reaches this " + spellOp(seen.sink.op);
  }

  const Context &context;
  const Sighting &seen;
  const Fault &fault;
  const Event *root;
  std::string op, axes;
  int64_t count;
};

} // namespace

void describeSightings(const Context &context, FindingList &findings) {
  // One op has one fault, however many atoms and sinks show it.
  llvm::MapVector<std::tuple<Operation *, const Site *, unsigned, StringRef>, Sighting> merged;
  for (const Sighting &seen : context.sightings) {
    const Fault &fault = *seen.fault;
    auto [entry, isNew] =
        merged.try_emplace({fault.site.op, fault.site.caller, fault.kind, fault.subject}, seen);
    AtomMask atoms = (entry->second.atoms | seen.atoms) & ~context.atoms.getOpaque();
    bool isSinkNeeded =
        entry->second.isSinkNeeded || (seen.isSinkNeeded && seen.sink.op == entry->second.sink.op);
    if (seen.isCertain && !entry->second.isCertain)
      entry->second = seen;
    else
      entry->second.isSinkNeeded = isSinkNeeded;
    entry->second.atoms = atoms;
  }
  for (const Sighting &seen : llvm::make_second_range(merged)) {
    SmallVector<Site, 3> sites = {seen.fault->site, seen.sink};
    if (const Event *root = getRoot(seen.fault->track); root && root->kind != Event::Declared)
      sites.push_back(root->site);
    if (seen.atoms)
      addFinding(context, Description(context, seen).write(), sites, findings);
  }
}

} // namespace shardopt::states
