#include "Checkpoint/Steps.h"

#include "Checkpoint/FileNames.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Path.h"

#include <set>

using namespace llvm;

namespace shardopt::checkpoint {
namespace {

/// Takes `separator` and a number off the end of `text`.
bool consumeLastNumber(StringRef &text, StringRef separator, int64_t &number) {
  StringRef rest = text.rtrim("0123456789");
  if (!rest.ends_with(separator) || text.drop_front(rest.size()).getAsInteger(10, number))
    return false;
  text = rest.drop_back(separator.size());
  return true;
}

/// The number after one of `words`, or -1.
int64_t findNumberAfter(StringRef text, ArrayRef<StringRef> words) {
  for (StringRef word : words) {
    StringRef rest = text.substr(text.find_insensitive(word)).substr(word.size()).ltrim("-_=");
    if (int64_t number = 0; !rest.consumeInteger(10, number))
      return number;
  }
  return -1;
}

/// The same for the prefixes of all ranks: `llama_rank_#`.
std::string hideNumbers(StringRef prefix) {
  std::string result;
  for (char c : prefix)
    if (!isDigit(c) || !StringRef(result).ends_with("#"))
      result += isDigit(c) ? '#' : c;
  return result;
}

struct ParsedName {
  int64_t rank;
  StringRef name;
  /// Only in MindSpore's form, `prefix-EPOCH_STEP`.
  StringRef prefix = {};
  Step step = {};
  /// It ends in `-N`, which may be a step or the rank.
  bool isDoubtful = false;
};

ParsedName parseName(int64_t rank, StringRef name) {
  ParsedName parsed = {rank, name};
  StringRef stem = sys::path::stem(name), rest = stem;
  if (std::optional<FileRank> own = parseFileRank(name); own && own->form != FileRank::Form::Plain)
    return parsed;
  rest.consume_back("_breakpoint");
  if (consumeLastNumber(rest, "_", parsed.step.step) &&
      consumeLastNumber(rest, "-", parsed.step.epoch)) {
    parsed.prefix = rest;
    return parsed;
  }
  int64_t epoch = findNumberAfter(stem, {"epoch"});
  int64_t step = findNumberAfter(stem, {"step", "iteration", "iter"});
  parsed.step = step < 0 ? Step{0, -1, epoch} : Step{0, epoch, step};
  if (parsed.step.step < 0 && !stem.contains("-of-") && !stem.contains("-part-"))
    parsed.isDoubtful = consumeLastNumber(stem, "-", parsed.step.step);
  parsed.step.step = std::max<int64_t>(parsed.step.step, -1);
  return parsed;
}

} // namespace

std::string Step::str() const {
  return step < 0 ? "" : (epoch < 0 ? "" : itostr(epoch) + "_") + itostr(step);
}

std::map<Step, FileNamesByRank> groupByStep(const FileNamesByRank &names) {
  std::vector<ParsedName> all;
  StringSet<> prefixes;
  bool numbersAreRanks = true;
  std::set<int64_t> doubtful;
  for (const auto &[rank, files] : names)
    for (const std::string &name : files) {
      const ParsedName &parsed = all.emplace_back(parseName(rank, name));
      prefixes.insert(hideNumbers(parsed.prefix));
      numbersAreRanks &= !parsed.isDoubtful || parsed.step.step == rank;
      if (parsed.isDoubtful)
        doubtful.insert(parsed.step.step);
    }
  // Ranks that save into one folder count 0, 1, 2, and taking the last would drop the others.
  numbersAreRanks |=
      names.size() == 1 && !doubtful.empty() && *doubtful.rbegin() + 1 == std::ssize(doubtful);

  std::map<Step, FileNamesByRank> groups;
  for (ParsedName &parsed : all) {
    StringRef base = parsed.prefix;
    if (int64_t restart = 0; consumeLastNumber(base, "_", restart) && !base.empty() &&
                             prefixes.contains(hideNumbers(base)))
      parsed.step.restart = restart;
    Step step = parsed.isDoubtful && numbersAreRanks ? Step() : parsed.step;
    groups[step][parsed.rank].push_back(parsed.name.str());
  }
  return groups;
}

} // namespace shardopt::checkpoint
