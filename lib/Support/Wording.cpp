#include "Support/Wording.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

using namespace llvm;

namespace shardopt {

std::string formatBytes(double bytes) {
  static constexpr StringLiteral units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
  size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < std::size(units); ++unit)
    bytes /= 1024;
  std::string number = unit ? formatv("{0:f1}", bytes).str() : formatv("{0:f0}", bytes).str();
  StringRef trimmed = number;
  trimmed.consume_back(".0");
  return (trimmed + " " + units[unit]).str();
}

std::string countNoun(int64_t count, StringRef noun, StringRef plural) {
  return itostr(count) + " " +
         (count == 1 ? noun.str() : (plural.empty() ? noun.str() + "s" : plural.str()));
}

std::string joinWords(ArrayRef<std::string> words, StringRef last, size_t limit) {
  if (words.size() < 2)
    return join(words, "");
  if (words.size() > limit)
    return join(words.take_front(limit), ", ") + " and " + utostr(words.size() - limit) + " more";
  return join(words.drop_back(), ", ") + " " + last.str() + " " + words.back();
}

std::string joinNumbers(ArrayRef<int64_t> numbers, StringRef last, size_t limit) {
  return joinWords(map_to_vector(numbers, itostr), last, limit);
}

std::string formatShape(ArrayRef<int64_t> shape) {
  auto spell = [](int64_t size) { return size < 0 ? "?" : itostr(size); };
  return "[" + join(map_range(shape, spell), ", ") + "]";
}

std::vector<std::string> findNearest(StringRef name, ArrayRef<std::string> names, size_t limit) {
  constexpr size_t kCompared = 256;
  std::vector<std::pair<unsigned, StringRef>> ranked;
  for (StringRef other : names)
    ranked.emplace_back(
        name.take_back(kCompared).edit_distance_insensitive(other.take_back(kCompared)), other);
  llvm::stable_sort(ranked, less_first());
  std::vector<std::string> nearest;
  for (auto &entry : ArrayRef(ranked).take_front(limit))
    nearest.push_back(entry.second.str());
  return nearest;
}

std::string toPythonTuple(ArrayRef<std::string> items) {
  return "(" + join(items, ", ") + (items.size() == 1 ? ",)" : ")");
}

std::string toPythonNames(ArrayRef<std::string> names, StringRef none) {
  auto strings = map_to_vector(names, [](StringRef name) -> std::string {
    return formatv("{0}", json::Value(json::isUTF8(name) ? name.str() : json::fixUTF8(name)));
  });
  return names.empty() ? none.str() : names.size() == 1 ? strings.front() : toPythonTuple(strings);
}

} // namespace shardopt
