#ifndef SHARDOPT_CHECKPOINT_FOLDER_H
#define SHARDOPT_CHECKPOINT_FOLDER_H

// Finds the files of one checkpoint in a folder, and reads their headers.

#include "Checkpoint/Problems.h"
#include "Checkpoint/RankFiles.h"
#include "Checkpoint/Record.h"

namespace shardopt::checkpoint {

/// Where the slices lie, in a checkpoint whose files say so themselves.
struct Pieces {
  /// The file that says it, or else the folder.
  std::string path;
  /// The index of the first element of each stored tensor in its whole. The rest are strays.
  llvm::DenseMap<const StoredTensor *, TensorShape> offsets;
  /// The whole shapes, which PyTorch does not save.
  std::map<std::string, TensorShape> shapes;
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

  /// Gives the only rank another number.
  void renumber(int64_t rank) {
    auto node = ranks.extract(ranks.begin());
    node.key() = rank;
    ranks.insert(std::move(node));
  }

  std::string path;
  bool hasRankFolders = false;
  /// The fewest ranks that there can be, by the names of files and folders.
  int64_t namedRanks = 1;
  /// The ranks that could be read.
  std::map<int64_t, RankFiles> ranks;
  /// The ranks that could not, with the reasons.
  std::map<int64_t, std::vector<Message>> damaged;
  /// `2_100` (epoch and step), `100`, or empty.
  std::string step;
  std::optional<Record> record;
  /// `RankRecord::samples` of each rank.
  std::map<int64_t, std::string> recordedSamples;
  std::optional<Pieces> pieces;
  /// The paths of what lies beside the weights and holds no tensors, such as a tokenizer.
  std::vector<std::string> otherFiles;
  /// The unread files that tell no step, and hold optimizer state that the ranks lack.
  std::vector<std::string> unreadState;
};

/// Sets `folder.pieces` if its files say where their slices lie. False after logging why not.
bool findPieces(Folder &folder, Problems &log);

/// Whether a folder, or one less than `depth` levels down, has tensors in any format.
bool hasTensorsBelow(llvm::StringRef folder, unsigned depth);

/// Names every file in and beside the ranks that holds tensors and was not read, other steps aside,
/// and sets `folder.otherFiles` and `folder.unreadState`.
void accountForFiles(Folder &folder, Problems &log);

} // namespace shardopt::checkpoint

#endif // SHARDOPT_CHECKPOINT_FOLDER_H
