#include "Cost/Schedule/Table.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/Support/FormatVariadic.h"

#include <map>

using namespace llvm;

namespace shardopt {

/// A table for another pipeline has a fault in every entry.
static constexpr size_t kMaxFaults = 10;

static bool isForward(ActionKind kind) {
  return kind == ActionKind::Forward || kind == ActionKind::SendForward ||
         kind == ActionKind::ReceiveForward;
}

static unsigned getSlot(ActionKind kind) {
  return kind == ActionKind::Forward ? 0 : kind == ActionKind::BackwardWeight ? 2 : 1;
}

ActionTable::TransferKey ActionTable::getKey(const Action &transfer) {
  return {static_cast<uint8_t>(transfer.kind), transfer.stage, transfer.microBatch, transfer.peer};
}

ActionTable::ActionTable(const Schedule &schedule, const PipelineCosts &costs,
                         std::vector<ScheduleFault> &faults)
    : schedule(schedule), costs(costs), faults(faults),
      computations(costs.stages.size() * costs.microBatches, {-1, -1, -1}),
      inputs(costs.stages.size()), outputs(costs.stages.size()) {
  if (schedule.ranks.empty()) {
    fail(-1, "the schedule has no ranks");
    return;
  }
  for (const StageEdge &edge : costs.edges) {
    outputs[edge.from].push_back(&edge);
    inputs[edge.to].push_back(&edge);
  }
  for (int32_t rank : seq(static_cast<int32_t>(schedule.ranks.size())))
    for (int32_t index : seq(static_cast<int32_t>(schedule.ranks[rank].size())))
      enter({rank, index});
  if (faults.empty())
    checkComplete();
  if (faults.empty() && hasTransfers)
    matchTransfers();
}

void ActionTable::fail(int32_t rank, const Twine &text) {
  if (faults.size() < kMaxFaults)
    faults.push_back({ScheduleFault::Malformed, rank, text.str()});
}

void ActionTable::enter(ActionRef ref) {
  const Action &action = (*this)[ref];
  auto refuse = [&](const Twine &why) {
    fail(ref.rank, "rank " + Twine(ref.rank) + " runs " + action.str() + why);
  };
  if (action.stage >= std::ssize(costs.stages))
    return refuse(", but the last stage is " + Twine(costs.stages.size() - 1));
  if (action.microBatch >= costs.microBatches)
    return refuse(", but the last micro-batch is " + Twine(costs.microBatches - 1));
  if (getRank(action.stage) != ref.rank)
    return refuse(", but that stage belongs to rank " + Twine(getRank(action.stage)));
  hasBackward |= !isForward(action.kind);
  if (action.isTransfer()) {
    hasTransfers = true;
    if (!findEdge(action) || getRank(action.peer) == ref.rank)
      refuse(", but the program passes no such value between two ranks");
    else if (!transfers.try_emplace(getKey(action), ref.index).second)
      refuse(" twice");
    return;
  }
  std::array<int32_t, 3> &slots =
      computations[action.stage * costs.microBatches + action.microBatch];
  bool isRepeat = std::exchange(slots[getSlot(action.kind)], ref.index) >= 0;
  if (action.kind == ActionKind::Backward)
    isRepeat |= std::exchange(slots[2], ref.index) >= 0;
  if (isRepeat)
    refuse(", which repeats work that it has done");
}

ActionRef ActionTable::find(const Action &action) const {
  int32_t index = action.isTransfer()
                      ? transfers.lookup_or(getKey(action), -1)
                      : computations[action.stage * costs.microBatches + action.microBatch]
                                    [getSlot(action.kind)];
  return {index < 0 ? -1 : getRank(action.stage), index};
}

const StageEdge *ActionTable::findEdge(const Action &transfer) const {
  bool isOutput = isForward(transfer.kind) == transfer.isSend();
  for (const StageEdge *edge : (isOutput ? outputs : inputs)[transfer.stage])
    if ((isOutput ? edge->to : edge->from) == transfer.peer)
      return edge;
  return nullptr;
}

SmallVector<Action, 2> ActionTable::listSends(const Action &computation) const {
  SmallVector<Action, 2> sends;
  if (computation.kind == ActionKind::BackwardWeight)
    return sends;
  bool forward = isForward(computation.kind);
  for (const StageEdge *edge : (forward ? outputs : inputs)[computation.stage])
    if (getRank(edge->from) != getRank(edge->to))
      sends.push_back({forward ? ActionKind::SendForward : ActionKind::SendBackward, false,
                       computation.stage, computation.microBatch, forward ? edge->to : edge->from});
  return sends;
}

void ActionTable::checkComplete() {
  struct Gap {
    Action first;
    int64_t count = 0;
  };
  std::map<int32_t, Gap> gaps;
  auto require = [&](const Action &action) {
    if (find(action).rank >= 0)
      return true;
    ++gaps.try_emplace(getRank(action.stage), Gap{action}).first->second.count;
    return false;
  };
  auto requireWithTransfers = [&](const Action &computation) {
    if (hasTransfers)
      for (const Action &send : listSends(computation)) {
        require(send);
        require(send.getPartner());
      }
    return require(computation);
  };
  for (int32_t stage : seq(static_cast<int32_t>(costs.stages.size()))) {
    for (int32_t batch : seq(static_cast<int32_t>(costs.microBatches))) {
      requireWithTransfers({ActionKind::Forward, false, stage, batch});
      if (hasBackward && requireWithTransfers({ActionKind::Backward, false, stage, batch}))
        require({ActionKind::BackwardWeight, false, stage, batch});
    }
  }
  for (const auto &[rank, gap] : gaps)
    fail(rank, formatv("rank {0} never runs {1}{2}", rank, gap.first.str(),
                       gap.count > 1 ? formatv(", nor {0} more", gap.count - 1).str() : ""));
}

void ActionTable::matchTransfers() {
  struct Channel {
    std::vector<ActionRef> sends, receives;
  };
  std::map<std::pair<int32_t, int32_t>, Channel> channels;
  for (int32_t rank : seq(static_cast<int32_t>(schedule.ranks.size()))) {
    matches.emplace_back(schedule.ranks[rank].size());
    for (auto [index, action] : enumerate(schedule.ranks[rank])) {
      ActionRef ref{rank, static_cast<int32_t>(index)};
      if (action.isSend())
        channels[{rank, getRank(action.peer)}].sends.push_back(ref);
      else if (action.isTransfer())
        channels[{getRank(action.peer), rank}].receives.push_back(ref);
    }
  }
  for (const Channel &channel : make_second_range(channels)) {
    bool isCrossed = false;
    for (auto [send, next] : zip_equal(channel.sends, channel.receives)) {
      ActionRef meant = find((*this)[send].getPartner());
      ActionRef receive = schedule.taggedMessages ? meant : next;
      matches[send.rank][send.index] = receive;
      matches[receive.rank][receive.index] = send;
      if (receive.index == meant.index || std::exchange(isCrossed, true) ||
          faults.size() >= kMaxFaults)
        continue;
      faults.push_back(
          {ScheduleFault::CrossedMessages,
           receive.rank,
           formatv("{0} on rank {1} gets the message that is meant for {2}", (*this)[receive].str(),
                   receive.rank, (*this)[meant].str()),
           {{send.rank,
             formatv("rank {0} posts {1} before {2}, and messages without tags pair up in order",
                     send.rank, (*this)[send].str(), (*this)[receive].getPartner().str())}}});
    }
  }
}

void ActionTable::forEachNeed(const Action &action,
                              function_ref<void(ActionRef, double)> visit) const {
  bool forward = isForward(action.kind);
  auto findComputation = [&](ActionKind kind, int32_t stage) {
    return find({kind, false, stage, action.microBatch});
  };
  ActionKind pass = forward ? ActionKind::Forward : ActionKind::BackwardInput;
  if (action.isSend() || action.kind == ActionKind::BackwardWeight)
    return visit(findComputation(pass, action.stage), 0);
  if (action.isTransfer())
    return;
  if (!forward)
    visit(findComputation(ActionKind::Forward, action.stage), 0);
  for (const StageEdge *edge : (forward ? inputs : outputs)[action.stage]) {
    int32_t source = forward ? edge->from : edge->to;
    bool travels = getRank(edge->from) != getRank(edge->to);
    if (travels && hasTransfers)
      visit(find({forward ? ActionKind::ReceiveForward : ActionKind::ReceiveBackward, false,
                  action.stage, action.microBatch, source}),
            0);
    else
      visit(findComputation(pass, source), travels ? edge->transferTime : 0);
  }
}

} // namespace shardopt
