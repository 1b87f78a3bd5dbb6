#ifndef SHARDOPT_OPTIONS_MESSAGEOPTIONS_H
#define SHARDOPT_OPTIONS_MESSAGEOPTIONS_H

#include "Diagnostics/Message.h"

#include "llvm/Support/CommandLine.h"

namespace shardopt {

/// Refuses what is no rule's id, so that a misspelt `--werror` cannot leave a gate open.
struct RuleParser : llvm::cl::parser<std::string> {
  using parser::parser;
  bool parse(llvm::cl::Option &option, llvm::StringRef name, llvm::StringRef text, std::string &id);
};
using RuleListOption = llvm::cl::list<std::string, bool, RuleParser>;

/// `--diagnostics`, `--diagnostics-file`, `--werror` and `--ignore`.
class MessageOptions {
public:
  explicit MessageOptions(llvm::cl::OptionCategory &category);
  WarningPolicy getPolicy() const;

  /// Prints the messages where and how the options say, and returns the exit status.
  int report(llvm::ArrayRef<Message> messages, llvm::StringRef tool) const;

private:
  llvm::cl::opt<MessageFormat> format;
  llvm::cl::opt<std::string> file;
  RuleListOption raised, ignored;
};

} // namespace shardopt

#endif // SHARDOPT_OPTIONS_MESSAGEOPTIONS_H
