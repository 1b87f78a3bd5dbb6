#include "Options/MessageOptions.h"

#include "Diagnostics/Rules.h"
#include "Support/Files.h"

using namespace llvm;

namespace shardopt {

bool RuleParser::parse(cl::Option &option, StringRef, StringRef text, std::string &id) {
  if (text.empty())
    return false;
  Expected<const Rule &> rule = findRule(text);
  if (!rule)
    return option.error(toString(rule.takeError()));
  id = rule->id;
  return false;
}

MessageOptions::MessageOptions(cl::OptionCategory &category)
    : format("diagnostics", cl::desc("The form of the diagnostics"), cl::init(MessageFormat::Text),
             cl::values(clEnumValN(MessageFormat::Text, "text", "For people (the default)"),
                        clEnumValN(MessageFormat::JSON, "json", "One object per line"),
                        clEnumValN(MessageFormat::SARIF, "sarif", "SARIF 2.1.0")),
             cl::cat(category)),
      file("diagnostics-file", cl::desc("Write the diagnostics to a file, not to standard error"),
           cl::value_desc("file"), cl::cat(category)),
      raised("werror", cl::desc("Treat all warnings, or those of some rules, as errors"),
             cl::value_desc("rules"), cl::ValueOptional, cl::CommaSeparated, cl::cat(category)),
      ignored("ignore", cl::desc("Silence the warnings and remarks of some rules"),
              cl::value_desc("rules"), cl::CommaSeparated, cl::cat(category)) {}

WarningPolicy MessageOptions::getPolicy() const {
  WarningPolicy policy;
  policy.raised.insert_range(raised);
  policy.ignored.insert_range(ignored);
  policy.raiseAll = policy.raised.contains("");
  return policy;
}

int MessageOptions::report(ArrayRef<Message> messages, StringRef tool) const {
  if (file.empty()) {
    errs().SetBuffered();
    printMessages(messages, format, tool, errs());
    errs().SetUnbuffered();
    return hasErrors(messages);
  }
  std::string text;
  raw_string_ostream stream(text);
  printMessages(messages, format, tool, stream);
  if (Error error = replaceFile(file, text)) {
    printMessages(messages, MessageFormat::Text, tool, errs());
    errs() << tool << ": error: cannot write the diagnostics: " << toString(std::move(error))
           << '\n';
    return 1;
  }
  return hasErrors(messages);
}

} // namespace shardopt
