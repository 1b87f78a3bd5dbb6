#include "Checkpoint/Problems.h"

#include "Support/Wording.h"

using namespace llvm;

namespace shardopt::checkpoint {

static constexpr size_t kMaxListed = 24;

Message *Problems::addFor(StringRef tensor, Severity severity, StringRef rule,
                          const SourcePosition &at, const Twine &text, StringRef cause) {
  constexpr size_t kMaxMessagesPerRule = 40;
  std::string kind = (spellSeverity(severity) + " " + rule).str();
  std::string key = kind + ": " + (cause.empty() ? text.str() : cause.str());
  // Past the limit, the kind alone is the cause.
  bool isOverflow = !hasCause(key) && ++counts[kind] > kMaxMessagesPerRule;
  return record({severity, rule.str(), at, ("'" + tensor + "' " + text).str()},
                isOverflow ? kind : key, tensor.str());
}

bool Problems::succeeds(Error error, StringRef path, StringRef rule) {
  if (!error)
    return true;
  add(Severity::Error, rule, {path.str()}, toString(std::move(error)));
  return false;
}

Message &Problems::addAbsence(bool isAllowed, StringRef path, const Twine &text, StringRef fix) {
  Message &message =
      add(isAllowed ? Severity::Warning : Severity::Error, "missing-tensor", {path.str()}, text);
  message.fix = isAllowed ? "" : fix;
  return message;
}

std::vector<Message> Problems::collect(const WarningPolicy &policy) const {
  std::vector<Message> result;
  for (const Entry &entry : getEntries()) {
    Message message = entry.report;
    if (ArrayRef<std::string> tensors = entry.subjects.getArrayRef(); tensors.size() > 1)
      message.notes.push_back(
          {{},
           (StringRef(entry.cause).contains(':') ? "the same holds for "
                                                 : "this rule also fails for ") +
               countNoun(tensors.size() - 1, "more tensor") + ": " +
               listTensors(tensors.drop_front())});
    if (policy.apply(message.rule, message.severity))
      result.push_back(std::move(message));
  }
  return result;
}

std::string listTensors(ArrayRef<std::string> names) {
  if (names.size() <= kMaxListed)
    return listNames(names, kMaxListed);
  return listNames(foldNames(SmallVector<StringRef>(names.begin(), names.end())), kMaxListed);
}

StringRef getStateWord(StringRef state, StringRef parameter) {
  return state.ends_with(parameter) ? state.drop_back(parameter.size())
                                    : state.substr(state.rfind('.'));
}

std::string listRanks(ArrayRef<int64_t> ranks) {
  return (ranks.size() == 1 ? "rank " : "ranks ") + listNumbers(ranks);
}

} // namespace shardopt::checkpoint
