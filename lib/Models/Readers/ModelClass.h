#ifndef SHARDOPT_MODELS_READERS_MODELCLASS_H
#define SHARDOPT_MODELS_READERS_MODELCLASS_H

// The keys that the Python class of each model type reads. One size has other names in other
// classes, and most classes take any key and say nothing.

#include "Models/Readers/Families.h"
#include "Models/Readers/MindFormers/Schema.h"

namespace shardopt::models {

class ModelClass {
public:
  /// Hides the keys that the class passes over, so that the model is read as it will be built. Of a
  /// custom class, or one that is not known, any key may count.
  ModelClass(Document &in, Family family, const Document::Section &sizes,
             const Document::Section &moe, bool isCustom);

  /// Checks the names by which MindFormers finds the classes of the config and of the model.
  void checkNames(const Document::Section &arch, bool areRequired);
  /// Once the model has been read, logs the keys that are refused, wrong or without effect.
  void checkKeys();

  /// The class with which MindFormers 1.8 trains a type of Transformers, or nothing: one of
  /// `Mcore`, or a legacy one that is built the same.
  static llvm::StringRef findTrainedClass(llvm::StringRef type, bool isMcore = true);
  /// Whether this key of a config.json reaches the class of `Mcore`.
  static bool takesKey(llvm::StringRef type, llvm::StringRef key);

  struct Row;

private:
  void checkAliases();
  void checkUnread(const Document::Entry &entry);

  Document &in;
  const Document::Section &sizes;
  bool isCustom, isMcore;
  /// Null if the class is not known.
  const Row *row = nullptr;
  KeyList keys;
  std::vector<Document::Entry> entries, passedOver;
};

} // namespace shardopt::models

#endif // SHARDOPT_MODELS_READERS_MODELCLASS_H
