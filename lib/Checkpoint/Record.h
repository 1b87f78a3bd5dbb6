#ifndef SHARDOPT_CHECKPOINT_RECORD_H
#define SHARDOPT_CHECKPOINT_RECORD_H

// The layout record that `reshard` leaves in each rank's folder; see docs/checkpoints.md. Each
// rank has all of it, so ranks from several hosts can be put together with nothing else.

#include "Checkpoint/Json.h"
#include "Checkpoint/Slices.h"

namespace shardopt::checkpoint {

/// Hidden, so that `rank_0/*` still names the weights alone.
inline constexpr llvm::StringLiteral kRecordName = ".shard-layout.json";
inline constexpr int64_t kMaxRanks = int64_t{1} << 17;

/// What a layout says about one tensor.
struct Listing {
  /// Several if stages split it differently.
  llvm::SmallVector<Distribution, 1> distributions;
  std::optional<TensorShape> shape = {};
  /// The tensor of which it is a copy.
  std::string tiedTo = {};
  /// The layout does not say who holds it, so it is taken from wherever it is found.
  bool isAnywhere = false;
  /// The layout is at fault about it, and the log says why.
  bool isAtFault = false;
};

using Listings = std::map<std::string, Listing, std::less<>>;

/// What differs between the records of one checkpoint.
struct RankRecord {
  int64_t rank = 0;
  std::vector<std::string> files;
  /// A sample of each source rank that the conversion read. Ranks that disagree on one were
  /// converted from different data.
  std::map<int64_t, std::string> sources;
  /// A hash of a sample of each slice as it was written, in the order of their names.
  std::string samples;
  /// A hash of the `Record`. It is computed on reading.
  uint64_t signature = 0;
};

struct Record {
  int64_t ranks = 1;
  std::string step;
  Listings tensors;
};

/// Reads the part that is the rank's own, which is much quicker than reading the rest.
llvm::Expected<RankRecord> parseRankRecord(const Json &root);
llvm::Expected<Record> parseRecord(const Json &root);

/// The text of a record is `writeRecordHead` and then `writeRecordBody`, which all ranks share.
std::string writeRecordHead(const RankRecord &rank);
std::string writeRecordBody(const Record &record);

} // namespace shardopt::checkpoint

#endif // SHARDOPT_CHECKPOINT_RECORD_H
