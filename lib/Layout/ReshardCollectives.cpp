// Resharding by standard collectives.
//
// Each dimension's index is written in digits fine enough that both layouts give every digit
// either to one axis or to no axis. Slicing gives a digit an axis, gathering takes it away, an
// all-to-all passes an axis from one digit to another, and a permute renames axes. Doing them in
// the order slice, reduce, all-to-all, permute, gather keeps the tensor small while it travels.

#include "Layout/ReshardStrategies.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/SmallVectorExtras.h"

#include <array>
#include <numeric>

using namespace llvm;

namespace shardopt {
namespace {

/// When a digit has an axis: now, in the target, after the next step, and at a saved moment.
enum Role : uint8_t { Have, Want, Next, Saved };

struct Digit {
  unsigned dim;
  int64_t size;
  std::array<Cut, 4> axes;

  bool has(Role role) const { return axes[role].isAxis(); }
  bool isToSlice() const { return !has(Have) && has(Want); }
  bool isToGather() const { return has(Have) && !has(Want); }
  bool isSpare() const { return !has(Have) && !has(Want); }
  bool isMisplaced() const { return has(Have) && has(Want) && axes[Have] != axes[Want]; }
};

using Digits = SmallVector<Digit, 8>;
using DigitFilter = function_ref<bool(const Digit &)>;

Cuts withRest(const Split &split, int64_t size) {
  Cuts cuts(split.getCuts());
  appendCut(cuts, Cut::segments(size / countPieces(cuts)));
  return cuts;
}

bool appendDigits(Digits &digits, unsigned dim, const Split &from, const Split &to, int64_t size) {
  Cuts haves = withRest(from, size), wants = withRest(to, size);
  for (Cut *have = haves.begin(), *want = wants.begin(); have != haves.end();) {
    int64_t part = std::gcd(have->size, want->size);
    if (part == 1)
      return false;
    digits.push_back({dim, part, {have->major(part), want->major(part)}});
    *have = have->minor(have->size / part);
    *want = want->minor(want->size / part);
    have += have->size == 1;
    want += want->size == 1;
  }
  return true;
}

class Planner {
public:
  explicit Planner(const ReshardTask &task)
      : task(&task), pending(task.reduced), plan(task.from.getLocalShape(task.shape)) {
    for (auto [dim, size] : enumerate(task.shape))
      appendDigits(digits, dim, task.from[dim], task.to[dim], size);
    align();
  }

  ReshardPlan run() {
    Cuts busy = getBusyAxes(Have);
    busy.append(pending);
    chooseWanted([&](Cut axis) { return !overlapsAny(axis, busy); });
    slice();
    if (pending.empty())
      return move();

    chooseWanted(
        [&](Cut axis) { return any_of(pending, [&](Cut c) { return c.contains(axis); }); });
    Cuts left = subtractAxes(pending, getAxes(Next));
    Planner scattered = *this;
    reduce();
    if (left.empty() || all_of(digits, [](const Digit &digit) { return isSettled(digit); }))
      return move();
    // More must travel anyway, so an all-reduce's second half can be merged into that.
    scattered.lend(left, [](const Digit &digit) { return digit.isToSlice(); });
    scattered.lend(left, [](const Digit &digit) { return digit.isSpare(); });
    scattered.reduce();
    return cheaper(move(), scattered.move());
  }

private:
  static bool isSettled(const Digit &digit) {
    return digit.isSpare() || digit.axes[Have] == digit.axes[Want];
  }

  ReshardPlan cheaper(ReshardPlan first, ReshardPlan second) const {
    return std::move(second.isCheaperThan(first, task->elementBytes) ? second : first);
  }

  Cuts getAxes(Role role, DigitFilter filter = nullptr) const {
    Cuts axes;
    for (const Digit &digit : digits)
      if (digit.has(role) && (!filter || filter(digit)))
        axes.push_back(digit.axes[role]);
    return axes;
  }

  Cuts getBusyAxes(Role role) const {
    Cuts axes = getAxes(role);
    axes.append(task->fixed);
    return axes;
  }

  LocalShape getLocalShape() const {
    LocalShape shape(task->shape.size(), 1);
    for (const Digit &digit : digits)
      shape[digit.dim] *= digit.has(Have) ? 1 : digit.size;
    return shape;
  }

  void splitDigit(unsigned index, int64_t majorSize) {
    Digit minor = digits[index], &major = digits[index];
    if (majorSize == major.size)
      return;
    major.size = majorSize;
    minor.size /= majorSize;
    for (auto [high, low] : zip(major.axes, minor.axes)) {
      if (high.isAxis()) {
        high = high.major(major.size);
        low = low.minor(minor.size);
      }
    }
    digits.insert(digits.begin() + index + 1, minor);
  }

  /// Splits a digit if one of its axes has an end of `other` strictly inside it.
  bool splitAt(Cut other) {
    for (auto [index, digit] : enumerate(digits)) {
      for (Cut axis : digit.axes) {
        if (!axis.overlaps(other))
          continue;
        int64_t top = axis.stride * axis.size;
        for (int64_t end : {int64_t{other.stride}, other.stride * other.size}) {
          if (axis.stride < end && end < top && end % axis.stride == 0 && top % end == 0) {
            splitDigit(index, top / end);
            return true;
          }
        }
      }
    }
    return false;
  }

  /// Splits digits until axes that overlap are equal, as far as their sizes allow.
  void align(Role other = Want) {
    for (bool changed = true; changed;) {
      Cuts all = pending;
      for (Role role : {Have, other})
        all.append(getAxes(role));
      changed = any_of(all, [&](Cut axis) { return splitAt(axis); });
    }
  }

  void chooseWanted(function_ref<bool(Cut)> isAvailable) {
    for (Digit &digit : digits)
      if (digit.isToSlice() && isAvailable(digit.axes[Want]))
        digit.axes[Next] = digit.axes[Want];
  }

  /// Takes parts of `pool` as the next axes of digits that have none yet.
  void lend(Cuts &pool, DigitFilter filter) {
    for (unsigned index = 0; index < digits.size(); ++index) {
      if (digits[index].has(Next) || !filter(digits[index]))
        continue;
      for (Cut &axis : pool) {
        int64_t part = std::gcd(axis.size, digits[index].size);
        if (part == 1)
          continue;
        splitDigit(index, part);
        digits[index].axes[Next] = axis.major(part);
        axis = axis.minor(axis.size / part);
        break;
      }
    }
  }

  SmallVector<unsigned> findDigits(DigitFilter filter) const {
    return filter_to_vector(seq<unsigned>(digits.size()),
                            [&](unsigned index) { return filter(digits[index]); });
  }

  SmallVector<unsigned> findLocalDigits() const {
    return findDigits([](const Digit &digit) { return !digit.has(Have); });
  }

  /// Whether `chosen` are, in order, the most major local digits of one dimension.
  bool areLeading(ArrayRef<unsigned> chosen) const {
    SmallVector<unsigned> local = findDigits(
        [&](const Digit &digit) { return !digit.has(Have) && digit.dim == digits[chosen[0]].dim; });
    return ArrayRef(local).take_front(chosen.size()) == chosen;
  }

  SmallVector<unsigned> bringForward(ArrayRef<unsigned> chosen) const {
    SmallVector<unsigned> order(chosen);
    copy_if(findLocalDigits(), std::back_inserter(order),
            [&](unsigned index) { return !is_contained(chosen, index); });
    return order;
  }

  void rearrange(ArrayRef<unsigned> before, ArrayRef<unsigned> after, ArrayRef<int64_t> shape) {
    ReshardStep step(ReshardStep::Rearrange, shape);
    for (unsigned index : before)
      step.view.push_back(digits[index].size);
    for (unsigned index : after)
      step.order.push_back(find(before, index) - before.begin());
    plan.append(std::move(step));
  }

  /// One collective that gives the digits `cut` their next axes, and takes the axes of `joined`.
  /// A collective works on the major end of one dimension, so other digits are brought there.
  void collect(ReshardStep::Kind kind, ArrayRef<unsigned> cut, ArrayRef<unsigned> joined) {
    if (cut.empty() && joined.empty())
      return;
    ReshardStep step(kind, {});
    for (unsigned index : cut.empty() ? joined : cut)
      appendCut(step.axes, digits[index].axes[cut.empty() ? Have : Next]);
    int64_t count = countDevices(step.axes);

    bool cutsInPlace = cut.empty() || areLeading(cut);
    SmallVector<unsigned> before = findLocalDigits(), after = bringForward(cut);
    for (unsigned index : cut)
      digits[index].axes[Have] = std::exchange(digits[index].axes[Next], Cut());
    step.shape = getLocalShape();
    if (!cutsInPlace) {
      LocalShape stacked = step.shape;
      stacked[0] *= count;
      rearrange(before, after, stacked);
    } else if (!cut.empty()) {
      step.splitDim = digits[cut[0]].dim;
    }

    for (unsigned index : joined)
      digits[index].axes[Have] = Cut();
    bool joinsInPlace = joined.empty() || areLeading(joined);
    if (!joined.empty()) {
      step.concatDim = joinsInPlace ? digits[joined[0]].dim : 0;
      step.shape[step.concatDim] *= count;
    }
    plan.append(std::move(step));
    if (!joinsInPlace)
      rearrange(bringForward(joined), findLocalDigits(), getLocalShape());
  }

  void slice() {
    for (unsigned dim = 0; dim < task->shape.size(); ++dim)
      collect(ReshardStep::AllSlice,
              findDigits([&](const Digit &digit) { return digit.dim == dim && digit.has(Next); }),
              {});
  }

  void reduce() {
    Cuts left = subtractAxes(pending, getAxes(Next));
    collect(ReshardStep::ReduceScatter,
            findDigits([](const Digit &digit) { return digit.has(Next); }), {});
    if (!left.empty())
      plan.append({ReshardStep::AllReduce, plan.getShape(), left});
    pending.clear();
  }

  void allToAll() {
    align(Next);
    SmallVector<unsigned> cut = findDigits([](const Digit &digit) { return digit.has(Next); });
    SmallVector<unsigned> joined = map_to_vector(cut, [&](unsigned index) {
      return findDigits(
          [&](const Digit &digit) { return digit.axes[Have] == digits[index].axes[Next]; })[0];
    });
    collect(ReshardStep::AllToAll, cut, joined);
  }

  void gather() {
    collect(ReshardStep::AllGather, {},
            findDigits([](const Digit &digit) { return digit.isToGather(); }));
  }

  /// Renames every digit's axis to its next one.
  void permute() {
    auto differs = [](const Digit &digit) { return digit.axes[Have] != digit.axes[Next]; };
    Cuts haves = getAxes(Have, differs), nexts = getAxes(Next, differs), used = haves;
    used.append(nexts);
    ReshardStep step(ReshardStep::Permute, plan.getShape(),
                     spanAxes(*task->mesh, used, subtractAxes(getBusyAxes(Have), haves)));
    // Replicas are paired off in order.
    haves.append(subtractAxes(step.axes, haves));
    nexts.append(subtractAxes(step.axes, nexts));
    for (int64_t position = 0; position < countDevices(step.axes); ++position) {
      int64_t piece = indexInGroup(nexts, deviceInGroup(step.axes, 0, position));
      step.sources.push_back(indexInGroup(step.axes, deviceInGroup(haves, 0, piece)));
    }
    if (!is_sorted(step.sources))
      plan.append(std::move(step));
    for (Digit &digit : digits)
      digit.axes[Have] = std::exchange(digit.axes[Next], Cut());
  }

  /// Extends `start`, which ends at the saved axes, to the present axes by direct sends.
  std::optional<ReshardPlan> exchange(ReshardPlan start) const {
    SmallVector<Split> from, to;
    ReshardTask direct = *task;
    direct.shape.clear();
    for (const Digit &digit : digits) {
      direct.shape.push_back(digit.size);
      from.emplace_back(digit.axes[Saved]);
      to.emplace_back(digit.axes[Have]);
    }
    direct.from = Layout(from);
    direct.to = Layout(to);
    std::optional<ReshardStep> step = planExchange(direct, kOptionalExchange);
    if (!step)
      return std::nullopt;
    start.reshape(direct.from.getLocalShape(direct.shape));
    start.append(std::move(*step));
    start.reshape(getLocalShape());
    return start;
  }

  /// Finishes a plan in which nothing is left to reduce.
  ReshardPlan move() {
    align();
    Cuts busy = getBusyAxes(Have);
    chooseWanted([&](Cut axis) { return !overlapsAny(axis, busy); });
    slice();
    Cuts leaving = getAxes(Have, [](const Digit &digit) { return digit.isToGather(); });
    if (any_of(digits, [&](const Digit &digit) {
          return digit.isMisplaced() ||
                 (digit.isToSlice() && !is_contained(leaving, digit.axes[Want]));
        }))
      return moveByRenaming(leaving);
    chooseWanted([](Cut) { return true; });
    allToAll();
    gather();
    return plan;
  }

  /// Axes must be renamed anyway, so until then any axis serves for any digit.
  ReshardPlan moveByRenaming(Cuts leaving) {
    auto isToSlice = [](const Digit &digit) { return digit.isToSlice(); };
    Cuts idle = subtractAxes(task->mesh->getCuts(), getBusyAxes(Have));
    lend(idle, isToSlice);
    slice();

    ReshardPlan sliced = plan;
    for (Digit &digit : digits)
      digit.axes[Saved] = digit.axes[Have];
    lend(leaving, isToSlice);
    bool passesAxes = !getAxes(Next).empty();
    allToAll();

    Cuts wanted = getBusyAxes(Want);
    for (Digit &digit : digits) {
      bool stays = digit.isToGather() && !overlapsAny(digit.axes[Have], wanted);
      digit.axes[Next] = stays ? digit.axes[Have] : digit.has(Want) ? digit.axes[Want] : Cut();
    }
    idle = subtractAxes(task->mesh->getCuts(), getBusyAxes(Next));
    lend(idle, [](const Digit &digit) { return digit.isToGather(); });
    permute();

    // An all-to-all and a permute send most elements twice. Direct sends need more launches.
    if (passesAxes)
      if (std::optional<ReshardPlan> direct = exchange(std::move(sliced)))
        plan = cheaper(std::move(plan), std::move(*direct));
    gather();
    return plan;
  }

  const ReshardTask *task;
  Digits digits;
  Cuts pending;
  ReshardPlan plan;
};

} // namespace

bool haveCommonDigits(const Split &from, const Split &to, int64_t size) {
  Digits digits;
  return from.isRegular() && to.isRegular() && appendDigits(digits, 0, from, to, size);
}

ReshardPlan planCollectives(const ReshardTask &task) { return Planner(task).run(); }

} // namespace shardopt
