// Tells MindSpore's compiler phases apart, and picks and imports the dump of the right one.

#include "Frameworks/MindSpore/Import/Import.h"

#include "Diagnostics/Finding.h"
#include "Diagnostics/SourceFrames.h"
#include "Frameworks/MindSpore/Dialect.h"
#include "Frameworks/MindSpore/Import/Importer.h"
#include "Support/Wording.h"
#include "shardopt/Dialect/Shard.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

using namespace mlir;
namespace fs = llvm::sys::fs;
namespace path = llvm::sys::path;

namespace shardopt {

/// The passes after which the graph is as the parallel passes will find it, the best first.
static constexpr StringLiteral kUsablePasses[] = {"dataset_repeat_opt", "pre_auto_parallel"};
static constexpr StringLiteral kRightFile =
    "11_dataset_repeat_opt_*.ir (06_pre_auto_parallel_*.ir in MindSpore 2.0), which MindSpore "
    "writes under MS_DEV_SAVE_GRAPHS=2";

/// The place of a file's pass in `kUsablePasses`.
static std::optional<unsigned> getPreference(StringRef file) {
  for (auto [index, pass] : llvm::enumerate(kUsablePasses))
    if (path::filename(file).contains(pass))
      return index;
  return std::nullopt;
}

/// Why a dump cannot be used, as a clause; empty if it can.
static StringRef findWrongPhase(const ms::Dump &dump, StringRef file) {
  auto isSplit = [](StringRef flag) {
    return flag.ends_with("run_once_only") && flag != "auto_parallel_run_once_only";
  };
  if (llvm::any_of(dump.flags, isSplit) || dump.isCutIntoStages)
    return "after MindSpore had split the graph, so it holds one rank's slices";
  if (!llvm::is_contained(dump.flags, "auto_parallel_finish_pre_action") && !getPreference(file))
    return "before MindSpore had prepared the graph for splitting, or with no parallel mode set";
  return "";
}

bool isMindSporeDump(StringRef text) {
  text = ms::skipPreamble(text);
  return text.consume_front("#") && text.ltrim().starts_with("IR entry");
}

static Location locate(llvm::MemoryBufferRef buffer, const char *position, MLIRContext *context) {
  StringRef text = buffer.getBuffer();
  size_t offset = position >= text.begin() && position <= text.end() ? position - text.begin() : 0;
  StringRef before = text.take_front(offset);
  size_t lineStart = before.rfind('\n') + 1;
  // A line can be megabytes long, so the quote is an excerpt or nothing.
  constexpr size_t kMaxQuote = 200;
  StringRef line = text.substr(lineStart).split('\n').first.rtrim();
  std::string quote = line.take_front(kMaxQuote).str();
  if (!llvm::json::isUTF8(quote))
    quote = llvm::json::fixUTF8(quote);
  return makeFrame(context, {buffer.getBufferIdentifier().str(),
                             static_cast<unsigned>(before.count('\n') + 1),
                             static_cast<unsigned>(offset - lineStart + 1), quote});
}

static void reportWrongPhase(llvm::MemoryBufferRef buffer, StringRef phase, MLIRContext *context) {
  std::string fix = ("check " + kRightFile).str();
  StringRef file = buffer.getBufferIdentifier();
  if (fs::is_regular_file(file)) {
    StringRef folder = path::has_parent_path(file) ? path::parent_path(file) : ".";
    std::optional<std::string> right = llvm::expectedToOptional(findMindSporeDump(folder));
    if (right && getPreference(*right) && !fs::equivalent(*right, file))
      fix = "check " + *right + " instead";
  }
  (void)Finding::error("bad-input", locate(buffer, nullptr, context),
                       "this dump was written " + phase + "; the one to check is " + kRightFile)
      .withFix(fix)
      .emit();
}

OwningOpRef<ModuleOp> importMindSporeDump(llvm::MemoryBufferRef buffer, MLIRContext *context) {
  context->loadDialect<func::FuncDialect, ShardDialect, ms::MindSporeDialect>();
  ms::Dump dump;
  ms::DumpError error;
  bool isParsed = succeeded(ms::parseDump(buffer.getBuffer(), dump, error));
  // Dumps of other phases have forms that the parser need not know.
  if (StringRef phase = findWrongPhase(dump, buffer.getBufferIdentifier());
      !phase.empty() && (isParsed || !error.isCutShort) && dump.hasHeader) {
    reportWrongPhase(buffer, phase, context);
    return nullptr;
  }
  if (isParsed)
    if (OwningOpRef<ModuleOp> module = ms::Importer(dump, buffer, context, error).run())
      return module;
  (void)Finding::error("bad-input", locate(buffer, error.position, context), error.message).emit();
  return nullptr;
}

/// Every rank has the same graph. Beside the model's, a run compiles small graphs that initialise
/// it; of equal ones the last is the newest. So the greatest key is the best.
static auto getMerit(const std::string &file, uint64_t bytes) {
  uint64_t rank = 0;
  (void)path::parent_path(file).rsplit("rank_").second.consumeInteger(10, rank);
  return std::tuple(~getPreference(file).value_or(~0U), ~rank, bytes, file);
}

static bool holdsUsableDump(StringRef file) {
  auto buffer = llvm::MemoryBuffer::getFile(file);
  ms::Dump dump;
  ms::DumpError error;
  return buffer && succeeded(ms::parseDump((*buffer)->getBuffer(), dump, error)) &&
         findWrongPhase(dump, file).empty();
}

llvm::Expected<std::string> findMindSporeDump(StringRef folder) {
  constexpr int kMaxFolderDepth = 3;
  std::vector<std::tuple<unsigned, uint64_t, uint64_t, std::string>> candidates;
  std::error_code failure;
  for (fs::recursive_directory_iterator entry(folder, failure), end; entry != end && !failure;
       entry.increment(failure)) {
    if (entry.level() >= kMaxFolderDepth)
      entry.no_push();
    if (path::extension(entry->path()) == ".ir")
      if (auto status = entry->status(); status && fs::is_regular_file(*status))
        candidates.push_back(getMerit(entry->path(), status->getSize()));
  }
  if (failure && candidates.empty())
    return llvm::createStringError("cannot read this folder: " + failure.message());
  if (candidates.empty())
    return llvm::createStringError("this folder holds no MindSpore dump; expected " + kRightFile);
  if (std::string best = std::get<std::string>(*llvm::max_element(candidates)); getPreference(best))
    return best;

  // The files were renamed, or the pass was not dumped.
  std::vector<std::string> usable;
  for (const auto &[pass, rank, bytes, file] : candidates)
    if (holdsUsableDump(file))
      usable.push_back(file);
  if (usable.size() == 1)
    return usable.front();
  if (usable.empty())
    return llvm::createStringError("this folder holds only dumps of other compiler phases; "
                                   "expected " +
                                   kRightFile);
  llvm::sort(usable);
  return llvm::createStringError(
      "this folder holds several dumps that could be checked; name one: " +
      joinWords(usable, "or", 4));
}

} // namespace shardopt
