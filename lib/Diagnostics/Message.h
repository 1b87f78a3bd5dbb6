#ifndef SHARDOPT_DIAGNOSTICS_MESSAGE_H
#define SHARDOPT_DIAGNOSTICS_MESSAGE_H

// Diagnostics as plain data, and their text, JSON and SARIF forms. Every tool prints through here.

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/raw_ostream.h"

#include <string>
#include <vector>

namespace shardopt {

enum class Severity : uint8_t { Error, Warning, Remark };

llvm::StringRef spellSeverity(Severity severity);

struct SourcePosition {
  std::string file;
  /// Both count from 1, and 0 means unknown. Columns count bytes.
  unsigned line = 0;
  unsigned column = 0;
  /// The text of the line, if the input quoted it. Otherwise the printer reads it from `file`.
  std::string quote = {};
};

/// One change that a fix asks for, for a program to make. docs/shard-opt.md lists the kinds.
template <typename Place>
struct Edit {
  /// "layout", "strategy", "copy", "setting" or "option".
  std::string kind;
  /// Where the subject is written.
  Place position;
  /// What changes, and its value now and afterwards, each as the user writes it.
  std::string subject, before, after;
  /// Whether the output of `--fix` has the change.
  bool isApplied = false;
};

struct Message {
  struct Note {
    SourcePosition position;
    std::string text;
  };

  Severity severity = Severity::Error;
  std::string rule;
  SourcePosition position;
  std::string text;
  std::vector<Note> notes = {};
  std::string fix = {};
  std::vector<Edit<SourcePosition>> edits = {};
};

/// What `--werror` and `--ignore` ask for. Errors cannot be silenced.
struct WarningPolicy {
  bool raiseAll = false;
  llvm::StringSet<> raised, ignored;

  /// Adjusts `severity`, and returns false if the message is to be dropped.
  bool apply(llvm::StringRef rule, Severity &severity) const;
};

enum class MessageFormat : uint8_t { Text, JSON, SARIF };

/// `tool` names the program in SARIF, and in text that has no position.
void printMessages(llvm::ArrayRef<Message> messages, MessageFormat format, llvm::StringRef tool,
                   llvm::raw_ostream &out);

bool hasErrors(llvm::ArrayRef<Message> messages);

} // namespace shardopt

#endif // SHARDOPT_DIAGNOSTICS_MESSAGE_H
