// The outline of a MindSpore text dump.

#include "Frameworks/MindSpore/Import/Dump.h"

#include "llvm/ADT/StringExtras.h"

#include <array>

using namespace mlir;

namespace shardopt::ms {
namespace {

enum class Punctuation : uint8_t { None, Open, Close, Quote, Comma };

constexpr std::array<Punctuation, 256> kPunctuation = [] {
  std::array<Punctuation, 256> table{};
  table['('] = table['['] = table['{'] = Punctuation::Open;
  table[')'] = table[']'] = table['}'] = Punctuation::Close;
  table['"'] = Punctuation::Quote;
  table[','] = Punctuation::Comma;
  return table;
}();

/// Calls `stop(index, depth)` at each closing bracket and comma outside
/// quotes, and returns the index at which it says so.
template <typename Stop>
size_t scanBrackets(StringRef text, Stop stop) {
  unsigned depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    switch (kPunctuation[static_cast<unsigned char>(text[i])]) {
    case Punctuation::None:
      break;
    case Punctuation::Open:
      if (++depth > kMaxNesting)
        return StringRef::npos;
      break;
    case Punctuation::Quote:
      i = std::min(text.find('"', i + 1), text.size());
      break;
    case Punctuation::Close:
      if (depth-- == 0)
        return StringRef::npos;
      [[fallthrough]];
    case Punctuation::Comma:
      if (stop(i, depth))
        return i;
    }
  }
  return StringRef::npos;
}

/// StringRef::trim builds a set of characters on each call, which shows.
StringRef trimSpace(StringRef text) {
  const char *begin = text.begin(), *end = text.end();
  while (begin != end && llvm::isSpace(*begin))
    ++begin;
  while (begin != end && llvm::isSpace(end[-1]))
    --end;
  return {begin, static_cast<size_t>(end - begin)};
}

/// Grows `span` to the end of `line`.
void extend(StringRef &span, StringRef line) {
  const char *begin = span.empty() ? line.begin() : span.begin();
  span = StringRef(begin, line.end() - begin);
}

class DumpParser {
public:
  DumpParser(StringRef text, Dump &dump, DumpError &error)
      : rest(skipPreamble(text)), dump(dump), error(error) {}

  LogicalResult parse() {
    StringRef first = line = takeLine(rest);
    auto [title, entry] = first.split('@');
    if (!title.starts_with("#") || !title.contains("IR entry") || entry.empty())
      return error.set(first, "a MindSpore dump starts with '# IR entry: @'");
    dump.entry = entry;
    if (failed(parseHeader()))
      return failure();
    dump.hasHeader = !line.empty();
    // Other sections may follow the subgraphs, such as the symbols of dynamic shapes.
    while (!line.empty() && (line.starts_with("subgraph") || dump.graphs.size() < promisedGraphs))
      if (failed(parseGraph()))
        return failure();
    if (dump.graphs.size() < promisedGraphs || dump.graphs.empty())
      return cutShort("after " + Twine(dump.graphs.size()) + " of its " +
                      Twine(std::max<size_t>(promisedGraphs, 1)) + " subgraphs");
    for (; !line.empty(); advance()) {
      if (!line.starts_with_insensitive("# Context:"))
        continue;
      if (dump.context.data())
        return error.set(line, "the dump has a context already; put all settings in one line");
      dump.context = trimSpace(line.split(':').second);
    }
    return success();
  }

private:
  /// Moves to the next line that is not blank; `line` is empty at the end.
  bool advance() {
    previous = line;
    do
      line = takeLine(rest);
    while (line.empty() && !rest.empty());
    return !line.empty();
  }

  LogicalResult cutShort(const Twine &where) {
    error.isCutShort = true;
    return error.set(line.empty() ? previous : line,
                     "the dump is cut short " + where + "; was MindSpore still writing it?");
  }

  LogicalResult reject(const Twine &what) {
    if (trimSpace(rest).empty())
      return cutShort("in the middle of a line");
    return error.set(line, what);
  }

  LogicalResult parseHeader() {
    while (advance() && !line.starts_with("subgraph")) {
      auto [key, value] = line.split(':');
      value = trimSpace(value);
      if (key.consume_front("%")) {
        size_t end = value.find('>');
        if (!value.starts_with("<") || end == StringRef::npos)
          return reject("expected a parameter and its type");
        dump.isOldFormat = llvm::isSpace(line[key.size()]);
        dump.parameters.push_back({trimSpace(key), value, value.contains("has_default")});
      } else if (key.starts_with("# Total subgraphs")) {
        if (value.getAsInteger(10, promisedGraphs))
          return reject("expected the number of subgraphs");
      } else if (value == "1") {
        dump.flags.push_back(trimSpace(key));
      }
    }
    return success();
  }

  LogicalResult parseGraph() {
    DumpGraph graph;
    for (; !line.starts_with("subgraph @"); advance()) {
      if (line.empty())
        return cutShort("before the start of a subgraph");
      if (line.starts_with("%") || line.starts_with("Return("))
        return reject("this node is outside any subgraph");
      if (line.starts_with("# In file "))
        extend(graph.frames, line);
      else if (failed(parseFlag(graph)))
        return failure();
    }
    if (failed(parseSignature(graph)))
      return failure();
    advance();
    for (bool returned = false; !returned && !line.empty();) {
      returned = line.starts_with("Return(");
      if (failed(parseNode(graph, returned)))
        return failure();
    }
    if (line.empty())
      return cutShort("inside subgraph @" + graph.name);
    if (line != "}")
      return reject("expected '}' after the subgraph's Return");
    dump.graphs.push_back(std::move(graph));
    advance();
    return success();
  }

  LogicalResult parseFlag(DumpGraph &graph) {
    auto [key, value] = line.split(':');
    key = trimSpace(key);
    if (trimSpace(value) != "1")
      return success();
    graph.reused |= key == "cell_reuse";
    if (!key.consume_front("pipeline_stage_"))
      return success();
    int32_t stage = 0;
    if (key.getAsInteger(10, stage) || stage < 0)
      return reject("'" + key + "' is not a stage number");
    if (graph.stage && *graph.stage != stage)
      return reject("this subgraph is flagged as stage " + Twine(stage) + " and as stage " +
                    Twine(*graph.stage));
    graph.stage = stage;
    return success();
  }

  /// `subgraph @name parent: [subgraph @other](%para1_x, %para2_y) {`
  LogicalResult parseSignature(DumpGraph &graph) {
    StringRef text = line.split('@').second;
    size_t open = std::min(text.find("(%"), text.rfind("()"));
    size_t close = text.rfind(')');
    if (!text.ends_with("{") || open == StringRef::npos || close == StringRef::npos || close < open)
      return reject("expected a subgraph's name and parameters");
    graph.name = trimSpace(text.take_front(open).split(" parent:").first);
    graph.parameters = splitList(text.slice(open + 1, close));
    for (StringRef &parameter : graph.parameters)
      if (!parameter.consume_front("%"))
        return reject("expected '%' before parameter '" + parameter + "'");
    return success();
  }

  LogicalResult parseNode(DumpGraph &graph, bool isReturn) {
    DumpNode node;
    node.call = line;
    if (!isReturn) {
      auto [left, right] = line.split(" = ");
      size_t number = 0;
      if (!left.consume_front("%") || left.consumeInteger(10, number) || right.empty())
        return reject("expected a node, '%n(name) = Op(...)', or a Return");
      if (number != graph.nodes.size())
        return reject("expected node %" + Twine(graph.nodes.size()) +
                      " here; lines are missing or repeated");
      node.name = trimSpace(left).drop_while([](char c) { return c == '('; });
      node.name.consume_back(")");
      node.call = trimSpace(right);
      if (node.call.starts_with("Send(") || node.call.starts_with("Receive("))
        dump.isCutIntoStages |= node.call.contains("pipeline_") || node.call.contains("micro:");
    }
    while (advance() && !line.starts_with(":")) {
      if (line.starts_with("%") || line.starts_with("# ") || line == "}")
        return error.set(node.call, "this node lacks its line of types");
      extend(node.call, line);
    }
    if (line.empty())
      return cutShort("inside subgraph @" + graph.name);
    node.types = trimSpace(line.drop_front());
    if (advance() && line.starts_with(":")) {
      node.symbols = line.drop_front();
      advance();
    }
    for (; line.starts_with("#"); advance()) {
      if (line.starts_with("# In file "))
        extend(node.frames, line);
      else if (line.starts_with("# Fullname") || line.starts_with("# Scope"))
        node.scope = line.drop_front(2);
    }
    graph.nodes.push_back(node);
    return success();
  }

  StringRef rest, line, previous;
  size_t promisedGraphs = 0;
  Dump &dump;
  DumpError &error;
};

} // namespace

StringRef skipPreamble(StringRef text) {
  text.consume_front("\xEF\xBB\xBF");
  return text.ltrim();
}

StringRef takeLine(StringRef &text) {
  size_t end = std::min(text.find('\n'), text.size());
  StringRef line = text.take_front(end);
  text = text.substr(end + 1);
  return trimSpace(line);
}

std::optional<FrameLine> parseFrame(StringRef text) {
  text = text.split("In file ").second;
  // A path may hold colons, but not one followed by a line number.
  for (size_t at = 0; at < text.size(); ++at) {
    FrameLine frame{text.take_front(at)};
    StringRef rest = text.drop_front(at + 1);
    bool endsPath = text[at] == ':' || (text[at] == '(' && frame.file.ends_with(".py"));
    if (!endsPath || rest.consumeInteger(10, frame.line))
      continue;
    if (!rest.consume_front("~") || rest.consumeInteger(10, frame.last))
      frame.last = frame.line;
    if (rest.consume_front(", ") && !rest.consumeInteger(10, frame.column))
      ++frame.column;
    rest = rest.ltrim("~0123456789)").split("<~~This line of code").first;
    if (!rest.empty() && !rest.consume_front("/"))
      continue;
    frame.source = rest.consume_back("/") ? rest : "";
    return frame;
  }
  return std::nullopt;
}

LogicalResult parseDump(StringRef text, Dump &dump, DumpError &error) {
  return DumpParser(text, dump, error).parse();
}

size_t findBracketEnd(StringRef text) {
  size_t last = scanBrackets(text, [](size_t, unsigned depth) { return depth == 0; });
  return last == StringRef::npos ? last : last + 1;
}

SmallVector<StringRef, 16> splitList(StringRef text) {
  SmallVector<StringRef, 16> items;
  size_t begin = 0;
  scanBrackets(text, [&](size_t i, unsigned depth) {
    if (depth == 0 && text[i] == ',') {
      items.push_back(trimSpace(text.slice(begin, i)));
      begin = i + 1;
    }
    return false;
  });
  if (StringRef last = trimSpace(text.substr(begin)); !last.empty())
    items.push_back(last);
  return items;
}

bool consumeBrackets(StringRef &text) {
  if (text.empty() || kPunctuation[static_cast<unsigned char>(text[0])] != Punctuation::Open ||
      findBracketEnd(text) != text.size())
    return false;
  text = text.drop_front().drop_back();
  return true;
}

} // namespace shardopt::ms
