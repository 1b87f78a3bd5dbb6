#ifndef SHARDOPT_CHECKPOINT_PROBLEMS_H
#define SHARDOPT_CHECKPOINT_PROBLEMS_H

#include "Diagnostics/MessageLog.h"
#include "Plan/Names.h"

#include "llvm/ADT/MapVector.h"

#include <map>

namespace shardopt::checkpoint {

/// A log in which the tensors that fail for one cause share one message.
class Problems : public MessageLog {
public:
  /// Adds "'tensor' text". Returns null if an earlier message of this rule has the same `cause`
  /// (by default the text), or if the rule has many messages already.
  Message *addFor(llvm::StringRef tensor, Severity severity, llvm::StringRef rule,
                  const SourcePosition &at, const llvm::Twine &text, llvm::StringRef cause = {});
  Message *errorFor(llvm::StringRef tensor, llvm::StringRef rule, const SourcePosition &at,
                    const llvm::Twine &text, llvm::StringRef cause = {}) {
    return addFor(tensor, Severity::Error, rule, at, text, cause);
  }

  /// Every message, each with the other tensors that it stands for.
  std::vector<Message> collect(const WarningPolicy &policy) const;

private:
  struct Group {
    const Message *message = nullptr;
    std::vector<std::string> others;
    bool isOverflow = false;
  };
  std::map<std::string, Group> groups;
  llvm::StringMap<size_t> counts;
};

/// Tensors by name, or by pattern if there are many.
std::string listTensors(llvm::ArrayRef<std::string> names);

/// What the name of optimizer state adds to that of its parameter: `adam_m.` or `.exp_avg`.
llvm::StringRef getStateWord(llvm::StringRef state, llvm::StringRef parameter);

/// "rank 3", "ranks 0, 2, 8..15".
std::string listRanks(llvm::ArrayRef<int64_t> ranks);

} // namespace shardopt::checkpoint

#endif // SHARDOPT_CHECKPOINT_PROBLEMS_H
