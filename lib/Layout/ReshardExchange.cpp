// Resharding by direct sends. Every device is sent what it lacks by a device that holds it, and
// the messages are packed into rounds in which a device sends and receives at most one.

#include "Layout/ReshardStrategies.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"

#include <map>
#include <numeric>

using namespace llvm;

namespace shardopt {
namespace {

/// Consecutive elements of one dimension, at their local offsets in the source and the target.
struct Span {
  int64_t from, to, length;
};

/// What one piece of the source has of one piece of the target, in one dimension.
struct Overlap {
  int64_t sourcePiece = 0, length = 0;
  SmallVector<Span, 1> spans;
};

struct Message {
  int64_t sender = 0, receiver = 0, elements = 1;
  SmallVector<const Overlap *, 4> dims;
};

/// The overlaps of each piece of `to`.
std::vector<std::vector<Overlap>> findOverlaps(const Split &from, const Split &to, int64_t size) {
  std::vector<std::pair<Run, int64_t>> held;
  for (int64_t piece = 0; piece < from.getCount(); ++piece)
    for (const Run &run : from.getRuns(size, deviceInGroup(from.getAxes(), 0, piece)))
      held.emplace_back(run, piece);
  llvm::sort(held, [](auto &a, auto &b) { return a.first.globalBegin < b.first.globalBegin; });

  std::vector<std::vector<Overlap>> overlaps(to.getCount());
  for (auto [piece, found] : enumerate(overlaps)) {
    std::map<int64_t, Overlap> bySource;
    for (const Run &need : to.getRuns(size, deviceInGroup(to.getAxes(), 0, piece))) {
      auto next = partition_point(held, [&](auto &entry) {
        return entry.first.globalBegin + entry.first.length <= need.globalBegin;
      });
      for (int64_t done = 0; done < need.length; ++next) {
        int64_t skipped = need.globalBegin + done - next->first.globalBegin;
        Span span{next->first.localBegin + skipped, need.localBegin + done,
                  std::min(next->first.length - skipped, need.length - done)};
        Overlap &overlap = bySource[next->second];
        overlap.sourcePiece = next->second;
        overlap.length += span.length;
        overlap.spans.push_back(span);
        done += span.length;
      }
    }
    append_range(found, make_second_range(bySource));
  }
  return overlaps;
}

/// Cuts every overlap into single spans of one length, unless a piece would get over `limit`.
bool equalize(MutableArrayRef<std::vector<Overlap>> overlaps, int64_t limit) {
  int64_t unit = 0;
  for (ArrayRef<Overlap> found : overlaps)
    for (const Overlap &overlap : found)
      for (Span span : overlap.spans)
        unit = std::gcd(unit, span.length);
  for (std::vector<Overlap> &found : overlaps) {
    for (const Overlap &overlap : std::exchange(found, {})) {
      if (std::ssize(found) + overlap.length / unit > limit)
        return false;
      for (Span span : overlap.spans)
        for (int64_t done = 0; done < span.length; done += unit)
          found.push_back({overlap.sourcePiece, unit, {{span.from + done, span.to + done, unit}}});
    }
  }
  return true;
}

/// Calls `visit` with every choice of an index below each of `counts`, until it returns false.
bool forEachChoice(ArrayRef<int64_t> counts, function_ref<bool(ArrayRef<int64_t>)> visit) {
  if (is_contained(counts, 0))
    return true;
  LocalShape choice(counts.size(), 0);
  for (size_t dim = 1; dim != 0;) {
    if (!visit(choice))
      return false;
    for (dim = counts.size(); dim != 0 && ++choice[dim - 1] == counts[dim - 1]; --dim)
      choice[dim - 1] = 0;
  }
  return true;
}

/// Gives each message a round, using as few as the busiest device needs: an edge colouring of a
/// bipartite graph, by König's alternating paths.
std::vector<std::vector<const Message *>> schedule(ArrayRef<Message> messages, int64_t groupSize,
                                                   int64_t numRounds) {
  // By round, then by device.
  std::vector sends(numRounds, std::vector<const Message *>(groupSize)), receives = sends;
  auto book = [&](const Message *message, int64_t round, const Message *entry) {
    sends[round][message->sender] = receives[round][message->receiver] = entry;
  };
  for (const Message &message : messages) {
    int64_t first = 0, second = 0, both = 0;
    while (both < numRounds && (sends[both][message.sender] || receives[both][message.receiver]))
      ++both;
    if (both < numRounds) {
      book(&message, both, &message);
      continue;
    }
    while (sends[first][message.sender])
      ++first;
    while (receives[second][message.receiver])
      ++second;
    // Swapping the two rounds along the path from the receiver frees `first` for it.
    SmallVector<const Message *> path;
    for (const Message *next = receives[first][message.receiver]; next;) {
      path.push_back(next);
      next = path.size() % 2 ? sends[second][next->sender] : receives[first][next->receiver];
    }
    for (auto [index, moved] : enumerate(path))
      book(moved, index % 2 ? second : first, nullptr);
    for (auto [index, moved] : enumerate(path))
      book(moved, index % 2 ? first : second, moved);
    book(&message, first, &message);
  }
  for (std::vector<const Message *> &round : receives)
    llvm::erase(round, nullptr);
  return receives;
}

/// Collects the block copies of a group, so that devices share a move where the sizes agree.
class MoveTable {
public:
  enum Mode : uint8_t { Local, Pack, Unpack };

  MoveTable(std::vector<BlockMove> &moves, int64_t groupSize, int64_t &rowsLeft)
      : moves(moves), groupSize(groupSize), rowsLeft(rowsLeft) {}

  /// Returns false once the tables are too large.
  bool add(const Message &message, Mode mode) {
    LocalShape counts;
    SmallVector<LocalShape, 4> packedOffsets;
    for (const Overlap *overlap : message.dims) {
      counts.push_back(overlap->spans.size());
      LocalShape &offsets = packedOffsets.emplace_back(1, 0);
      for (Span span : overlap->spans)
        offsets.push_back(offsets.back() + span.length);
    }
    int64_t device = mode == Pack ? message.sender : message.receiver;
    return forEachChoice(counts, [&](ArrayRef<int64_t> choice) {
      LocalShape sizes;
      for (auto [overlap, index] : zip_equal(message.dims, choice))
        sizes.push_back(overlap->spans[index].length);
      BlockMove &move = findFreeMove(sizes, device);
      for (auto [dim, index] : enumerate(choice)) {
        Span span = message.dims[dim]->spans[index];
        int64_t packed = packedOffsets[dim][index];
        move.from[device * sizes.size() + dim] = mode == Unpack ? packed : span.from;
        move.to[device * sizes.size() + dim] = mode == Pack ? packed : span.to;
      }
      return rowsLeft >= 0;
    });
  }

private:
  BlockMove &findFreeMove(const LocalShape &sizes, int64_t device) {
    SizeClass &alike = bySizes[sizes];
    size_t used = alike.usedByDevice[device]++;
    if (used == alike.moves.size()) {
      alike.moves.push_back(moves.size());
      std::vector<int64_t> idle(groupSize * sizes.size(), -1);
      moves.push_back({sizes, idle, idle});
      rowsLeft -= groupSize;
    }
    return moves[alike.moves[used]];
  }

  struct SizeClass {
    SmallVector<size_t, 1> moves;
    DenseMap<int64_t, size_t> usedByDevice;
  };
  std::vector<BlockMove> &moves;
  int64_t groupSize;
  int64_t &rowsLeft;
  std::map<LocalShape, SizeClass> bySizes;
};

int64_t countRuns(const Split &split) {
  return std::max<int64_t>(split.getWeights().size(), 1) * countPieces(split.getCuts());
}

} // namespace

Cuts spanAxes(const Mesh &mesh, ArrayRef<Cut> used, ArrayRef<Cut> excluded) {
  Cuts all = subtractAxes(mesh.getCuts(), excluded);
  return subtractAxes(all, subtractAxes(all, used));
}

std::optional<ReshardStep> planExchange(const ReshardTask &task, ExchangeLimits limits,
                                        bool equalBlocks) {
  // A dimension that does not change is copied whole, so its axes stay out of the group.
  Layout from = task.from, to = task.to;
  Cuts excluded = task.fixed;
  std::vector<std::vector<std::vector<Overlap>>> overlaps;
  for (auto [dim, size] : enumerate(task.shape)) {
    int64_t length = size;
    if (from[dim] == to[dim]) {
      excluded.append(from[dim].getAxes());
      length = from[dim].getLocalSize(size);
      from = from.withSplit(dim, Split());
      to = to.withSplit(dim, Split());
    }
    if (std::max(countRuns(from[dim]), countRuns(to[dim])) > limits.rows)
      return std::nullopt;
    overlaps.push_back(findOverlaps(from[dim], to[dim], length));
    if (equalBlocks && !equalize(overlaps.back(), limits.rounds))
      return std::nullopt;
  }
  Cuts sourceAxes = from.getAxes(), used = to.getAxes();
  used.append(sourceAxes);
  ReshardStep step(ReshardStep::Exchange, task.to.getLocalShape(task.shape),
                   spanAxes(*task.mesh, used, excluded));
  Cuts replicaAxes = subtractAxes(step.axes, sourceAxes);
  int64_t groupSize = countDevices(step.axes), replicas = countDevices(replicaAxes);
  if (groupSize > limits.rows)
    return std::nullopt;

  int64_t rowsLeft = limits.rows;
  MoveTable localMoves(step.localMoves, groupSize, rowsLeft);
  std::vector<Message> messages;
  std::vector<int64_t> requests(countDevices(sourceAxes)), sent(groupSize);
  int64_t numRounds = 0;
  for (int64_t position = 0; position < groupSize; ++position) {
    int64_t device = deviceInGroup(step.axes, 0, position), received = 0;
    SmallVector<ArrayRef<Overlap>, 4> options;
    LocalShape counts;
    for (auto [pieces, split] : zip_equal(overlaps, to.getSplits()))
      counts.push_back(options.emplace_back(pieces[indexInGroup(split.getAxes(), device)]).size());
    bool fits = forEachChoice(counts, [&](ArrayRef<int64_t> choice) {
      Message message;
      message.receiver = position;
      int64_t piece = 0;
      for (auto [dim, index] : enumerate(choice)) {
        const Overlap *overlap = message.dims.emplace_back(&options[dim][index]);
        piece = piece * from[dim].getCount() + overlap->sourcePiece;
        message.elements *= overlap->length;
      }
      if (piece == indexInGroup(sourceAxes, device))
        return localMoves.add(message, MoveTable::Local);
      // The holders of a piece take turns.
      int64_t holder = deviceInGroup(sourceAxes, 0, piece);
      holder = deviceInGroup(replicaAxes, holder, requests[piece]++ % replicas);
      message.sender = indexInGroup(step.axes, holder);
      numRounds = std::max({numRounds, ++sent[message.sender], ++received});
      messages.push_back(std::move(message));
      return numRounds <= limits.rounds && 2 * numRounds * groupSize <= limits.rows;
    });
    if (!fits)
      return std::nullopt;
  }

  // A round costs as much as its largest message, so large ones go together.
  stable_sort(messages, [](const Message &a, const Message &b) { return a.elements > b.elements; });
  for (ArrayRef<const Message *> together : schedule(messages, groupSize, numRounds)) {
    SendRound &round = step.rounds.emplace_back();
    round.shape.resize(task.shape.size());
    round.sources.resize(groupSize, -1);
    MoveTable packs(round.packs, groupSize, rowsLeft), unpacks(round.unpacks, groupSize, rowsLeft);
    for (const Message *message : together) {
      round.sources[message->receiver] = message->sender;
      for (auto [size, overlap] : zip_equal(round.shape, message->dims))
        size = std::max(size, overlap->length);
      if (!packs.add(*message, MoveTable::Pack) || !unpacks.add(*message, MoveTable::Unpack))
        return std::nullopt;
    }
  }
  return step;
}

} // namespace shardopt
