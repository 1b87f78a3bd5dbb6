#ifndef SHARDOPT_FRAMEWORKS_MINDSPORE_LOG_KNOWNERRORS_H
#define SHARDOPT_FRAMEWORKS_MINDSPORE_LOG_KNOWNERRORS_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/StringRef.h"

#include <map>
#include <optional>
#include <string>

namespace shardopt::logs {

/// Where an error stands in a failure.
enum class Role : uint8_t {
  /// A line that MindSpore logs about an op before it raises an exception.
  Detail,
  /// The exception that follows a detail, and has the op's call stack after it.
  OpFailure,
  /// An exception that says it all, with the graph's call stack after it.
  GraphError,
  /// An exception that says it all, with Python's traceback before it.
  PythonError,
};

struct KnownError {
  Role role;
  llvm::StringLiteral rule;
  /// Part of a line. `{name}` takes any text, `{$name}` a word and `{#name}` a whole number.
  /// Without a name, the text is skipped.
  llvm::StringLiteral pattern;
  /// These may use the pattern's names, and `{op}`. With `size` and `ways` there is `{degrees}`.
  llvm::StringLiteral meaning, fix;
  /// The fix is only a direction, and the graph would give the edit.
  bool needsGraph = false;
  /// If given, one of these words (split by `|`) must be in the traceback.
  llvm::StringLiteral within = "";
};

/// The first that matches a line counts.
llvm::ArrayRef<KnownError> getKnownErrors();

using Captures = std::map<std::string, std::string, std::less<>>;

/// llvm::Regex is slow, so it sees only lines that have the pattern's key text, and only once for a
/// message that many ranks log. The lines must outlive the matcher.
class Matcher {
public:
  std::optional<Captures> match(llvm::StringRef pattern, llvm::StringRef line);

private:
  llvm::DenseMap<std::pair<const char *, llvm::StringRef>, std::optional<Captures>> answers;
};

std::string expand(llvm::StringRef text, const Captures &captures);
/// The longest text that every match of `pattern` has.
llvm::StringRef getKeyText(llvm::StringRef pattern);

} // namespace shardopt::logs

#endif // SHARDOPT_FRAMEWORKS_MINDSPORE_LOG_KNOWNERRORS_H
