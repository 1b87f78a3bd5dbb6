#include "Checkpoint/Json.h"

#include "Checkpoint/File.h"

#include "llvm/Support/JSON.h"
#include "llvm/Support/xxhash.h"

#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>

using namespace llvm;

namespace shardopt::checkpoint {
namespace {

/// Takes RapidJSON's events. Its limits keep the stack and memory in proportion to the text.
struct Builder : rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Builder> {
  bool Null() { return add(Json::Null); }
  bool Bool(bool value) { return add(Json::Boolean, value ? "true" : "false"); }
  bool RawNumber(const char *text, size_t size, bool) { return add(Json::Number, {text, size}); }
  bool String(const char *text, size_t size, bool) { return add(Json::String, {text, size}); }
  bool Key(const char *text, size_t size, bool) { return key = {text, size}, true; }
  bool StartArray() { return add(Json::List); }
  bool StartObject() { return add(Json::Object); }
  bool EndObject(size_t count) { return EndArray(count); }
  bool EndArray(size_t) {
    size_t index = open.pop_back_val();
    values[index].span = values.size() - index;
    return true;
  }

  bool add(Json::Kind kind, StringRef text = {}) {
    if (kind == Json::List || kind == Json::Object)
      open.push_back(values.size());
    if (open.size() > 32)
      fault = "It is nested more than 32 deep";
    else if (values.size() == maxValues)
      fault = "It has too many values for its size";
    else if (checksStrings && !(json::isUTF8(key) && json::isUTF8(text)))
      fault = "A string is not UTF-8";
    values.push_back({kind, 1, std::exchange(key, {}), text});
    return !fault;
  }

  std::vector<Json> &values;
  size_t maxValues;
  /// Valid text has only valid strings, unless an escape spells half a surrogate pair.
  bool checksStrings;
  SmallVector<size_t> open = {};
  StringRef key = {};
  const char *fault = nullptr;
};

} // namespace

const Json &Json::operator[](StringRef name) const {
  static constexpr Json kAbsent;
  for (const Json &member : *this)
    if (member.key == name)
      return member;
  return kAbsent;
}

std::optional<int64_t> Json::getInteger() const {
  int64_t value = 0;
  return kind != Number || text.getAsInteger(10, value) ? std::nullopt : std::optional(value);
}

std::optional<SmallVector<int64_t, 4>> Json::getIntegers() const {
  SmallVector<int64_t, 4> integers;
  for (const Json &item : *this)
    if (std::optional<int64_t> integer = item.getInteger())
      integers.push_back(*integer);
  return kind == List && integers.size() + 1 == span ? std::optional(integers) : std::nullopt;
}

uint64_t Json::hash() const {
  SmallString<0> tokens;
  for (const Json &value : ArrayRef(this, span)) {
    tokens += value.key;
    tokens += static_cast<char>(value.span);
    tokens += value.text;
  }
  return xxh3_64bits(tokens.str());
}

Expected<JsonDocument> JsonDocument::parse(StringRef text) {
  JsonDocument document;
  document.strings = std::make_unique<char[]>(text.size() + 1);
  copy(text, document.strings.get());
  rapidjson::InsituStringStream stream(document.strings.get());
  Builder builder = {{},
                     document.values,
                     /*maxValues=*/250'000 + text.size() / 6,
                     /*checksStrings=*/!json::isUTF8(text) || text.contains("\\u")};
  document.values.reserve(std::min<size_t>(text.size() / 8, 1 << 20));
  // Python writes NaN and Infinity.
  constexpr unsigned kFlags = rapidjson::kParseInsituFlag | rapidjson::kParseNanAndInfFlag |
                              rapidjson::kParseNumbersAsStringsFlag;
  if (rapidjson::ParseResult result = rapidjson::Reader().Parse<kFlags>(stream, builder);
      result.IsError())
    return createStringError(
        "invalid JSON at byte " + Twine(result.Offset()) + ": " +
        StringRef(builder.fault ? builder.fault : GetParseError_En(result.Code())).rtrim('.'));
  // The parser takes a null byte for the end.
  if (stream.Tell() < text.size() || document.getRoot().kind != Json::Object)
    return createStringError("invalid JSON: expected one object and nothing else");
  return document;
}

Expected<JsonDocument> JsonDocument::read(StringRef path, uint64_t limit) {
  Expected<std::string> text = readSmallFile(path, limit);
  return text ? parse(*text) : text.takeError();
}

} // namespace shardopt::checkpoint
