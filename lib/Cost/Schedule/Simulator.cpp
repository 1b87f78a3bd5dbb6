#include "Cost/Schedule/Simulator.h"

#include "Cost/Schedule/Table.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <limits>
#include <numeric>

using namespace llvm;

namespace shardopt {
namespace {

/// Lets each rank run until it must wait, and wakes it when the rank that it waits for moves.
class Simulator {
public:
  Simulator(const Schedule &schedule, const PipelineCosts &costs, const ActionTable &table,
            Simulation &result, bool keepsTimeline)
      : schedule(schedule), costs(costs), table(table), result(result),
        keepsTimeline(keepsTimeline), ranks(schedule.ranks.size()) {
    result.ranks.resize(ranks.size());
    for (auto [rank, row] : zip_equal(ranks, schedule.ranks))
      rank.ends.reserve(row.size());
  }

  void run() {
    ready.assign(ranks.size(), 0);
    std::iota(ready.rbegin(), ready.rend(), 0);
    while (!ready.empty()) {
      int32_t rank = ready.pop_back_val();
      while (!isFinished(rank) &&
             (table[getNext(rank)].isTransfer() ? transfer(rank) : compute(rank)))
        ;
    }
    for (int32_t rank : seq(static_cast<int32_t>(ranks.size()))) {
      if (!isFinished(rank))
        return reportDeadlock(rank);
      result.time = std::max(result.time, ranks[rank].clock);
    }
  }

private:
  struct RankState {
    /// When each action that is done has ended.
    std::vector<double> ends;
    double clock = 0;
    double activationBytes = 0;
    int64_t inFlight = 0;
    SmallVector<int32_t> waiters;
  };

  ActionRef getNext(int32_t rank) const {
    return {rank, static_cast<int32_t>(ranks[rank].ends.size())};
  }
  bool isFinished(int32_t rank) const {
    return ranks[rank].ends.size() == schedule.ranks[rank].size();
  }
  bool isDone(ActionRef ref) const { return ref.index < getNext(ref.rank).index; }

  /// The indices of the actions that a rank posts next, together.
  iota_range<int32_t> getGroup(int32_t rank) const {
    ActionRef last = getNext(rank);
    while (table[last].joinsNext)
      ++last.index;
    return seq(getNext(rank).index, last.index + 1);
  }
  bool isPosted(ActionRef ref) const {
    return !isDone(ref) && ref.index <= *getGroup(ref.rank).rbegin();
  }

  void finish(int32_t rank, double begin, double end) {
    RankState &state = ranks[rank];
    if (keepsTimeline)
      result.timeline.push_back({getNext(rank), begin, end});
    state.ends.push_back(end);
    state.clock = std::max(state.clock, end);
    ready.append(state.waiters);
    state.waiters.clear();
  }

  bool wait(int32_t rank, ActionRef awaited) {
    ranks[awaited.rank].waiters.push_back(rank);
    return false;
  }

  /// Raises `begin` to when all that `ref` needs is there, or returns a need that is not done.
  std::optional<ActionRef> findOpenNeed(ActionRef ref, double &begin) const {
    std::optional<ActionRef> open;
    table.forEachNeed(table[ref], [&](ActionRef need, double delay) {
      if (isDone(need))
        begin = std::max(begin, ranks[need.rank].ends[need.index] + delay);
      else
        open = need;
    });
    return open;
  }

  bool compute(int32_t rank) {
    RankState &state = ranks[rank];
    double begin = state.clock;
    if (std::optional<ActionRef> need = findOpenNeed(getNext(rank), begin))
      return wait(rank, *need);
    const Action &action = table[getNext(rank)];
    const StageCost &cost = costs.stages[action.stage];
    Simulation::Rank &totals = result.ranks[rank];
    double time = 0;
    if (action.kind == ActionKind::Forward) {
      time = cost.forward;
      if (table.hasBackward) {
        totals.peakInFlight = std::max(totals.peakInFlight, ++state.inFlight);
        totals.peakActivationBytes =
            std::max(totals.peakActivationBytes, state.activationBytes += cost.activationBytes);
      }
    }
    if (action.kind == ActionKind::Backward || action.kind == ActionKind::BackwardInput)
      time += cost.backwardInput;
    if (action.kind == ActionKind::Backward || action.kind == ActionKind::BackwardWeight) {
      time += cost.backwardWeight;
      --state.inFlight;
      state.activationBytes -= cost.activationBytes;
    }
    totals.busy += time;
    finish(rank, begin, begin + time);
    return true;
  }

  /// The other end of a transfer, if the transfer cannot end without it.
  std::optional<ActionRef> getAwaitedMatch(ActionRef ref) const {
    const Action &action = table[ref];
    if (!action.isTransfer() || (action.isSend() && !schedule.blockingSends) ||
        isDone(table.getMatch(ref)))
      return std::nullopt;
    return table.getMatch(ref);
  }

  struct Wait {
    int32_t rank;
    ActionRef awaited;
  };

  /// A group ends as a whole, so all the groups that wait on each other's transfers end together.
  struct Meeting {
    /// Each rank in it, with the wait that drew it in.
    SmallMapVector<int32_t, Wait, 8> parties;
    double begin = 0;
    std::optional<Wait> obstacle;
  };

  Meeting convene(int32_t rank) const {
    Meeting meeting;
    meeting.parties.insert({rank, {}});
    for (size_t next = 0; next < meeting.parties.size(); ++next) {
      int32_t party = meeting.parties.begin()[next].first;
      meeting.begin = std::max(meeting.begin, ranks[party].clock);
      for (int32_t index : getGroup(party)) {
        std::optional<ActionRef> open = findOpenNeed({party, index}, meeting.begin);
        std::optional<ActionRef> match = getAwaitedMatch({party, index});
        if (open || (match && !isPosted(*match))) {
          meeting.obstacle = {party, open ? *open : *match};
          return meeting;
        }
        if (match)
          meeting.parties.insert({match->rank, {party, *match}});
      }
    }
    return meeting;
  }

  bool transfer(int32_t rank) {
    auto [parties, begin, obstacle] = convene(rank);
    if (obstacle)
      return wait(rank, obstacle->awaited);
    SmallVector<std::pair<int32_t, double>> ends;
    for (int32_t party : make_first_range(parties)) {
      for (int32_t index : getGroup(party)) {
        ActionRef match = table.getMatch({party, index});
        double time = table.findEdge(table[{party, index}])->transferTime;
        double end = begin;
        if (getAwaitedMatch({party, index}))
          end += time;
        else if (!table[{party, index}].isSend())
          end = std::max(end, ranks[match.rank].ends[match.index] + time);
        ends.emplace_back(party, end);
      }
    }
    for (auto [party, end] : ends)
      finish(party, begin, end);
    return true;
  }

  std::string spellGroup(int32_t rank) const {
    auto names = map_range(getGroup(rank), [&](int32_t at) { return table[{rank, at}].str(); });
    return getGroup(rank).size() == 1 ? *names.begin() : "the group [" + join(names, ", ") + "]";
  }

  void reportDeadlock(int32_t rank) {
    std::vector<Wait> path;
    std::vector<int64_t> positions(ranks.size(), -1);
    for (; positions[rank] < 0; rank = path.back().awaited.rank) {
      positions[rank] = std::ssize(path);
      Meeting meeting = convene(rank);
      path.push_back(meeting.obstacle.value_or(Wait{rank, getNext(rank)}));
      while (path.back().rank != rank)
        path.push_back(meeting.parties[path.back().rank]);
      std::reverse(path.begin() + positions[rank], path.end());
    }
    ScheduleFault fault{ScheduleFault::Deadlock, rank, "the schedule deadlocks: "};
    for (auto [waiter, awaited] : drop_begin(path, positions[rank])) {
      fault.text += formatv("rank {0} -> ", waiter);
      std::string state =
          awaited.rank == waiter ? "which it runs only later"
          : isPosted(awaited)
              ? formatv("which rank {0} has posted but cannot end", awaited.rank).str()
              : formatv("which rank {0} has not reached", awaited.rank).str();
      fault.notes.push_back({waiter, formatv("rank {0} waits in {1} for {2}, {3}", waiter,
                                             spellGroup(waiter), table[awaited].str(), state)});
    }
    fault.text += formatv("rank {0}, each waiting for the next", rank);
    if (fault.notes.size() == 1)
      fault.text = formatv("the schedule deadlocks: rank {0} waits for itself", rank);
    result.faults.push_back(std::move(fault));
  }

  const Schedule &schedule;
  const PipelineCosts &costs;
  const ActionTable &table;
  Simulation &result;
  bool keepsTimeline;
  std::vector<RankState> ranks;
  SmallVector<int32_t> ready;
};

} // namespace

PipelineCosts PipelineCosts::chain(int64_t stages, int64_t microBatches, StageCost each,
                                   double transferTime) {
  PipelineCosts costs{std::vector(stages, each), {}, microBatches};
  for (int32_t stage = 1; stage < stages; ++stage)
    costs.edges.push_back({stage - 1, stage, transferTime});
  return costs;
}

double Simulation::getIdleShare() const {
  double idle = 0;
  for (size_t rank : seq(ranks.size()))
    idle += getIdleShare(rank) / static_cast<double>(ranks.size());
  return idle;
}

Simulation simulate(const Schedule &schedule, const PipelineCosts &costs, bool keepsTimeline) {
  Simulation result;
  ActionTable table(schedule, costs, result.faults);
  if (result.faults.empty() || result.faults.front().kind != ScheduleFault::Malformed)
    Simulator(schedule, costs, table, result, keepsTimeline).run();
  return result;
}

std::optional<Schedule> orderTransfers(const Schedule &schedule, const PipelineCosts &costs) {
  Schedule bare = schedule;
  for (std::vector<Action> &row : bare.ranks)
    erase_if(row, std::mem_fn(&Action::isTransfer));
  Simulation run = simulate(bare, costs, /*keepsTimeline=*/true);
  if (!run.faults.empty())
    return std::nullopt;
  // Both ends of each transfer take their place from one order of everything.
  stable_sort(run.timeline, [](auto &a, auto &b) { return a.end < b.end; });
  ActionTable table(bare, costs, run.faults);
  Schedule ordered = bare;
  for (std::vector<Action> &row : ordered.ranks)
    row.clear();
  for (const TimedAction &timed : run.timeline) {
    ordered.ranks[timed.action.rank].push_back(table[timed.action]);
    for (const Action &send : table.listSends(table[timed.action])) {
      ordered.ranks[timed.action.rank].push_back(send);
      ordered.ranks[table.getRank(send.peer)].push_back(send.getPartner());
    }
  }
  return ordered;
}

std::vector<int64_t> balanceStages(ArrayRef<double> costs, int64_t stages) {
  int64_t count = std::ssize(costs);
  if (stages < 1 || count < stages)
    return {};
  std::vector<double> sums(count + 1);
  std::partial_sum(costs.begin(), costs.end(), sums.begin() + 1);
  auto fits = [&](double limit) {
    int64_t end = 0;
    for (int64_t stage = 0; stage < stages; ++stage)
      for (int64_t begin = end; end < count && sums[end + 1] - sums[begin] <= limit;)
        ++end;
    return end == count;
  };
  double low = 0, limit = sums.back();
  for (int step = 0; step < std::numeric_limits<double>::digits; ++step)
    (fits(std::midpoint(low, limit)) ? limit : low) = std::midpoint(low, limit);

  // Within that limit, the least sum of squares is the most even.
  constexpr double kNever = std::numeric_limits<double>::infinity();
  std::vector<double> best(count + 1, kNever);
  best[0] = 0;
  std::vector<std::vector<int32_t>> starts(stages, std::vector<int32_t>(count + 1));
  for (int64_t stage : seq(stages)) {
    for (int64_t end = count; end >= 0; --end) {
      best[end] = kNever;
      for (int64_t begin = end - 1; begin >= 0 && sums[end] - sums[begin] <= limit; --begin) {
        double cost = sums[end] - sums[begin];
        if (best[begin] + cost * cost < best[end]) {
          best[end] = best[begin] + cost * cost;
          starts[stage][end] = static_cast<int32_t>(begin);
        }
      }
    }
  }
  std::vector<int64_t> borders(stages);
  for (int64_t stage = stages - 1, end = count; stage >= 0; --stage)
    end = borders[stage] = starts[stage][end];
  return borders;
}

} // namespace shardopt
