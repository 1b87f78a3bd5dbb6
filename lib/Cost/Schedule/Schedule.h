#ifndef SHARDOPT_COST_SCHEDULE_SCHEDULE_H
#define SHARDOPT_COST_SCHEDULE_SCHEDULE_H

// A pipeline schedule as data: for each rank, its actions in order. Stage `s` belongs to rank
// `s mod ranks`. See docs/schedules.md.

#include "llvm/ADT/StringRef.h"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace shardopt {

/// The most that stages times micro-batches may come to in a schedule.
inline constexpr int64_t kMaxPasses = int64_t{1} << 21;

enum class ActionKind : uint8_t {
  Forward,
  /// The two below at once.
  Backward,
  BackwardInput,
  BackwardWeight,
  SendForward,
  ReceiveForward,
  SendBackward,
  ReceiveBackward,
};

struct Action {
  ActionKind kind = ActionKind::Forward;
  /// A transfer that is posted in one group with the next action.
  bool joinsNext = false;
  int32_t stage = 0;
  int32_t microBatch = 0;
  /// For a transfer, the stage at the other end.
  int32_t peer = 0;

  bool isTransfer() const { return kind >= ActionKind::SendForward; }
  bool isSend() const {
    return kind == ActionKind::SendForward || kind == ActionKind::SendBackward;
  }
  /// For a transfer, the action that the other end needs.
  Action getPartner() const;

  /// `2F0`, `1SEND_B3`, or `0SEND_F0@2` where the peer is not the neighbouring stage.
  std::string str() const;
  static std::optional<Action> parse(llvm::StringRef text);

  friend bool operator==(const Action &, const Action &) = default;
};

struct Schedule {
  /// If no row has a transfer, values travel by themselves as soon as they are computed.
  std::vector<std::vector<Action>> ranks;
  /// A send waits until its receive is reached.
  bool blockingSends = true;
  /// Messages between two ranks pair up by what they carry, and not in order.
  bool taggedMessages = false;

  /// `[0F0, [0SEND_F0, 0RECV_B0], 0B0]`.
  std::string spellRank(size_t rank) const;

  friend bool operator==(const Schedule &, const Schedule &) = default;
};

enum class ScheduleKind : uint8_t {
  Forward,
  GPipe,
  OneForwardOneBackward,
  Interleaved,
  ZeroBubble
};
inline constexpr llvm::StringLiteral kScheduleNames[] = {"forward", "gpipe", "1f1b", "interleaved",
                                                         "zero-bubble"};

/// A schedule without transfers, which finishes for any positive counts. With more stages than
/// ranks, 1F1B is interleaved. Zero-bubble is the variant that needs no more memory than 1F1B.
Schedule makeSchedule(ScheduleKind kind, int64_t ranks, int64_t stages, int64_t microBatches);

} // namespace shardopt

#endif // SHARDOPT_COST_SCHEDULE_SCHEDULE_H
