#include "Document.h"

#include "Driver/Input.h"
#include "Support/Files.h"

#include "mlir/Support/ToolUtilities.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/LSP/Protocol.h"
#include "llvm/Support/Regex.h"

using namespace llvm;

namespace shardopt {

/// The UTF-16 units of the character that a byte of UTF-8 starts; 0 if it continues one.
static unsigned countUnits(char byte) {
  return (byte & 0xC0) == 0x80 ? 0 : getNumBytesForUTF8(byte) == 4 ? 2 : 1;
}

static int countUnits(StringRef text) {
  return sum_of(map_range(text, [](char byte) { return countUnits(byte); }));
}

/// Past the last line, it is the empty end of the text.
static StringRef getLine(StringRef text, int64_t number) {
  for (; number > 0 && !text.empty(); --number)
    text = text.substr(std::min(text.find('\n'), text.size()) + 1);
  return text.take_until([](char c) { return c == '\n' || c == '\r'; });
}

static size_t countBytes(StringRef line, int64_t units) {
  size_t bytes = 0;
  while (bytes < line.size() && (units > 0 || countUnits(line[bytes]) == 0))
    units -= countUnits(line[bytes++]);
  return bytes;
}

static size_t findOffset(StringRef text, const json::Object *position) {
  if (!position)
    return 0;
  StringRef line = getLine(text, position->getInteger("line").value_or(0));
  return line.data() - text.data() +
         countBytes(line, position->getInteger("character").value_or(0));
}

void Document::convertColumns(json::Object &fields, Unit to) const {
  std::optional<int64_t> row = fields.getInteger("line"), column = fields.getInteger("character");
  if (row && column) {
    StringRef line = getLine(text, *row);
    fields["character"] =
        to == Unit::Bytes ? countBytes(line, *column) : countUnits(line.take_front(*column));
    return;
  }
  if (fields.getString("uri").value_or(uri) != uri)
    return;
  SmallVector<json::Value *> pending;
  for (auto &field : fields)
    pending.push_back(&field.second);
  while (!pending.empty()) {
    json::Value *value = pending.pop_back_val();
    if (json::Object *object = value->getAsObject())
      convertColumns(*object, to);
    else if (json::Array *array = value->getAsArray())
      append_range(pending, make_pointer_range(*array));
  }
}

void Document::edit(const json::Object &change) {
  size_t begin = 0, end = text.size();
  if (const json::Object *range = change.getObject("range")) {
    begin = findOffset(text, range->getObject("start"));
    end = std::max(begin, findOffset(text, range->getObject("end")));
  }
  text.replace(begin, end - begin, change.getString("text").value_or(""));
}

namespace {

class Translator {
public:
  Translator(const Document &document, StringRef file) : document(document), file(file) {
    StringRef(document.text).split(lines, '\n');
  }

  json::Object translate(const Message &message) const {
    static constexpr lsp::DiagnosticSeverity severities[] = {lsp::DiagnosticSeverity::Error,
                                                             lsp::DiagnosticSeverity::Warning,
                                                             lsp::DiagnosticSeverity::Information};
    std::string text = message.text;
    json::Array related;
    auto addNote = [&](const SourcePosition &at, const std::string &note) {
      if (std::optional<json::Object> location = locate(at))
        related.push_back(json::Object{{"location", std::move(*location)}, {"message", fix(note)}});
      else
        text += "\n" + (at.file.empty() ? "" : formatv("{0}:{1}: ", at.file, at.line).str()) + note;
    };
    if (message.position.file != file && !message.position.file.empty())
      addNote(message.position, "this is the source of the error");
    for (const Message::Note &note : message.notes)
      addNote(note.position, note.text);
    if (!message.fix.empty())
      text += "\nfix: " + message.fix;
    json::Array edits;
    for (const Edit<SourcePosition> &edit : message.edits)
      if (edit.position.file == file && !edit.before.empty() && !edit.after.empty())
        edits.push_back(json::Object{{"start", getRange(edit.position).start},
                                     {"before", fix(edit.before)},
                                     {"after", fix(edit.after)}});
    return json::Object{
        {"data", std::move(edits)},
        {"range", getRange(findInDocument(message.position))},
        {"severity", static_cast<int>(severities[static_cast<int>(message.severity)])},
        {"code", message.rule},
        {"source", "shard-opt"},
        {"message", fix(text)},
        {"relatedInformation", std::move(related)}};
  }

private:
  static std::string fix(StringRef text) {
    return json::isUTF8(text) ? text.str() : json::fixUTF8(text);
  }

  /// A position in another file shows where the document's `loc(...)` names it, else at the top.
  SourcePosition findInDocument(const SourcePosition &at) const {
    if (at.file == file)
      return at;
    std::string spelling = formatv("\"{0}\":{1}:{2}", at.file, at.line, at.column);
    for (auto [index, line] : enumerate(lines))
      if (size_t column = line.find(spelling); column != StringRef::npos)
        return {file.str(), static_cast<unsigned>(index + 1), static_cast<unsigned>(column + 1)};
    return {file.str(), 1, 1};
  }

  /// In the document, it covers the word at the position: an op's name, or a value's.
  lsp::Range getRange(const SourcePosition &at) const {
    int row = std::max(at.line, 1U) - 1;
    size_t column = std::max(at.column, 1U) - 1;
    if (at.file != file || static_cast<size_t>(row) >= lines.size())
      return lsp::Position(row, column);
    StringRef line = lines[row];
    auto toPosition = [&](size_t bytes) {
      return lsp::Position(row, countUnits(line.take_front(bytes)));
    };
    return {toPosition(column), toPosition(line.find_first_of(" \t\r,:()<>[]{}", column + 1))};
  }

  std::optional<json::Object> locate(const SourcePosition &at) const {
    std::string uri = document.uri;
    if (at.file != file) {
      SmallString<128> path;
      if (at.file.empty() || sys::fs::real_path(at.file, path))
        return std::nullopt;
      std::optional<lsp::URIForFile> other = expectedToOptional(lsp::URIForFile::fromFile(path));
      if (!other)
        return std::nullopt;
      uri = other->uri();
    }
    return json::Object{{"uri", uri}, {"range", getRange(at)}};
  }

  const Document &document;
  StringRef file;
  SmallVector<StringRef> lines;
};

} // namespace

json::Array Document::diagnose(const Request &request) const {
  std::optional<lsp::URIForFile> parsed = expectedToOptional(lsp::URIForFile::fromURI(uri));
  StringRef file = parsed ? parsed->file() : uri;
  Translator translator(*this, file);
  json::Array diagnostics;
  // Text from JSON is UTF-8, so decoding only drops a byte-order mark.
  std::unique_ptr<MemoryBuffer> whole =
      cantFail(decodeText(MemoryBuffer::getMemBuffer(text, file)));
  (void)forEachPart(std::move(whole), mlir::kDefaultSplitMarker, nulls(),
                    [&](std::unique_ptr<MemoryBuffer> part, raw_ostream &) {
                      for (const Message &message :
                           process(std::move(part), request, /*isDraft=*/true).messages)
                        diagnostics.push_back(translator.translate(message));
                      return success();
                    });
  return diagnostics;
}

static lsp::Position getPosition(StringRef text, const char *at) {
  StringRef before = text.take_front(at - text.data());
  return {static_cast<int>(before.count('\n')), countUnits(before.substr(before.rfind('\n') + 1))};
}

json::Array Document::findFixes(const json::Object &diagnostic, const Request &request) const {
  // An edit names where its op or argument starts, and others near it may have the same annotation.
  constexpr unsigned kMaxTries = 8;
  json::Array actions;
  const json::Array *edits = diagnostic.getArray("data");
  const json::Object *edit = edits && edits->size() == 1 ? edits->front().getAsObject() : nullptr;
  if (!edit)
    return actions;
  StringRef after = edit->getString("after").value_or("");
  std::string pattern;
  for (char c : edit->getString("before").value_or(""))
    if (c != ' ')
      pattern += (pattern.empty() ? "" : "[[:space:]]*") + Regex::escape({&c, 1});
  StringRef rest = StringRef(text).substr(findOffset(text, edit->getObject("start")));
  SmallVector<StringRef, 1> match;
  for (unsigned tries = 0; tries < kMaxTries && Regex(pattern).match(rest, &match); ++tries) {
    rest = rest.substr(match[0].end() - rest.begin());
    lsp::Range range(getPosition(text, match[0].begin()), getPosition(text, match[0].end()));
    Document edited = *this;
    edited.edit(json::Object{{"range", range}, {"text", after}});
    if (any_of(edited.diagnose(request), [&](const json::Value &left) {
          return left.getAsObject()->getString("message") == diagnostic.getString("message");
        }))
      continue;
    lsp::WorkspaceEdit change{{{uri, {lsp::TextEdit{range, after.str()}}}}};
    actions.push_back(json::Object{{"title", "Change to " + after.str()},
                                   {"kind", "quickfix"},
                                   {"diagnostics", json::Array{json::Object(diagnostic)}},
                                   {"edit", change}});
    break;
  }
  return actions;
}

} // namespace shardopt
