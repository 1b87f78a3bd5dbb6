#ifndef SHARDOPT_CHECKPOINT_OUTPUT_H
#define SHARDOPT_CHECKPOINT_OUTPUT_H

#include "Checkpoint/Inventory.h"
#include "Checkpoint/Staging.h"

namespace shardopt::checkpoint {

/// The ranks that a conversion writes. Until `publish`, the output shows none of them.
class Output {
public:
  Output(Inventory &inventory, const ReshardOptions &options, Problems &log)
      : inventory(inventory), options(options), log(log) {}

  /// Reads the options and decides which slices go where. Logs what forbids the conversion, and
  /// touches no file.
  void prepare();
  /// Creates the files with all but their tensor data, and points the transfers at them.
  bool createFiles();
  bool publish();

  size_t countRanks() const { return ranks.size(); }
  uint64_t countBytes() const { return bytes; }

private:
  /// Where a stored tensor of a rank gets its data.
  struct Slot {
    CheckpointTensor *tensor;
    size_t target;
  };
  struct Rank {
    int64_t number = 0;
    std::vector<Slot> slots = {};
    std::vector<WeightFile> files = {};
  };

  bool readOptions();
  void checkPlace();
  void assignSlices();
  void checkFormat();
  void collectStrings();
  llvm::Error createRank(Rank &rank);
  /// Records what the rank holds, once its data is written.
  llvm::Error finishRank(Rank &rank, RankRecord rankRecord, llvm::StringRef recordBody);
  llvm::Error writeWhole(llvm::StringRef path, llvm::StringRef contents) const;
  /// Logs an error about the output, or about `name` in it.
  bool succeeds(llvm::Error error, llvm::StringRef name = {});

  Inventory &inventory;
  const ReshardOptions &options;
  Problems &log;
  const Format *format = nullptr;
  uint64_t maxFileBytes = 0, bytes = 0;
  Record record;
  Strings strings;
  /// Folders in the output that are not ranks of the target, or not by their plain names.
  std::vector<std::string> staleRanks;
  std::unique_ptr<Staging> staging;
  std::vector<Rank> ranks;
};

} // namespace shardopt::checkpoint

#endif // SHARDOPT_CHECKPOINT_OUTPUT_H
