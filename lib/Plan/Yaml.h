#ifndef SHARDOPT_PLAN_YAML_H
#define SHARDOPT_PLAN_YAML_H

// A YAML document as a tree with positions.

#include "Diagnostics/MessageLog.h"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace shardopt {

/// One node of a document. Aliases are already replaced by what they name.
struct YamlNode {
  enum class Kind : uint8_t { Null, Scalar, List, Map };

  bool isNull() const { return kind == Kind::Null; }
  bool isScalar() const { return kind == Kind::Scalar; }
  bool isList() const { return kind == Kind::List; }
  bool isMap() const { return kind == Kind::Map; }

  /// "a list", "'text'", ...: for saying what was found.
  std::string describe() const;
  SourcePosition locate(llvm::StringRef file) const;

  Kind kind = Kind::Null;
  /// So it is text, even if it spells a number.
  bool isQuoted = false;
  unsigned line = 1, column = 1;
  /// The node's line, in the text that was parsed.
  llvm::StringRef quote;
  std::string text;
  /// The items of a list, or the values of a map.
  std::vector<YamlNode> items;
  /// The keys of a map, in file order and with repeats.
  std::vector<YamlNode> keys;
};

/// Parses the only document of `text`, which must outlive it, or logs one error.
std::optional<YamlNode> parseYaml(llvm::StringRef text, llvm::StringRef file, MessageLog &log);

/// Spells `text` so that it reads back as the same scalar in any context.
std::string quoteYaml(llvm::StringRef text);

} // namespace shardopt

#endif // SHARDOPT_PLAN_YAML_H
