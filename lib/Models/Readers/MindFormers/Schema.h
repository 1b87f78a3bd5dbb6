#ifndef SHARDOPT_MODELS_READERS_MINDFORMERS_SCHEMA_H
#define SHARDOPT_MODELS_READERS_MINDFORMERS_SCHEMA_H

// The keys that MindFormers 1.8 and MindSpore 2.10 take in each section, and their values.

#include "Models/Readers/MindFormers/MindFormers.h"

namespace shardopt::models {

/// Keys, written as words. `key=kind` says what the value must be: `flag`, `int`, `count` (above
/// 0), `float`, `number`, `text`, `list`, `map`, `dtype`, `real` (a dtype of Mcore), `any` but
/// null, or one of `a|b|c`. A `?` after it allows null.
class KeyList {
public:
  explicit KeyList(llvm::StringRef words = "") { add(words); }
  void add(llvm::StringRef words);

  bool contains(llvm::StringRef key) const { return kinds.contains(key); }
  std::vector<std::string> getKeys() const;
  llvm::StringRef getKind(llvm::StringRef key) const { return kinds.lookup(key); }
  /// Logs a key that is not in the list, where MindFormers stops at one.
  void refuseKey(Document &in, const Document::Entry &entry, llvm::StringRef owner) const;

private:
  llvm::StringMap<llvm::StringRef> kinds;
};

/// Logs a value that is not of this kind; see `KeyList`.
void checkKind(Document &in, const Document::Entry &entry, llvm::StringRef kind);

/// So that Python reads it back as a float.
std::string spellFloat(double number);

/// The one of `names` that `word` seems a slip for, or nothing.
std::string findSlip(llvm::StringRef word, llvm::ArrayRef<std::string> names);

/// The section outside which a key has no effect, or nothing.
llvm::StringRef findHome(llvm::StringRef key);
/// Warns, and returns true, if the key belongs in another section than `section`.
bool checkStrayKey(Document &in, const Document::Entry &entry, llvm::StringRef section);

/// A config without a trainer is an excerpt, in which required names may be left out.
bool isWholeJob(const Document &in, const Document::Section &top);

/// Checks every section but the model's. Call it after they have been read.
void checkSections(Document &in, const Document::Section &top, const MindFormers &job);

} // namespace shardopt::models

#endif // SHARDOPT_MODELS_READERS_MINDFORMERS_SCHEMA_H
