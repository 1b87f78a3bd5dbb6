#ifndef SHARDOPT_DIAGNOSTICS_FINDING_H
#define SHARDOPT_DIAGNOSTICS_FINDING_H

// Findings travel through MLIR's diagnostic engine, so that they also work in mlir-opt, in the
// language server and under --verify-diagnostics: the rule id ends the message, and the fix is a
// note that starts with "fix: ". Its edits are the diagnostic's metadata.

#include "Diagnostics/Collector.h"

#include "mlir/IR/Diagnostics.h"

namespace shardopt {

struct Finding {
  struct Note {
    mlir::Location location;
    std::string text;
  };

  Finding(Severity severity, llvm::StringRef rule, mlir::Location location, const llvm::Twine &text)
      : severity(severity), rule(rule), location(location), text(text.str()) {}

  static Finding error(llvm::StringRef rule, mlir::Location location, const llvm::Twine &text) {
    return {Severity::Error, rule, location, text};
  }
  static Finding warning(llvm::StringRef rule, mlir::Location location, const llvm::Twine &text) {
    return {Severity::Warning, rule, location, text};
  }

  Finding &note(mlir::Location at, const llvm::Twine &noteText);
  /// A note that belongs to no line.
  Finding &note(const llvm::Twine &noteText);
  Finding &withFix(const llvm::Twine &fixText);
  Finding &withEdit(Edit<mlir::Location> edit);

  /// Sends this to the diagnostic engine. Fails if it is an error.
  mlir::LogicalResult emit() const;

  Severity severity;
  std::string rule;
  mlir::Location location;
  std::string text;
  std::vector<Note> notes;
  std::string fix;
  std::vector<Edit<mlir::Location>> edits;
};

/// The collector of findings, whose subjects are ops and values.
class FindingList : public Collector<Finding, const void *> {
public:
  /// Findings of one rule merge if they have the same `cause`, which by default is their text and
  /// line. They count once per `subject`, so a callee's op does not count again for every call.
  /// Returns the new finding for the caller to complete, or null if it merged with an earlier one.
  Finding *add(Finding finding, const void *subject = nullptr, llvm::StringRef cause = {});

  /// Emits everything in the order of discovery. Fails if there is an error.
  mlir::LogicalResult emit() const;
};

/// Emits a message from a layer that knows no MLIR. Fails if it is an error.
mlir::LogicalResult emitMessage(mlir::MLIRContext *context, const Message &message);

/// The inverse of `Finding::emit`. It points at the model's own line and turns the other frames
/// into notes. An error of MLIR's own, which has no rule, is `bad-input`.
Message toMessage(mlir::Diagnostic &diagnostic);

/// While it lives, turns a context's diagnostics into messages.
class MessageCapture : public mlir::ScopedDiagnosticHandler {
public:
  MessageCapture(mlir::MLIRContext *context, std::vector<Message> &messages,
                 const WarningPolicy &policy = {})
      : ScopedDiagnosticHandler(context, [&messages, policy](mlir::Diagnostic &diagnostic) {
          Message message = toMessage(diagnostic);
          if (policy.apply(message.rule, message.severity))
            messages.push_back(std::move(message));
        }) {}
};

} // namespace shardopt

#endif // SHARDOPT_DIAGNOSTICS_FINDING_H
