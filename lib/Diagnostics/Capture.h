#ifndef SHARDOPT_DIAGNOSTICS_CAPTURE_H
#define SHARDOPT_DIAGNOSTICS_CAPTURE_H

#include "Diagnostics/Finding.h"

namespace shardopt {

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

#endif // SHARDOPT_DIAGNOSTICS_CAPTURE_H
