#ifndef SHARDOPT_CHECKPOINT_FOLDER_H
#define SHARDOPT_CHECKPOINT_FOLDER_H

// Finds the files of one checkpoint in a folder, and reads their headers.

#include "Checkpoint/Problems.h"
#include "Checkpoint/Record.h"

namespace shardopt::checkpoint {

struct WeightFile {
  std::unique_ptr<File> file;
  TensorIndex index;
};

struct RankFiles {
  std::string folder;
  std::vector<WeightFile> files;
};

struct Folder {
  /// `path` is a folder of rank folders, a folder of weights, or one file. Takes `step`, or else
  /// the last one that every rank has whole. Returns nothing after logging why.
  static std::optional<Folder> open(llvm::StringRef path, llvm::StringRef step, Problems &log);

  /// One more than the highest rank that has files.
  int64_t countRanks() const {
    return 1 + std::max(ranks.empty() ? 0 : ranks.rbegin()->first,
                        damaged.empty() ? 0 : damaged.rbegin()->first);
  }

  std::string path;
  bool hasRankFolders = false;
  /// One more than the highest rank that has a folder, even an empty one.
  int64_t rankFolders = 1;
  /// The ranks that could be read.
  std::map<int64_t, RankFiles> ranks;
  /// The ranks that could not, with the reasons.
  std::map<int64_t, std::vector<Message>> damaged;
  /// `2_100` (epoch and step), `100`, or empty.
  std::string step;
  std::optional<Record> record;
};

/// The number of a folder named `rank_N`.
std::optional<int64_t> parseRankName(llvm::StringRef name);

} // namespace shardopt::checkpoint

#endif // SHARDOPT_CHECKPOINT_FOLDER_H
