#include "Cost/Schedule/Schedule.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace shardopt {

static constexpr StringLiteral kActionNames[] = {"F",      "B",      "I",      "W",
                                                 "SEND_F", "RECV_F", "SEND_B", "RECV_B"};

static int32_t getNeighbour(const Action &transfer) {
  bool isLater =
      transfer.kind == ActionKind::SendForward || transfer.kind == ActionKind::ReceiveBackward;
  return transfer.stage + (isLater ? 1 : -1);
}

Action Action::getPartner() const {
  auto other = static_cast<ActionKind>(static_cast<int>(kind) + (isSend() ? 1 : -1));
  return {other, false, peer, microBatch, stage};
}

std::string Action::str() const {
  std::string text =
      itostr(stage) + kActionNames[static_cast<unsigned>(kind)].str() + itostr(microBatch);
  return isTransfer() && peer != getNeighbour(*this) ? text + "@" + itostr(peer) : text;
}

std::optional<Action> Action::parse(StringRef text) {
  auto readNumber = [&](int32_t &number) {
    return !text.starts_with("-") && !text.consumeInteger(10, number) && number < kMaxPasses;
  };
  Action action;
  text = text.trim();
  if (!readNumber(action.stage))
    return std::nullopt;
  const StringLiteral *name =
      find_if(kActionNames, [&](StringRef name) { return text.consume_front_insensitive(name); });
  if (name == std::end(kActionNames) || !readNumber(action.microBatch))
    return std::nullopt;
  action.kind = static_cast<ActionKind>(name - kActionNames);
  if (action.isTransfer()) {
    action.peer = getNeighbour(action);
    if (text.consume_front("@") && !readNumber(action.peer))
      return std::nullopt;
  }
  return text.empty() ? std::optional(action) : std::nullopt;
}

std::string Schedule::spellRank(size_t rank) const {
  std::string text = "[";
  ListSeparator comma;
  bool isInGroup = false;
  for (const Action &action : ranks[rank]) {
    text += StringRef(comma);
    text += action.joinsNext && !isInGroup ? "[" : "";
    text += action.str();
    text += !action.joinsNext && isInGroup ? "]" : "";
    isInGroup = action.joinsNext;
  }
  return text + "]";
}

namespace {

/// One of a rank's stages, counted from its first, at work on one micro-batch.
struct Visit {
  int64_t chunk, microBatch;
};

} // namespace

/// Takes the micro-batches in `rounds` groups, each through all of a rank's stages in turn.
static std::vector<Visit> listVisits(int64_t chunks, int64_t microBatches, int64_t rounds) {
  std::vector<Visit> visits;
  visits.reserve(chunks * microBatches);
  for (int64_t round : seq(rounds))
    for (int64_t chunk : seq(chunks))
      for (int64_t batch : seq(round * microBatches / rounds, (round + 1) * microBatches / rounds))
        visits.push_back({chunk, batch});
  return visits;
}

Schedule makeSchedule(ScheduleKind kind, int64_t ranks, int64_t stages, int64_t microBatches) {
  bool alternates = kind != ScheduleKind::Forward && kind != ScheduleKind::GPipe;
  bool splitsBackward = kind == ScheduleKind::ZeroBubble;
  int64_t chunks = divideCeilSigned(stages, ranks);
  int64_t rounds = alternates ? std::max<int64_t>(microBatches / ranks, 1) : 1;
  std::vector<Visit> visits = listVisits(chunks, microBatches, rounds);
  auto total = static_cast<int64_t>(visits.size());

  Schedule schedule;
  for (int64_t rank : seq(ranks)) {
    std::vector<Action> &row = schedule.ranks.emplace_back();
    row.reserve((splitsBackward ? 3 : 2) * total);
    auto add = [&](ActionKind action, int64_t index) {
      if (index < 0 || index >= total)
        return;
      auto [chunk, batch] = visits[index];
      int64_t stage = (action == ActionKind::Forward ? chunk : chunks - 1 - chunk) * ranks + rank;
      if (stage < stages)
        row.push_back({action, false, static_cast<int32_t>(stage), static_cast<int32_t>(batch)});
    };
    // Enough forward passes to keep the later ranks busy until the first gradient comes back.
    int64_t warmUp = (ranks - rank - 1) * (chunks > 1 && !splitsBackward ? 2 : 1) +
                     (chunks - 1) * divideCeilSigned(microBatches, rounds);
    warmUp = alternates ? std::min(warmUp, total) : total;
    for (int64_t index : seq(warmUp))
      add(ActionKind::Forward, index);
    if (kind == ScheduleKind::Forward)
      continue;
    // A later rank puts its weight gradients off for longer, to fill its idle time at the end.
    int64_t delay = splitsBackward ? std::min(rank, total) : 0;
    for (int64_t index : seq(total + delay)) {
      add(ActionKind::Forward, warmUp + index);
      add(splitsBackward ? ActionKind::BackwardInput : ActionKind::Backward, index);
      if (splitsBackward)
        add(ActionKind::BackwardWeight, index - delay);
    }
  }
  return schedule;
}

} // namespace shardopt
