// Chooses between collectives and direct sends, and reduces padding, unequal segments and pending
// reductions to the cases that those two handle.

#include "Layout/ReshardStrategies.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"

#include <unordered_map>

using namespace llvm;

namespace shardopt {
namespace {

constexpr size_t kMaxCachedPlans = 512;

/// Whether the pieces of two splits are the same, whichever devices hold them.
bool haveSamePieces(const Split &first, const Split &second) {
  auto getPattern = [](const Split &split) {
    SmallVector<std::pair<bool, int64_t>> pattern;
    for (Cut cut : split.getCuts()) {
      if (pattern.empty() || pattern.back().first != cut.isAxis())
        pattern.emplace_back(cut.isAxis(), 1);
      pattern.back().second *= cut.size;
    }
    return pattern;
  };
  return first.getWeights() == second.getWeights() && first.getPadding() == second.getPadding() &&
         getPattern(first) == getPattern(second);
}

/// Copies between a whole dimension and the pieces of `split` laid end to end.
ReshardStep stackPieces(ArrayRef<int64_t> inputShape, unsigned dim, const Split &split,
                        int64_t size, bool unstack) {
  int64_t localSize = split.getLocalSize(size);
  SmallVector<Run> runs;
  for (int64_t piece = 0; piece < split.getCount(); ++piece) {
    for (Run run : split.getRuns(size, deviceInGroup(split.getAxes(), 0, piece))) {
      run.localBegin += piece * localSize;
      if (!runs.empty() && runs.back().globalBegin + runs.back().length == run.globalBegin &&
          runs.back().localBegin + runs.back().length == run.localBegin)
        runs.back().length += run.length;
      else
        runs.push_back(run);
    }
  }
  ReshardStep step(ReshardStep::Exchange, inputShape);
  step.shape[dim] = unstack ? size : localSize * split.getCount();
  for (Run run : runs) {
    std::vector<int64_t> origin(inputShape.size());
    BlockMove &move = step.localMoves.emplace_back(BlockMove{step.shape, origin, origin});
    move.sizes[dim] = run.length;
    move.from[dim] = unstack ? run.localBegin : run.globalBegin;
    move.to[dim] = unstack ? run.globalBegin : run.localBegin;
  }
  return step;
}

/// Whether a dimension is plain on both sides once its pieces are laid end to end.
bool isStackable(const Split &from, const Split &to) {
  return from.isWhole() || to.isWhole() ||
         (haveSamePieces(from, to) &&
          haveCommonDigits(Split(from.getAxes()), Split(to.getAxes()), from.getCount()));
}

/// Needs every dimension to be stackable or to have common digits.
ReshardPlan planStacked(const ReshardTask &task) {
  ReshardPlan plan(task.from.getLocalShape(task.shape));
  ReshardTask stacked = task;
  SmallVector<unsigned> toUnstack;
  for (auto [dim, size] : enumerate(task.shape)) {
    const Split &from = task.from[dim], &to = task.to[dim];
    if (haveCommonDigits(from, to, size))
      continue;
    const Split &split = from.isWhole() ? to : from;
    stacked.shape[dim] = split.getLocalSize(size) * split.getCount();
    stacked.from = stacked.from.withSplit(dim, Split(from.getAxes()));
    stacked.to = stacked.to.withSplit(dim, Split(to.getAxes()));
    if (from.isWhole())
      plan.append(stackPieces(plan.getShape(), dim, to, size, /*unstack=*/false));
    if (to.isWhole())
      toUnstack.push_back(dim);
  }
  plan.append(planCollectives(stacked));
  for (unsigned dim : toUnstack)
    plan.append(stackPieces(plan.getShape(), dim, task.from[dim], task.shape[dim], true));
  return plan;
}

ReshardPlan planAllReduce(const ReshardTask &task) {
  ReshardPlan plan(task.from.getLocalShape(task.shape));
  if (!task.reduced.empty())
    plan.append({ReshardStep::AllReduce, plan.getShape(), task.reduced});
  return plan;
}

std::optional<ReshardPlan> planDirect(const ReshardTask &task, ExchangeLimits limits) {
  std::optional<ReshardPlan> best;
  for (bool equalBlocks : {false, true}) {
    std::optional<ReshardStep> exchange =
        planExchange(task, equalBlocks ? kOptionalExchange : limits, equalBlocks);
    if (!exchange)
      break;
    ReshardPlan plan = planAllReduce(task);
    plan.append(std::move(*exchange));
    if (!best || plan.isCheaperThan(*best, task.elementBytes))
      best = std::move(plan);
  }
  return best;
}

/// Whether the two layouts divide every mesh axis at boundaries that nest.
bool doAxesNest(const ReshardTask &task) {
  auto nest = [](int64_t a, int64_t b) { return a % b == 0 || b % a == 0; };
  for (Cut have : task.from.getAxes())
    for (Cut want : task.to.getAxes())
      for (int64_t end : {int64_t{have.stride}, have.stride * have.size})
        if (!nest(end, want.stride) || !nest(end, want.stride * want.size))
          return false;
  return true;
}

ReshardPlan planStatic(const ReshardTask &task) {
  bool isRegular = doAxesNest(task);
  Layout between = task.from;
  for (auto [dim, size] : enumerate(task.shape)) {
    const Split &from = task.from[dim], &to = task.to[dim];
    if (from == to || haveCommonDigits(from, to, size))
      continue;
    isRegular = false;
    if (!isStackable(from, to))
      between = between.withSplit(dim, Split());
  }
  if (isRegular)
    return planStacked(task);

  if (between == task.from) {
    std::optional<ReshardPlan> direct = planDirect(task, kOptionalExchange);
    ReshardPlan stacked = planStacked(task);
    return direct && direct->isCheaperThan(stacked, task.elementBytes) ? *direct : stacked;
  }
  if (std::optional<ReshardPlan> direct = planDirect(task, kNeededExchange))
    return *direct;
  ReshardTask first = task, second = task;
  first.to = second.from = between;
  second.reduced.clear();
  ReshardPlan plan = planStacked(first);
  plan.append(planStacked(second));
  return plan;
}

/// Without sizes nothing can be rearranged, so each dimension is gathered and sliced in place.
std::optional<ReshardPlan> planDynamic(const ReshardTask &task) {
  Layout now = task.from;
  ReshardPlan plan = planAllReduce(task);
  for (ReshardStep::Kind kind : {ReshardStep::AllGather, ReshardStep::AllSlice}) {
    for (unsigned dim = 0; dim < now.getRank(); ++dim) {
      const Split &from = task.from[dim], &to = task.to[dim];
      if (from == to)
        continue;
      if (!from.isPlain() || !to.isPlain())
        return std::nullopt;
      auto [fromRest, toRest] = llvm::mismatch(from.getCuts(), to.getCuts());
      bool gathers = kind == ReshardStep::AllGather;
      ArrayRef<Cut> axes =
          gathers ? ArrayRef(fromRest, from.getCuts().end()) : ArrayRef(toRest, to.getCuts().end());
      now = now.withSplit(dim, gathers ? Split(from.getCuts().drop_back(axes.size())) : to);
      ReshardStep step(kind, now.getLocalShape(task.shape), axes);
      step.splitDim = step.concatDim = dim;
      if (!axes.empty())
        plan.append(std::move(step));
    }
  }
  return plan;
}

/// The axes over which a reduction can simply stay pending.
Cuts findKeptAxes(const Layout &from, const Layout &to) {
  if (from.getCombiner() != to.getCombiner())
    return {};
  Cuts kept;
  for (Cut have : from.getPartialAxes()) {
    for (Cut want : to.getPartialAxes()) {
      int64_t low = std::max(have.stride, want.stride);
      int64_t high = std::min(have.stride * have.size, want.stride * want.size);
      Cut common{high / low, static_cast<int32_t>(low), have.meshAxis};
      if (high > low && high % low == 0 && have.contains(common) && want.contains(common))
        kept.push_back(common);
    }
  }
  return kept;
}

Layout normalizeSplits(const Layout &layout, ArrayRef<int64_t> shape) {
  SmallVector<Split, 4> splits;
  for (auto [split, size] : zip_equal(layout.getSplits(), shape))
    splits.push_back(split.normalize(size));
  return Layout(splits);
}

struct Request {
  Mesh mesh;
  Layout from, to;
  LocalShape shape;
  int64_t elementBytes;
  Cuts closedAxes;

  friend bool operator==(const Request &, const Request &) = default;
};

struct RequestHash {
  size_t operator()(const Request &request) const {
    return hash_combine(request.from, request.to, ArrayRef(request.shape));
  }
};

std::shared_ptr<const ReshardPlan> planAfresh(const Request &request) {
  const auto &[mesh, from, to, shape, elementBytes, closedAxes] = request;
  Cuts kept = findKeptAxes(from, to);
  ReshardTask task{&mesh,
                   normalizeSplits(from, shape),
                   normalizeSplits(to, shape),
                   shape,
                   subtractAxes(from.getPartialAxes(), kept),
                   kept,
                   elementBytes};
  task.fixed.append(closedAxes);
  std::optional<ReshardPlan> plan;
  if (is_contained(shape, kDynamicSize))
    plan = planDynamic(task);
  else if (is_contained(shape, 0))
    plan.emplace(from.getLocalShape(shape)).reshape(to.getLocalShape(shape));
  else
    plan = planStatic(task);
  if (!plan)
    return nullptr;
  if (Cuts added = subtractAxes(to.getPartialAxes(), kept); !added.empty())
    plan->append({ReshardStep::KeepFirst, plan->getShape(), added});
  return std::make_shared<ReshardPlan>(std::move(*plan));
}

} // namespace

void ReshardPlan::append(ReshardStep step) {
  double input = countWholeElements(getShape());
  auto group = static_cast<double>(countDevices(step.axes));
  auto launch = [&](double elements) {
    sentElements += elements;
    ++launches;
  };
  switch (step.kind) {
  case ReshardStep::AllGather:
    launch(input * (group - 1));
    break;
  case ReshardStep::AllToAll:
  case ReshardStep::ReduceScatter:
    launch(input * (group - 1) / group);
    break;
  case ReshardStep::AllReduce:
    launch(2 * input * (group - 1) / group);
    break;
  case ReshardStep::Permute:
    launch(input);
    break;
  default:
    for (const SendRound &round : step.rounds)
      launch(countWholeElements(round.shape));
  }
  steps.push_back(std::move(step));
}

void ReshardPlan::append(const ReshardPlan &rest) {
  for (const ReshardStep &step : rest.steps)
    append(step);
}

void ReshardPlan::reshape(ArrayRef<int64_t> shape) {
  if (shape == getShape())
    return;
  if (!steps.empty() && steps.back().kind == ReshardStep::Rearrange) {
    steps.back().shape.assign(shape);
    return;
  }
  ReshardStep step(ReshardStep::Rearrange, shape);
  step.view = step.shape;
  append_range(step.order, seq<int64_t>(shape.size()));
  append(std::move(step));
}

bool ReshardPlan::isCheaperThan(const ReshardPlan &other, int64_t elementBytes) const {
  auto getCost = [&](const ReshardPlan &plan) {
    return std::pair(plan.sentElements * static_cast<double>(elementBytes) +
                         static_cast<double>(plan.launches) * kLaunchBytes,
                     // Without communication, the shorter plan is the one that copies less.
                     plan.launches == 0 ? plan.steps.size() : 0);
  };
  return getCost(*this) < getCost(other);
}

std::shared_ptr<const ReshardPlan> planReshard(const Mesh &mesh, const Layout &from,
                                               const Layout &to, ArrayRef<int64_t> shape,
                                               int64_t elementBytes, ArrayRef<Cut> closedAxes) {
  thread_local std::unordered_map<Request, std::shared_ptr<const ReshardPlan>, RequestHash> cache;
  if (cache.size() == kMaxCachedPlans)
    cache.clear();
  auto [entry, isNew] =
      cache.try_emplace({mesh, from, to, LocalShape(shape), elementBytes, Cuts(closedAxes)});
  if (isNew)
    entry->second = planAfresh(entry->first);
  return entry->second;
}

} // namespace shardopt
