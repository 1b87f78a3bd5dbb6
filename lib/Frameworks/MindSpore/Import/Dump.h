#ifndef SHARDOPT_FRAMEWORKS_MINDSPORE_IMPORT_DUMP_H
#define SHARDOPT_FRAMEWORKS_MINDSPORE_IMPORT_DUMP_H

// Nine tenths of a dump are comments and types that repeat, so the parser only
// finds where things are. Every field points into the dump's text, and the
// importer reads a piece the first time that it meets it.

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/ADT/Twine.h"

#include <optional>
#include <string>
#include <vector>

namespace shardopt::ms {
using llvm::StringRef;

/// How deep brackets, tuples and calls may nest.
constexpr unsigned kMaxNesting = 128;
constexpr llvm::StringLiteral kTooDeep = "nest more than 128 deep";

/// The first thing found wrong with a dump.
struct DumpError {
  /// Returns null, so that `return error.reject(...)` reads well.
  std::nullptr_t reject(StringRef at, const llvm::Twine &what) {
    if (!position) {
      position = at.data();
      message = what.str();
    }
    return nullptr;
  }
  mlir::LogicalResult set(StringRef at, const llvm::Twine &what) {
    reject(at, what);
    return mlir::failure();
  }
  explicit operator bool() const { return position; }

  const char *position = nullptr;
  std::string message;
  bool isCutShort = false;
};

/// `%3(name) = Callee(operands) attributes`, or a `Return`.
struct DumpNode {
  StringRef name;
  /// From the callee on. A tensor constant can spread it over several lines.
  StringRef call;
  /// `(inputs) -> (output)`.
  StringRef types;
  /// The same for symbolic shapes; present only if some shape is dynamic.
  StringRef symbols;
  StringRef scope;
  /// All the `# In file` lines.
  StringRef frames;
};

struct DumpGraph {
  StringRef name;
  StringRef frames;
  std::optional<int64_t> stage;
  /// Compiled once for all its callers, by `lazy_inline`.
  bool reused = false;
  /// As operands spell them, without the `%`.
  llvm::SmallVector<StringRef> parameters;
  /// Node `n` defines `%n`; the last one is the `Return`.
  std::vector<DumpNode> nodes;
};

struct DumpParameter {
  StringRef name;
  StringRef type;
  bool isWeight = false;
};

struct Dump {
  /// Whether a search has given the ops their strategies. That leaves the graph whole.
  bool isSearched() const { return llvm::is_contained(flags, "auto_parallel_run_once_only"); }

  StringRef entry;
  /// The names of the entry graph's flags that are set.
  llvm::SmallVector<StringRef> flags;
  std::vector<DumpParameter> parameters;
  std::vector<DumpGraph> graphs;
  /// What follows `# Context:`, in a line after the subgraphs.
  StringRef context;
  /// Written in the format of MindSpore 2.0.
  bool isOldFormat = false;
  /// The fields above `graphs` are complete, even if parsing failed later.
  bool hasHeader = false;
  /// The pipeline pass has run, which sets no flag.
  bool isCutIntoStages = false;
};

/// A line of the model's source in a call stack. `source` is empty if the quote is cut short.
struct FrameLine {
  StringRef file, source = {};
  unsigned line = 0, last = 0, column = 0;
};

/// `In file PATH:LINE~LAST, COLUMN~END/SOURCE/`, as dumps and logs have it. All after LINE is
/// optional, and old releases write `PATH(LINE)`.
std::optional<FrameLine> parseFrame(StringRef text);

/// The text after a byte-order mark and leading space.
StringRef skipPreamble(StringRef text);

mlir::LogicalResult parseDump(StringRef text, Dump &dump, DumpError &error);

/// Given text that starts with a bracket, the length up to and including its
/// partner, or npos if it has none within the limit of nesting.
size_t findBracketEnd(StringRef text);

/// Splits `a, (b, c), d` at its outer commas. The brackets must balance.
llvm::SmallVector<StringRef, 16> splitList(StringRef text);

/// Removes the brackets around `text`, if it has any.
bool consumeBrackets(StringRef &text);

/// Removes the next line from `text` and returns it without surrounding space.
StringRef takeLine(StringRef &text);

} // namespace shardopt::ms

#endif // SHARDOPT_FRAMEWORKS_MINDSPORE_IMPORT_DUMP_H
