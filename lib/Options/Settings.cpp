#include "Options/Settings.h"

#include "Diagnostics/Rules.h"
#include "Support/Wording.h"

#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace shardopt {

Error readValue(StringRef text, bool &flag) {
  if (!text.empty() && text != "true" && text != "false")
    return createStringError("true or false");
  flag = text != "false";
  return Error::success();
}

Error readValue(StringRef text, std::optional<int64_t> &count) {
  return text.getAsInteger(10, count.emplace()) ? createStringError("an integer")
                                                : Error::success();
}

Error readValue(StringRef text, std::string &string) {
  string = text;
  return Error::success();
}

Error readValue(StringRef text, StringSet<> &rules) {
  for (StringRef id : split(text, ',')) {
    if (id.trim().empty())
      continue;
    Expected<const Rule &> rule = findRule(id);
    if (!rule)
      return createStringError("rule ids (" + toString(rule.takeError()) + ")");
    rules.insert(rule->id);
  }
  return Error::success();
}

Error readValue(StringRef text, unsigned &count) {
  return text.getAsInteger(10, count) ? createStringError("a count") : Error::success();
}

Error readValue(StringRef text, std::vector<std::string> &list) {
  list.push_back(text.str());
  return Error::success();
}

Error applySetting(ArrayRef<Setting> settings, StringRef name, StringRef value) {
  std::vector<std::string> names;
  for (const auto &[known, read] : settings) {
    names.push_back(known.str());
    if (known != name)
      continue;
    if (Error expected = read(value))
      return createStringError("the option '" + name + "' must be " +
                               toString(std::move(expected)) + ", not '" + value + "'");
    return Error::success();
  }
  return createStringError("unknown option '" + name + "'; the nearest is '" +
                           findNearest(name, names).front() + "'");
}

} // namespace shardopt
