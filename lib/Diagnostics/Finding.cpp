#include "Diagnostics/Finding.h"

#include "Diagnostics/SourceFrames.h"

#include "mlir/IR/Builders.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace shardopt {

static constexpr StringLiteral kFixPrefix = "fix: ";

Finding &Finding::note(Location at, const Twine &noteText) {
  notes.push_back({at, noteText.str()});
  return *this;
}

Finding &Finding::note(const Twine &noteText) { return note(location, noteText); }

Finding &Finding::withFix(const Twine &fixText) {
  fix = fixText.str();
  return *this;
}

Finding &Finding::withEdit(Edit<Location> edit) {
  edits.push_back(std::move(edit));
  return *this;
}

LogicalResult Finding::emit() const {
  static constexpr DiagnosticSeverity severities[] = {
      DiagnosticSeverity::Error, DiagnosticSeverity::Warning, DiagnosticSeverity::Remark};
  Diagnostic diagnostic(location, severities[static_cast<int>(severity)]);
  diagnostic << Twine(text) + " [" + rule + "]";
  for (const Note &note : notes)
    diagnostic.attachNote(note.location) << Twine(note.text);
  if (!fix.empty())
    diagnostic.attachNote() << kFixPrefix + fix;
  Builder builder(location.getContext());
  for (const Edit<Location> &edit : edits)
    diagnostic.getMetadata().emplace_back(builder.getArrayAttr(
        {LocationAttr(edit.position),
         builder.getStrArrayAttr({edit.kind, edit.subject, edit.before, edit.after}),
         builder.getBoolAttr(edit.isApplied)}));
  location.getContext()->getDiagEngine().emit(std::move(diagnostic));
  return failure(severity == Severity::Error);
}

Finding *FindingList::add(Finding finding, const void *subject, StringRef cause) {
  std::string key = finding.rule + '\n' + cause.str();
  if (cause.empty()) {
    SourcePosition at = getModelFrame(finding.location);
    key += (Twine(at.file) + ":" + Twine(at.line) + ":" + Twine(at.column) + finding.text).str();
    // Two edits to make are two causes.
    key += finding.fix;
  }
  return record(std::move(finding), std::move(key), ArrayRef(&subject, subject ? 1 : 0));
}

LogicalResult FindingList::emit() const {
  for (const Entry &entry : getEntries()) {
    Finding finding = entry.report;
    if (entry.subjects.size() > 1)
      finding.text += " (" + std::to_string(entry.subjects.size()) + " times)";
    (void)finding.emit();
  }
  return failure(hasErrors());
}

LogicalResult emitMessage(MLIRContext *context, const Message &message) {
  auto locate = [&](const SourcePosition &at) {
    return at.file.empty() ? UnknownLoc::get(context) : makeFrame(context, at);
  };
  Finding finding(message.severity, message.rule, locate(message.position), message.text);
  for (const Message::Note &note : message.notes)
    finding.note(note.position.file.empty() ? finding.location : locate(note.position), note.text);
  for (const auto &[kind, position, subject, before, after, isApplied] : message.edits)
    finding.withEdit({kind, locate(position), subject, before, after, isApplied});
  return finding.withFix(message.fix).emit();
}

/// Moves a trailing " [rule-id]" from the text to the rule.
static void extractRule(Message &message) {
  auto [text, rule] = StringRef(message.text).rsplit(" [");
  if (rule.consume_back("]") && !rule.empty() && llvm::isLower(rule.front()) &&
      llvm::all_of(rule, [](char c) { return llvm::isLower(c) || c == '-'; })) {
    message.rule = rule.str();
    message.text = text.str();
  } else if (message.severity == Severity::Error) {
    message.rule = "bad-input";
  }
}

/// Shows where the framework took over, and the nearest callers in the model.
static void addFrameNotes(Message &message, Location location) {
  constexpr unsigned kMaxCallers = 3;
  std::vector<SourcePosition> frames = getFrames(location);
  auto own = llvm::find_if(frames, [](auto &frame) { return !isFrameworkFile(frame.file); });
  if (own == frames.end())
    return;
  if (own != frames.begin())
    message.notes.push_back({frames.front(), "the framework makes the op here"});
  std::vector<std::pair<std::string, unsigned>> shown = {{own->file, own->line}};
  for (const Message::Note &note : message.notes)
    shown.emplace_back(note.position.file, note.position.line);
  unsigned callers = 0;
  for (const SourcePosition &frame : llvm::make_range(own + 1, frames.end())) {
    std::pair line(frame.file, frame.line);
    if (isFrameworkFile(frame.file) || llvm::is_contained(shown, line))
      continue;
    shown.push_back(line);
    message.notes.push_back({frame, "called from here"});
    if (++callers == kMaxCallers)
      break;
  }
}

Message toMessage(Diagnostic &diagnostic) {
  Message message;
  message.severity = diagnostic.getSeverity() == DiagnosticSeverity::Error     ? Severity::Error
                     : diagnostic.getSeverity() == DiagnosticSeverity::Warning ? Severity::Warning
                                                                               : Severity::Remark;
  message.position = getModelFrame(diagnostic.getLocation());
  message.text = diagnostic.str();
  extractRule(message);
  for (Diagnostic &note : diagnostic.getNotes()) {
    std::string text = note.str();
    if (StringRef(text).starts_with(kFixPrefix))
      message.fix = text.substr(kFixPrefix.size());
    else if (note.getLocation() == diagnostic.getLocation())
      message.notes.push_back({{}, text});
    else
      message.notes.push_back({getModelFrame(note.getLocation()), text});
  }
  for (const DiagnosticArgument &argument : diagnostic.getMetadata()) {
    auto edit = cast<ArrayAttr>(argument.getAsAttribute());
    auto text = [&](unsigned field) {
      return cast<StringAttr>(cast<ArrayAttr>(edit[1])[field]).str();
    };
    message.edits.push_back({text(0), getModelFrame(cast<LocationAttr>(edit[0])), text(1), text(2),
                             text(3), cast<BoolAttr>(edit[2]).getValue()});
  }
  addFrameNotes(message, diagnostic.getLocation());
  return message;
}

} // namespace shardopt
