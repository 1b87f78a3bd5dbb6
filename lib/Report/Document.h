#ifndef SHARDOPT_REPORT_DOCUMENT_H
#define SHARDOPT_REPORT_DOCUMENT_H

// The report as figures and tables, which each form then prints without knowing what they mean.

#include "Report/Costs.h"

#include "llvm/Support/JSON.h"

#include <variant>

namespace shardopt {

enum class Unit : uint8_t { Text, Count, Bytes, Flops, Seconds, Share };

/// Unknown, a number, or text.
using Cell = std::variant<std::monostate, double, std::string>;

struct Column {
  llvm::StringLiteral key;
  /// Without one, it is only in JSON.
  llvm::StringRef title;
  Unit unit = Unit::Text;
};

struct Figure {
  Column column;
  Cell value;
};

struct Table {
  llvm::StringLiteral key;
  /// Without one, the text leaves it out.
  std::string title;
  std::vector<Column> columns;
  std::vector<std::vector<Cell>> rows = {};
};

struct Document {
  std::string headline;
  std::vector<Figure> figures;
  std::vector<Table> tables;
  std::vector<std::string> advice, assumptions;
  /// The `stages:` of a plan, or nothing.
  std::string proposedPlan;
};

Document describeCosts(const Costs &costs);
/// Adds the advice and the assumptions.
void explainCosts(const Costs &costs, Document &document);

/// "1.5 GiB", "12.5 ms", "25%".
std::string formatAmount(double amount, Unit unit);
/// The line of the model at which a node is written, or nothing.
std::string spellSource(const Graph &graph, NodeId node);
/// Whole numbers without an exponent, and text as valid UTF-8.
llvm::json::Value toJSON(const Cell &cell);
template <typename Cells>
llvm::json::Array toJSONArray(const Cells &cells) {
  return llvm::json::Array(llvm::map_range(cells, toJSON));
}

void printText(const Document &document, llvm::raw_ostream &out);
void printJSON(const Document &document, llvm::raw_ostream &out);
void printTrace(const Costs &costs, llvm::raw_ostream &out);
void printPage(const Document &document, const Costs &costs, llvm::raw_ostream &out);

} // namespace shardopt

#endif // SHARDOPT_REPORT_DOCUMENT_H
