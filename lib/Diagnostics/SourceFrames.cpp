#include "Diagnostics/SourceFrames.h"

#include "mlir/IR/BuiltinAttributes.h"

using namespace mlir;

namespace shardopt {

Location makeFrame(MLIRContext *context, const SourcePosition &position) {
  Location frame = FileLineColLoc::get(context, position.file, position.line, position.column);
  if (position.quote.empty())
    return frame;
  return FusedLoc::get(context, frame, StringAttr::get(context, position.quote));
}

std::vector<SourcePosition> getFrames(Location location) {
  // Locations form a graph, whose unfolding may be far larger than its text.
  constexpr unsigned kMaxSteps = 4096;
  std::vector<SourcePosition> frames;
  SmallVector<std::pair<Location, StringRef>> pending = {{location, {}}};
  for (unsigned step = 0; !pending.empty() && step < kMaxSteps; ++step) {
    auto [next, quote] = pending.pop_back_val();
    if (auto file = dyn_cast<FileLineColRange>(next)) {
      frames.push_back(
          {file.getFilename().str(), file.getStartLine(), file.getStartColumn(), quote.str()});
    } else if (auto call = dyn_cast<CallSiteLoc>(next)) {
      pending.append({{call.getCaller(), {}}, {call.getCallee(), {}}});
    } else if (auto name = dyn_cast<NameLoc>(next)) {
      pending.emplace_back(name.getChildLoc(), quote);
    } else if (auto fused = dyn_cast<FusedLoc>(next); fused && !fused.getLocations().empty()) {
      auto text = dyn_cast_if_present<StringAttr>(fused.getMetadata());
      bool isQuote = text && fused.getLocations().size() == 1;
      for (Location part : llvm::reverse(fused.getLocations()))
        pending.emplace_back(part, isQuote ? text.getValue() : StringRef());
    }
  }
  return frames;
}

/// Each folder, and whether its files are a framework's. The first that matches decides.
static std::vector<std::pair<StringRef, bool>> &getPackages() {
  static std::vector<std::pair<StringRef, bool>> packages;
  return packages;
}

void addPackages(ArrayRef<StringRef> folders, bool areFramework) {
  for (StringRef folder : folders)
    getPackages().emplace_back(folder, areFramework);
}

bool isFrameworkFile(StringRef file) {
  std::string path = "/" + file.str();
  llvm::replace(path, '\\', '/');
  auto contains = [&](const Twine &part) { return StringRef(path).contains(part.str()); };
  for (auto [folder, isFramework] : getPackages())
    if (contains("-packages/" + folder + "/") || contains("/python/" + folder + "/"))
      return isFramework;
  return false;
}

SourcePosition getModelFrame(Location location) {
  std::vector<SourcePosition> frames = getFrames(location);
  for (const SourcePosition &frame : frames)
    if (!isFrameworkFile(frame.file))
      return frame;
  return frames.empty() ? SourcePosition() : frames.front();
}

} // namespace shardopt
