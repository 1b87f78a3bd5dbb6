// MLIR's language server, with the verifier's diagnostics.
//
// Upstream's server has no hook for a check of the whole module. So it runs on a thread behind two
// pipes and answers everything, and its diagnostics are replaced on their way to the editor. It
// counts columns in bytes, so positions are converted in both directions.

#include "Document.h"
#include "Driver/CommandLine.h"
#include "Driver/Input.h"
#include "Options/MessageOptions.h"
#include "shardopt/Passes.h"
#include "shardopt/Version.h"

#include "mlir/Tools/mlir-lsp-server/MlirLspServerMain.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/LSP/Transport.h"

#include <mutex>
#include <thread>
#include <unistd.h>

using namespace llvm;
using namespace shardopt;

namespace {

/// Copies messages until the input ends or `rewrite`, which may change them, returns false.
void relay(int from, int to, function_ref<bool(json::Object &message)> rewrite) {
  lsp::JSONTransportInputOverFile input(fdopen(from, "rb"));
  raw_fd_ostream out(to, /*shouldClose=*/true);
  bool goesOn = true;
  for (std::string text; goesOn && !input.isEndOfInput() && !input.hasError();) {
    if (failed(input.readMessage(text)))
      continue;
    std::optional<json::Value> message = expectedToOptional(json::parse(text));
    if (json::Object *fields = message ? message->getAsObject() : nullptr) {
      goesOn = rewrite(*fields);
      text = formatv("{0}", *message);
    }
    (out << "Content-Length: " << text.size() << "\r\n\r\n" << text).flush();
  }
  out.close();
  out.clear_error();
}

class Session {
public:
  explicit Session(Request request) : request(std::move(request)) {}

  bool handleEditor(json::Object &message) {
    StringRef method = message.getString("method").value_or("");
    json::Object *params = message.getObject("params");
    const json::Object *item = params ? params->getObject("textDocument") : nullptr;
    StringRef uri = item ? item->getString("uri").value_or("") : "";
    if (uri.empty())
      return method != "exit";
    json::Array *changes = params->getArray("contentChanges");
    if (method == "textDocument/didOpen") {
      open[uri] = {uri.str(), item->getString("text").value_or("").str()};
      await(open[uri], *item);
    } else if (method == "textDocument/didChange" && changes && open.contains(uri)) {
      Document &document = open[uri];
      for (const json::Value &change : *changes)
        if (const json::Object *fields = change.getAsObject())
          document.edit(*fields);
      *changes = json::Array{json::Object{{"text", document.text}}};
      await(document, *item);
    } else if (method == "textDocument/didClose") {
      open.erase(uri);
    } else if (const json::Value *id = message.get("id"); id && open.contains(uri)) {
      Question question{open[uri]};
      const json::Object *context = params->getObject("context");
      if (const json::Array *shown = context ? context->getArray("diagnostics") : nullptr)
        for (const json::Value &diagnostic : *shown)
          if (const json::Object *fields = diagnostic.getAsObject())
            for (json::Value &fix : question.document.findFixes(*fields, request))
              question.fixes.push_back(std::move(fix));
      question.document.convertColumns(*params, Document::Unit::Bytes);
      std::scoped_lock lock(mutex);
      asked[formatv("{0}", *id).str()] = std::move(question);
    }
    return true;
  }

  bool handleUpstream(json::Object &message) {
    json::Object *params = message.getObject("params");
    if (params && message.getString("method") == "textDocument/publishDiagnostics") {
      if (std::optional<Document> document = takeAwaited(*params))
        (*params)["diagnostics"] = document->diagnose(request);
    } else if (const json::Value *id = message.get("id")) {
      std::scoped_lock lock(mutex);
      if (auto question = asked.find(formatv("{0}", *id).str()); question != asked.end()) {
        question->second.document.convertColumns(message, Document::Unit::UTF16);
        if (json::Array *actions = message.getArray("result"))
          actions->insert(actions->begin(), question->second.fixes.begin(),
                          question->second.fixes.end());
        asked.erase(question);
      }
    }
    return true;
  }

private:
  struct Question {
    Document document;
    /// For a request for code actions, ours.
    json::Array fixes = {};
  };

  void await(Document &document, const json::Object &item) {
    document.version = item.getInteger("version").value_or(0);
    std::scoped_lock lock(mutex);
    awaited.push_back(document);
  }

  std::optional<Document> takeAwaited(const json::Object &params) {
    std::scoped_lock lock(mutex);
    auto found = find_if(awaited, [&](const Document &document) {
      return params.getString("uri") == document.uri &&
             params.getInteger("version") == document.version;
    });
    if (found == awaited.end())
      return std::nullopt;
    Document document = std::move(*found);
    // Upstream answers in order, so it has refused whatever came earlier.
    awaited.erase(awaited.begin(), found + 1);
    return document;
  }

  Request request;
  StringMap<Document> open;
  std::mutex mutex;
  /// The versions that upstream has yet to publish diagnostics for.
  std::vector<Document> awaited;
  /// The text that each unanswered request is about, by the request's id.
  StringMap<Question> asked;
};

} // namespace

int main(int argc, char **argv) {
  InitLLVM init(argc, argv);
  cl::OptionCategory category("Options");
  ConfigurationOptions configuration(category);
  RuleListOption ignored("ignore", cl::desc("Silence the warnings and remarks of some rules"),
                         cl::value_desc("rules"), cl::CommaSeparated, cl::cat(category));
  cl::opt<bool> stdio("stdio", cl::desc("Accepted for editors that pass it"), cl::cat(category));
  cl::HideUnrelatedOptions(category);
  cl::SetVersionPrinter([](raw_ostream &out) { out << "shard-lsp-server " SHARDOPT_VERSION "\n"; });
  cl::ParseCommandLineOptions(argc, argv, "A language server, on standard input and output.\n");
  Request request;
  request.steps.configuration = configuration.get();
  request.steps.verify = request.allowsUnregistered = true;
  cantFail(request.set("ignore", join(ignored, ",")));
  Session session(request);

  int fromEditor = dup(STDIN_FILENO), toEditor = dup(STDOUT_FILENO), requests[2], replies[2];
  if (fromEditor < 0 || toEditor < 0 || pipe(requests) != 0 || pipe(replies) != 0) {
    std::perror("shard-lsp-server");
    return 1;
  }
  dup2(requests[0], STDIN_FILENO);
  dup2(replies[1], STDOUT_FILENO);
  close(replies[1]);
  std::thread reader(
      [&] { relay(fromEditor, requests[1], std::bind_front(&Session::handleEditor, &session)); });
  std::thread writer(
      [&] { relay(replies[0], toEditor, std::bind_front(&Session::handleUpstream, &session)); });

  mlir::DialectRegistry registry;
  registerDialects(registry);
  int status = 0;
  runOnLargeStack([&] { status = failed(mlir::MlirLspServerMain(1, argv, registry)); });
  outs().flush();
  // This closes the pipe, and leaves LLVM's stream a descriptor to close.
  dup2(STDERR_FILENO, STDOUT_FILENO);
  writer.join();
  reader.join();
  return status;
}
