#include "Checkpoint/Problems.h"

#include "Support/Wording.h"

using namespace llvm;

namespace shardopt::checkpoint {

static constexpr size_t kMaxListed = 24;

Message *Problems::addFor(StringRef tensor, Severity severity, StringRef rule,
                          const SourcePosition &at, const Twine &text, StringRef cause) {
  constexpr size_t kMaxMessagesPerRule = 40;
  std::string kind = (spellSeverity(severity) + " " + rule).str();
  std::string key = kind + " " + (cause.empty() ? text.str() : cause.str());
  bool isOverflow = !groups.contains(key) && ++counts[kind] > kMaxMessagesPerRule;
  Group &group = groups[isOverflow ? kind : key];
  if (group.message) {
    group.others.push_back(tensor.str());
    return nullptr;
  }
  Message &message = add(severity, rule, at, "'" + tensor + "' " + text);
  group = {&message, {}, isOverflow};
  return &message;
}

std::vector<Message> Problems::collect(const WarningPolicy &policy) const {
  DenseMap<const Message *, const Group *> groupOf;
  for (const auto &[key, group] : groups)
    groupOf[group.message] = &group;
  std::vector<Message> result;
  for (const Message &original : getMessages()) {
    Message message = original;
    if (const Group *group = groupOf.lookup(&original); group && !group->others.empty())
      message.notes.push_back(
          {{},
           (group->isOverflow ? "this rule also fails for " : "the same holds for ") +
               countNoun(group->others.size(), "more tensor") + ": " + listTensors(group->others)});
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
