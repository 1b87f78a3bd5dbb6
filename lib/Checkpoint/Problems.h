#ifndef SHARDOPT_CHECKPOINT_PROBLEMS_H
#define SHARDOPT_CHECKPOINT_PROBLEMS_H

#include "Diagnostics/MessageLog.h"
#include "Plan/Names.h"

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

  /// Refuses a file or folder. The result is for the caller to return.
  std::nullopt_t refuse(llvm::StringRef path, const llvm::Twine &text,
                        const llvm::Twine &fix = "") {
    error("bad-input", {path.str()}, text).fix = fix.str();
    return std::nullopt;
  }
  /// Logs `error`, if it is one, and returns whether it is none.
  bool succeeds(llvm::Error error, llvm::StringRef path, llvm::StringRef rule = "bad-input");
  /// Tensors that are absent: an error with `fix`, or a warning once the user allows it.
  Message &addAbsence(
      bool isAllowed, llvm::StringRef path, const llvm::Twine &text,
      llvm::StringRef fix = "if the checkpoint is meant to be partial, pass --allow-missing");

  /// Every message, each with the other tensors that it stands for.
  std::vector<Message> collect(const WarningPolicy &policy) const;

private:
  /// The causes so far of each severity and rule.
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
