#ifndef SHARDOPT_DIAGNOSTICS_MESSAGELOG_H
#define SHARDOPT_DIAGNOSTICS_MESSAGELOG_H

#include "Diagnostics/Collector.h"

#include "llvm/ADT/Twine.h"

namespace shardopt {

/// The collector of the layers that know no MLIR, whose subjects are the names of tensors.
class MessageLog : public Collector<Message, std::string> {
public:
  Message &add(Message message) { return *record(std::move(message)); }
  Message &add(Severity severity, llvm::StringRef rule, const SourcePosition &at,
               const llvm::Twine &text) {
    return add(Message{severity, rule.str(), at, text.str()});
  }
  Message &error(llvm::StringRef rule, const SourcePosition &at, const llvm::Twine &text) {
    return add(Severity::Error, rule, at, text);
  }
  Message &warning(llvm::StringRef rule, const SourcePosition &at, const llvm::Twine &text) {
    return add(Severity::Warning, rule, at, text);
  }

  auto getMessages() const { return llvm::map_range(getEntries(), std::mem_fn(&Entry::report)); }
};

} // namespace shardopt

#endif // SHARDOPT_DIAGNOSTICS_MESSAGELOG_H
