#include "Diagnostics/Message.h"

#include "Diagnostics/Rules.h"
#include "Support/Files.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/Unicode.h"
#include "llvm/Support/WithColor.h"

using namespace llvm;

namespace shardopt {
namespace {

/// Terminals must not obey control characters that came from the input.
std::string makePrintable(StringRef text) {
  std::string clean = json::isUTF8(text) ? text.str() : json::fixUTF8(text);
  for (char &c : clean)
    if ((c >= 0 && c < ' ' && c != '\n') || c == 0x7f)
      c = ' ';
  return clean;
}

/// The text of the lines that positions name.
class SourceLines {
public:
  /// Empty if the line was not quoted and cannot be read.
  StringRef get(const SourcePosition &at) {
    if (!at.quote.empty() || !at.line)
      return at.quote;
    auto [entry, isNew] = buffers.try_emplace(at.file, 0);
    if (isNew && sys::fs::is_regular_file(at.file))
      if (auto buffer = expectedToOptional(readTextFile(at.file)))
        entry->second = sources.AddNewSourceBuffer(std::move(*buffer), SMLoc());
    if (!entry->second)
      return {};
    const char *begin = sources.FindLocForLineAndColumn(entry->second, at.line, 1).getPointer();
    return begin ? StringRef(begin, std::strcspn(begin, "\n")) : StringRef();
  }

private:
  SourceMgr sources;
  StringMap<unsigned> buffers;
};

class TextPrinter {
public:
  TextPrinter(StringRef tool, raw_ostream &out) : tool(tool), out(out) {}

  void print(const Message &message) {
    static constexpr HighlightColor colors[] = {HighlightColor::Error, HighlightColor::Warning,
                                                HighlightColor::Remark};
    if (message.position.file.empty())
      out << tool << ": ";
    printLine(message.position, spellSeverity(message.severity),
              colors[static_cast<int>(message.severity)],
              message.rule.empty() ? message.text : message.text + " [" + message.rule + "]");
    printQuote(message.position);
    for (const Message::Note &note : message.notes)
      printLine(note.position, "note", HighlightColor::Note, note.text);
    if (!message.fix.empty())
      printLine({}, "note", HighlightColor::Note, "fix: " + message.fix);
  }

private:
  void printLine(const SourcePosition &at, StringRef label, HighlightColor color, StringRef text) {
    if (!at.file.empty()) {
      out << makePrintable(at.file);
      if (at.line)
        out << ':' << at.line;
      if (at.line && at.column)
        out << ':' << at.column;
      out << ": ";
    }
    WithColor(out, color).get() << label << ": ";
    out << makePrintable(text) << '\n';
  }

  /// Shows the line, or the part of a long one around the column.
  void printQuote(const SourcePosition &at) {
    constexpr size_t kWidth = 160;
    StringRef line = lines.get(at).rtrim();
    if (line.empty())
      return;
    size_t column = std::min<size_t>(at.column ? at.column - 1 : 0, line.size());
    size_t begin = column > kWidth - 40 ? column - 40 : 0;
    std::string before = (begin ? "..." : "") + makePrintable(line.slice(begin, column));
    out << before << makePrintable(line.slice(column, begin + kWidth))
        << (line.size() > begin + kWidth ? "...\n" : "\n");
    if (!at.column)
      return;
    int width = sys::unicode::columnWidthUTF8(before);
    out.indent(width < 0 ? before.size() : width) << "^\n";
  }

  StringRef tool;
  raw_ostream &out;
  SourceLines lines;
};

json::Value toJSON(const std::string &text) {
  return json::isUTF8(text) ? text : json::fixUTF8(text);
}

void printJSON(const Message &message, raw_ostream &out) {
  json::OStream stream(out);
  auto optional = [](const std::string &text) { return text.empty() ? nullptr : toJSON(text); };
  auto writePosition = [&](const SourcePosition &at) {
    stream.attribute("file", optional(at.file));
    stream.attribute("line", at.line ? json::Value(at.line) : nullptr);
    stream.attribute("column", at.column ? json::Value(at.column) : nullptr);
  };
  stream.object([&] {
    stream.attribute("severity", spellSeverity(message.severity));
    stream.attribute("rule", optional(message.rule));
    stream.attribute("message", toJSON(message.text));
    writePosition(message.position);
    stream.attributeArray("notes", [&] {
      for (const Message::Note &note : message.notes)
        stream.object([&] {
          stream.attribute("message", toJSON(note.text));
          writePosition(note.position);
        });
    });
    if (!message.edits.empty())
      stream.attributeArray("edits", [&] {
        for (const Edit<SourcePosition> &edit : message.edits)
          stream.object([&] {
            stream.attribute("kind", edit.kind);
            stream.attribute("subject", toJSON(edit.subject));
            stream.attribute("before", optional(edit.before));
            stream.attribute("after", optional(edit.after));
            stream.attribute("applied", edit.isApplied);
            writePosition(edit.position);
          });
      });
    stream.attribute("fix", optional(message.fix));
  });
  out << '\n';
}

std::string toURI(StringRef path) {
  std::string uri = path.starts_with("/") ? "file://" : "";
  for (char c : path)
    uri += isAlnum(c) || StringRef("/-._~").contains(c) ? std::string(1, c)
                                                        : "%" + toHex(StringRef(&c, 1));
  return uri;
}

/// In SARIF, a single brace starts a placeholder.
json::Object toSARIFText(const std::string &text) {
  std::string escaped;
  for (char c : text)
    escaped.append(c == '{' || c == '}' ? 2 : 1, c);
  return json::Object{{"text", toJSON(escaped)}};
}

json::Object toSARIF(const SourcePosition &at, SourceLines &lines) {
  if (at.file.empty())
    return {};
  json::Object physical{{"artifactLocation", json::Object{{"uri", toURI(at.file)}}}};
  if (at.line) {
    // SARIF has no unit of bytes, so the bytes that continue a character do not count.
    unsigned column = std::max(at.column, 1U);
    column -=
        count_if(lines.get(at).take_front(column - 1), [](char c) { return (c & 0xC0) == 0x80; });
    physical["region"] = json::Object{{"startLine", at.line}, {"startColumn", column}};
  }
  return json::Object{{"physicalLocation", std::move(physical)}};
}

json::Object toSARIF(const Message &message, SourceLines &lines) {
  json::Array related;
  for (const Message::Note &note : message.notes) {
    json::Object location = toSARIF(note.position, lines);
    location["id"] = related.size();
    location["message"] = toSARIFText(note.text);
    related.push_back(std::move(location));
  }
  json::Object result{
      {"level", message.severity == Severity::Remark ? "note" : spellSeverity(message.severity)},
      {"message", toSARIFText(message.text + (message.fix.empty() ? "" : "\nfix: " + message.fix))},
      {"relatedLocations", std::move(related)}};
  if (!message.rule.empty())
    result["ruleId"] = message.rule;
  if (!message.position.file.empty())
    result["locations"] = json::Array{toSARIF(message.position, lines)};
  return result;
}

/// A caller of the C API may print rules of its own, which have no description.
json::Object describeRule(const std::string &id) {
  json::Object description{{"id", toJSON(id)}};
  if (Expected<const Rule &> rule = findRule(id)) {
    description["shortDescription"] = toSARIFText(rule->getSummary().str());
    description["fullDescription"] = toSARIFText(rule->explanation.str());
  } else {
    consumeError(rule.takeError());
  }
  return description;
}

void printSARIF(ArrayRef<Message> messages, StringRef tool, raw_ostream &out) {
  json::Array results, rules;
  StringSet<> seen;
  SourceLines lines;
  for (const Message &message : messages) {
    results.push_back(toSARIF(message, lines));
    if (!message.rule.empty() && seen.insert(message.rule).second)
      rules.push_back(describeRule(message.rule));
  }
  json::Object driver{{"name", tool}, {"rules", std::move(rules)}};
  json::Object run{{"tool", json::Object{{"driver", std::move(driver)}}},
                   {"columnKind", "unicodeCodePoints"},
                   {"results", std::move(results)}};
  json::OStream(out, 2).value(
      json::Object{{"$schema", "https://json.schemastore.org/sarif-2.1.0.json"},
                   {"version", "2.1.0"},
                   {"runs", json::Array{std::move(run)}}});
  out << '\n';
}

} // namespace

StringRef spellSeverity(Severity severity) {
  static constexpr StringLiteral names[] = {"error", "warning", "remark"};
  return names[static_cast<int>(severity)];
}

bool WarningPolicy::apply(StringRef rule, Severity &severity) const {
  if (severity != Severity::Error && ignored.contains(rule))
    return false;
  if (severity == Severity::Warning && (raiseAll || raised.contains(rule)))
    severity = Severity::Error;
  return true;
}

void printMessages(ArrayRef<Message> messages, MessageFormat format, StringRef tool,
                   raw_ostream &out) {
  if (format == MessageFormat::SARIF)
    return printSARIF(messages, tool, out);
  TextPrinter printer(tool, out);
  for (const Message &message : messages)
    format == MessageFormat::Text ? printer.print(message) : printJSON(message, out);
}

bool hasErrors(ArrayRef<Message> messages) {
  return any_of(messages, [](const Message &m) { return m.severity == Severity::Error; });
}

} // namespace shardopt
