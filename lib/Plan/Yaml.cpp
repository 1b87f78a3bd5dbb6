#include "Plan/Yaml.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/YAMLParser.h"

#include <yaml.h>

using namespace llvm;

namespace shardopt {

namespace {

constexpr unsigned kMaxDepth = 32;
/// Nodes plus characters, aliases expanded.
constexpr size_t kMaxWeight = size_t(128) << 20;

/// YAML reads the `?` of `[?, mp]` as the start of a key. This private-use
/// character stands in for it during parsing, and takes one column as well.
constexpr StringLiteral kQuestionMark = "\xEE\x80\x80";

std::string hideQuestionMarks(StringRef text) {
  std::string result;
  result.reserve(text.size());
  for (auto [index, c] : enumerate(text)) {
    StringRef after = c == '?' ? text.drop_front(index + 1).ltrim() : "";
    if (after.starts_with(",") || after.starts_with("]"))
      result += kQuestionMark;
    else
      result += c;
  }
  return result;
}

std::string restoreQuestionMarks(StringRef text) {
  SmallVector<StringRef> parts;
  text.split(parts, kQuestionMark);
  return join(parts, "?");
}

StringRef toText(const yaml_char_t *text) {
  return text ? reinterpret_cast<const char *>(text) : "";
}

bool spellsNull(StringRef text) {
  return text.empty() || text == "~" || text.equals_insensitive("null");
}

size_t weigh(const YamlNode &node) {
  size_t weight = sizeof(YamlNode) + node.text.size();
  for (const YamlNode &child : concat<const YamlNode>(node.keys, node.items))
    weight += weigh(child);
  return weight;
}

unsigned getHeight(const YamlNode &node) {
  unsigned height = 0;
  for (const YamlNode &child : concat<const YamlNode>(node.keys, node.items))
    height = std::max(height, getHeight(child) + 1);
  return height;
}

/// Builds the tree from libyaml's events.
class TreeBuilder {
public:
  TreeBuilder(StringRef source, StringRef file, MessageLog &log)
      : text(hideQuestionMarks(source)), file(file), log(log), unread(source) {
    yaml_parser_initialize(&parser);
    yaml_parser_set_input_string(&parser, reinterpret_cast<const unsigned char *>(text.data()),
                                 text.size());
  }
  TreeBuilder(const TreeBuilder &) = delete;
  TreeBuilder &operator=(const TreeBuilder &) = delete;
  ~TreeBuilder() {
    yaml_event_delete(&event);
    yaml_parser_delete(&parser);
  }

  std::optional<YamlNode> parseStream() {
    YamlNode root;
    if (!advance())
      return std::nullopt;
    while (advance()) {
      if (event.type == YAML_STREAM_END_EVENT)
        return root;
      YamlNode document;
      if (!advance() || !parseNode(document, 0) || !advance())
        break;
      if (document.isNull())
        continue;
      if (!root.isNull()) {
        fail(document, "a second YAML document starts here");
        break;
      }
      root = std::move(document);
    }
    return std::nullopt;
  }

private:
  bool fail(const YamlNode &at, const Twine &message) {
    log.error("bad-input", at.locate(file), message);
    return false;
  }

  /// An empty node at `mark`, which must not be on an earlier line than the last one. libyaml
  /// counts characters, and messages count bytes.
  YamlNode makeNode(const yaml_mark_t &mark) {
    for (; linesRead <= mark.line; ++linesRead) {
      line = unread.take_until([](char c) { return c == '\n' || c == '\r'; });
      unread = unread.drop_front(line.size());
      unread = unread.substr(unread.starts_with("\r\n") ? 2 : 1);
      characters = bytes = 0;
    }
    if (mark.column < characters)
      characters = bytes = 0;
    for (; characters < mark.column && bytes < line.size(); ++characters)
      bytes += getNumBytesForUTF8(line[bytes]);
    YamlNode node;
    node.line = mark.line + 1;
    node.column = bytes + 1;
    node.quote = line;
    return node;
  }

  bool advance() {
    yaml_event_delete(&event);
    return yaml_parser_parse(&parser, &event) || reportSyntaxError();
  }

  bool reportSyntaxError() {
    StringRef problem = parser.problem ? parser.problem : "out of memory";
    if (parser.error == YAML_READER_ERROR) {
      StringRef before = StringRef(text).take_front(parser.problem_offset);
      YamlNode at;
      at.line = before.count('\n') + 1;
      return fail(at, "this is not UTF-8 text: " + problem);
    }
    StringRef context = parser.context ? parser.context : "";
    if (context.contains("alias"))
      return fail(makeNode(parser.context_mark),
                  "a pattern that starts with '*' must be in quotes");
    YamlNode position = makeNode(parser.problem_mark);
    std::string message = ("invalid YAML: " + problem).str();
    if (position.quote.take_while(isSpace).contains('\t'))
      message = "YAML is indented with spaces, and this line has a tab";
    else if (position.quote.starts_with("```"))
      message = "this line is a Markdown fence, which is no part of YAML; remove it";
    else if (!context.empty() && parser.context_mark.line + 1 != position.line)
      message +=
          (" " + context + " that starts on line " + Twine(parser.context_mark.line + 1)).str();
    return fail(position, message);
  }

  bool charge(size_t amount, const YamlNode &position) {
    weight += amount;
    return weight <= kMaxWeight || fail(position, "the document has too many entries");
  }

  bool failTooDeep(const YamlNode &position) {
    return fail(position, "lists and maps are nested more than " + Twine(kMaxDepth) + " deep");
  }

  /// Reads the node that starts at the current event, up to its last event.
  bool parseNode(YamlNode &node, unsigned depth) {
    node = makeNode(event.start_mark);
    if (depth > kMaxDepth)
      return failTooDeep(node);
    if (event.type == YAML_ALIAS_EVENT)
      return expandAlias(node, depth);

    std::string anchor;
    if (event.type == YAML_SCALAR_EVENT) {
      anchor = toText(event.data.scalar.anchor);
      node.text = restoreQuestionMarks(StringRef(
          reinterpret_cast<const char *>(event.data.scalar.value), event.data.scalar.length));
      node.isQuoted = event.data.scalar.style != YAML_PLAIN_SCALAR_STYLE;
      if (node.isQuoted || !spellsNull(node.text))
        node.kind = YamlNode::Kind::Scalar;
    } else {
      bool isMap = event.type == YAML_MAPPING_START_EVENT;
      anchor = toText(isMap ? event.data.mapping_start.anchor : event.data.sequence_start.anchor);
      node.kind = isMap ? YamlNode::Kind::Map : YamlNode::Kind::List;
      if (!parseChildren(node, depth + 1))
        return false;
    }
    if (anchor.empty())
      return charge(sizeof(YamlNode) + node.text.size(), node);
    anchors[anchor] = node;
    return charge(weigh(node), node);
  }

  bool parseChildren(YamlNode &node, unsigned depth) {
    while (advance()) {
      if (event.type == YAML_MAPPING_END_EVENT || event.type == YAML_SEQUENCE_END_EVENT)
        return true;
      bool isKey = node.isMap() && node.keys.size() == node.items.size();
      if (!parseNode((isKey ? node.keys : node.items).emplace_back(), depth))
        return false;
    }
    return false;
  }

  bool expandAlias(YamlNode &node, unsigned depth) {
    const YamlNode position = node;
    StringRef name = toText(event.data.alias.anchor);
    auto found = anchors.find(name);
    if (found == anchors.end())
      return fail(position, "there is no anchor '&" + name +
                                "'; a pattern that starts with '*' must be "
                                "in quotes");
    if (depth + getHeight(found->second) > kMaxDepth)
      return failTooDeep(position);
    if (!charge(weigh(found->second), position))
      return false;
    node = found->second;
    node.line = position.line;
    node.column = position.column;
    node.quote = position.quote;
    return true;
  }

  std::string text;
  StringRef file;
  MessageLog &log;
  /// How far `makeNode` has come through the source.
  StringRef unread, line;
  size_t linesRead = 0, characters = 0, bytes = 0;
  yaml_parser_t parser = {};
  yaml_event_t event = {};
  StringMap<YamlNode> anchors;
  size_t weight = 0;
};

} // namespace

std::string YamlNode::describe() const {
  if (isScalar())
    return "'" + StringRef(text).take_front(60).str() + "'";
  return isNull() ? "nothing" : isList() ? "a list" : "a map";
}

SourcePosition YamlNode::locate(StringRef file) const {
  constexpr size_t kMaxQuote = 400;
  return {file.str(), line, column, quote.size() <= kMaxQuote ? quote.str() : ""};
}

std::optional<YamlNode> parseYaml(StringRef text, StringRef file, MessageLog &log) {
  return TreeBuilder(text, file, log).parseStream();
}

std::string quoteYaml(StringRef text) {
  auto isPlain = [](char c) { return isAlnum(c) || c == '_' || c == '.'; };
  if (!spellsNull(text) && (isAlpha(text.front()) || text.front() == '_') && all_of(text, isPlain))
    return text.str();
  return "\"" + yaml::escape(text, /*EscapePrintable=*/false) + "\"";
}

} // namespace shardopt
