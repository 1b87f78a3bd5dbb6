#ifndef SHARDOPT_OPTIONS_SETTINGS_H
#define SHARDOPT_OPTIONS_SETTINGS_H

// Options that arrive as a name and a text, as they do through the C API.

#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Error.h"

#include <functional>

namespace shardopt {

/// Each overload reads one kind of value, and fails with what the value must be.
llvm::Error readValue(llvm::StringRef text, bool &flag);
llvm::Error readValue(llvm::StringRef text, unsigned &count);
llvm::Error readValue(llvm::StringRef text, std::optional<int64_t> &count);
llvm::Error readValue(llvm::StringRef text, std::string &string);
llvm::Error readValue(llvm::StringRef text, std::vector<std::string> &list);
llvm::Error readValue(llvm::StringRef text, llvm::StringSet<> &rules);

using ValueReader = std::function<llvm::Error(llvm::StringRef)>;
using Setting = std::pair<llvm::StringRef, ValueReader>;

template <typename Field>
ValueReader into(Field &field) {
  return [&field](llvm::StringRef text) { return readValue(text, field); };
}

/// Gives `value` to the setting called `name`.
llvm::Error applySetting(llvm::ArrayRef<Setting> settings, llvm::StringRef name,
                         llvm::StringRef value);

} // namespace shardopt

#endif // SHARDOPT_OPTIONS_SETTINGS_H
