#ifndef SHARDOPT_CONFIG_MODELCLASS_H
#define SHARDOPT_CONFIG_MODELCLASS_H

// The keys that the Python class of each model type reads. One size has other names in other
// classes, and most classes take any key and say nothing.

#include "Config/Schema.h"

namespace shardopt::config {

class ModelClass {
public:
  /// Hides the keys that the class passes over, so that the model is read as it will be built. Of a
  /// custom class, or one that is not known, any key may count.
  ModelClass(Document &in, const Document::Section &sizes, const Document::Section &moe,
             bool isCustom);

  /// Checks the names by which MindFormers finds the classes of the config and of the model.
  void checkNames(const Document::Section &arch, bool areRequired);
  /// Once the model has been read, logs the keys that are refused, wrong or without effect.
  void checkKeys();

  /// Whether MindFormers 1.8 trains this type when `use_legacy` is False, and then with which
  /// class.
  static llvm::StringRef findTrainedClass(llvm::StringRef type);
  /// Whether this key of a config.json reaches that class.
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

} // namespace shardopt::config

#endif // SHARDOPT_CONFIG_MODELCLASS_H
