#include "Checkpoint/Formats/Format.h"

using namespace llvm;

namespace shardopt::checkpoint {

extern const Format kMindSporeCheckpoint;
static constexpr const Format *kFormats[] = {&kSafetensors, &kMindSporeCheckpoint};

ArrayRef<const Format *> getFormats() { return kFormats; }

std::string listFormats(StringRef prefix) {
  auto spell = [&](const Format *format) { return (prefix + format->name).str(); };
  return joinWords(to_vector(map_range(kFormats, spell)), "or");
}

const Format *findFormat(StringRef name) {
  const auto *found = find_if(kFormats, [&](const Format *each) { return each->name == name; });
  return found == std::end(kFormats) ? nullptr : *found;
}

const Format *findFormatOfFile(StringRef path) {
  return findFormat(path.rsplit('.').second.lower());
}

const Format &getFormatOfFile(StringRef path) {
  const Format *format = findFormatOfFile(path);
  return format ? *format : kSafetensors;
}

} // namespace shardopt::checkpoint
