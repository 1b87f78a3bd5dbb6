#ifndef SHARDOPT_LSP_DOCUMENT_H
#define SHARDOPT_LSP_DOCUMENT_H

#include "Driver/Request.h"

#include "llvm/Support/JSON.h"

namespace shardopt {

/// The text of an open file. The protocol counts columns in UTF-16, and diagnostics in bytes.
struct Document {
  std::string uri, text;
  int64_t version = 0;

  /// Applies one of the `contentChanges` of `textDocument/didChange`.
  void edit(const llvm::json::Object &change);

  enum class Unit : uint8_t { Bytes, UTF16 };
  /// Converts the columns of all positions in this document that lie anywhere in `fields`.
  void convertColumns(llvm::json::Object &fields, Unit to) const;

  /// Runs `request` on each part between `// -----` lines, and gives the protocol's diagnostics.
  llvm::json::Array diagnose(const Request &request) const;

  /// The quick fixes for one of those diagnostics. Each has been tried, and ends it.
  llvm::json::Array findFixes(const llvm::json::Object &diagnostic, const Request &request) const;
};

} // namespace shardopt

#endif // SHARDOPT_LSP_DOCUMENT_H
