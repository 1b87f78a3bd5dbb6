#include "Checkpoint/Json.h"

using namespace llvm;

namespace shardopt::checkpoint {

static Error makeJsonError(const Twine &text) { return createStringError("invalid JSON: " + text); }

/// Calls `visit` with the position of each character outside strings, until it returns false.
template <typename Visit>
static void forEachSyntaxCharacter(StringRef text, Visit visit) {
  bool inString = false;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"')
      inString = !inString;
    else if (inString)
      at += text[at] == '\\' ? 1 : 0;
    else if (!visit(at, text[at]))
      return;
  }
}

static int getDepthChange(char c) {
  return c == '[' || c == '{' ? 1 : c == ']' || c == '}' ? -1 : 0;
}

Expected<json::Value> parseJson(StringRef text) {
  constexpr int64_t kMaxDepth = 32, kMaxObjects = 10'000, kMaxValues = 250'000;
  int64_t depth = 0, objects = 0, values = 0;
  forEachSyntaxCharacter(text, [&](size_t, char c) {
    depth += getDepthChange(c);
    objects += c == '{' ? 1 : 0;
    values += c == ',' || c == '[' ? 1 : 0;
    return depth <= kMaxDepth;
  });
  if (depth > kMaxDepth)
    return makeJsonError("it is nested more than " + Twine(kMaxDepth) + " deep");
  if (objects > kMaxObjects || values > kMaxValues)
    return makeJsonError("an entry has more than " + Twine(kMaxObjects) + " objects or " +
                         Twine(kMaxValues) + " values");
  Expected<json::Value> value = json::parse(text);
  if (value)
    return value;
  std::string reason = toString(value.takeError());
  // The position counts from the start of the entry, which would mislead.
  return makeJsonError(StringRef(reason).split("]: ").second + " in '" +
                       json::fixUTF8(text.trim().take_front(40)) + "'");
}

Error forEachJsonMember(StringRef text, function_ref<Error(StringRef, StringRef)> visit) {
  constexpr size_t kMaxMembers = 500'000;
  text = text.trim();
  if (!text.consume_front("{"))
    return makeJsonError("expected a whole object, which starts with '{'");
  if (!text.consume_back("}"))
    return makeJsonError("expected a whole object, which ends with '}'");
  if (text.trim().empty())
    return Error::success();

  for (size_t members = 0; members < kMaxMembers; ++members) {
    if (text.ltrim().empty())
      return makeJsonError("there is a comma after the last member");
    int64_t depth = 0;
    size_t colon = StringRef::npos, end = StringRef::npos;
    forEachSyntaxCharacter(text, [&](size_t at, char c) {
      depth += getDepthChange(c);
      if (depth == 0 && c == ':')
        colon = std::min(colon, at);
      if (depth == 0 && c == ',')
        end = at;
      return end == StringRef::npos;
    });
    Expected<json::Value> key = parseJson(text.take_front(std::min(colon, end)));
    if (!key)
      return key.takeError();
    if (!key->getAsString() || colon == StringRef::npos)
      return makeJsonError("expected a key and its value");
    if (Error error = visit(*key->getAsString(), text.slice(colon + 1, end).trim()))
      return error;
    if (end == StringRef::npos)
      return Error::success();
    text = text.drop_front(end + 1);
  }
  return makeJsonError("an object has more than " + Twine(kMaxMembers) + " members");
}

Error forEachJsonValue(StringRef text, function_ref<Error(StringRef, const json::Value &)> visit) {
  return forEachJsonMember(text, [&](StringRef key, StringRef valueText) {
    Expected<json::Value> value = parseJson(valueText);
    return value ? visit(key, *value) : value.takeError();
  });
}

std::optional<SmallVector<int64_t, 4>> getIntegers(const json::Value *value) {
  const json::Array *list = value ? value->getAsArray() : nullptr;
  if (!list)
    return std::nullopt;
  SmallVector<int64_t, 4> integers;
  for (const json::Value &item : *list) {
    std::optional<int64_t> integer = item.getAsInteger();
    // That would take 2.0 for an integer.
    if (!integer || (*integer >= 0 && !item.getAsUINT64()))
      return std::nullopt;
    integers.push_back(*integer);
  }
  return integers;
}

} // namespace shardopt::checkpoint
