#ifndef SHARDOPT_DIAGNOSTICS_RULES_H
#define SHARDOPT_DIAGNOSTICS_RULES_H

// The table of rules, which Rules.def fills.

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

namespace shardopt {

struct Rule {
  llvm::StringLiteral id, explanation;

  /// The first sentence of the explanation.
  llvm::StringRef getSummary() const;
};

llvm::ArrayRef<Rule> getRules();

/// Finds a rule as a user typed it. The error names the nearest id.
llvm::Expected<const Rule &> findRule(llvm::StringRef id);

} // namespace shardopt

#endif // SHARDOPT_DIAGNOSTICS_RULES_H
