#include "Diagnostics/Rules.h"

#include "Support/Wording.h"

using namespace llvm;

namespace shardopt {

StringRef Rule::getSummary() const {
  size_t end = explanation.find(". ");
  return end == StringRef::npos ? StringRef(explanation) : explanation.take_front(end + 1);
}

ArrayRef<Rule> getRules() {
  static constexpr Rule rules[] = {
#define RULE(id, explanation) {id, explanation},
#include "Diagnostics/Rules.def"
  };
  return rules;
}

Expected<const Rule &> findRule(StringRef id) {
  std::vector<std::string> ids;
  for (const Rule &rule : getRules()) {
    if (rule.id.equals_insensitive(id.trim()))
      return rule;
    ids.push_back(rule.id.str());
  }
  return createStringError("there is no rule '" + id.trim() + "'; the nearest is '" +
                           findNearest(id, ids).front() + "'");
}

} // namespace shardopt
