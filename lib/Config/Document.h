#ifndef SHARDOPT_CONFIG_DOCUMENT_H
#define SHARDOPT_CONFIG_DOCUMENT_H

// A config and the files that it builds on, read as Python reads them: a later key wins, `<<`
// merges, and `base_config` supplies what is left out.

#include "Config/Config.h"
#include "Plan/Yaml.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/Support/MemoryBuffer.h"

namespace shardopt::config {

class Document {
public:
  struct Entry {
    const YamlNode *key = nullptr, *value = nullptr;
    llvm::StringRef file;

    explicit operator bool() const { return value != nullptr; }
    SourcePosition locate() const { return value->locate(file); }
    SourcePosition locateKey() const { return key->locate(file); }
  };
  /// The maps that make up one section, the one that wins first.
  using Section = llvm::SmallVector<Entry, 2>;
  /// The names of one setting. The first stands for it in `Config::sources`.
  using Names = llvm::ArrayRef<llvm::StringRef>;

  Document(Config &config, MessageLog &log) : config(config), log(log) {}

  /// The top level of `text` and of its bases, or nothing after an error.
  Section parse(llvm::StringRef text, llvm::StringRef file);
  Section open(llvm::StringRef path, const SourcePosition &from);

  Section enter(const Section &section, llvm::StringRef key);
  /// A key that is absent or null gives nothing.
  Entry find(const Section &section, Names names) const;
  /// The entry that counts for each key, null or not.
  std::vector<Entry> list(const Section &section) const;
  /// From now on, the document is read as if it lacked this key.
  void hide(const Entry &entry) { hidden.insert(entry.key); }
  /// Like `find`, and records where the setting is.
  Entry read(const Section &section, Names names);

  /// Each of these leaves `value` alone, and returns false, if the setting is absent or wrong.
  bool readCount(const Section &section, Names names, int64_t &value, int64_t least = 1,
                 int64_t most = int64_t{1} << 24);
  bool readFlag(const Section &section, Names names, bool &value);
  bool readReal(const Section &section, Names names, double &value);
  bool readTable(const Section &section, Names names, Table &value);
  bool readTable(const Entry &entry, Table &value);
  std::string readText(const Section &section, Names names);

  void warnOfRepeats(const Section &section);
  /// Logs a value that cannot be read.
  void refuse(const Entry &entry, const llvm::Twine &expected);
  bool isRefused(const Entry &entry) const { return refused.contains(entry.key); }
  /// Logs what keeps MindFormers 1.8 from starting.
  Message &stop(llvm::StringRef rule, const SourcePosition &at, const llvm::Twine &text) {
    return log.add(config.refusal, rule, at, text);
  }
  /// Past this, more findings about keys would only bury the first ones.
  bool isLogFull() const { return log.getEntries().size() > 50; }

  Config &config;
  MessageLog &log;

  /// A setting that has been read, and the value that it came to.
  struct Asked {
    llvm::SmallVector<llvm::StringRef> names;
    std::string value;
  };
  /// By each of its names.
  llvm::StringMap<Asked> asked;

private:
  struct File {
    std::string name;
    std::unique_ptr<llvm::MemoryBuffer> buffer;
    YamlNode root;
  };

  Entry findIn(const Entry &map, llvm::StringRef name) const;
  void addMap(Section &section, const Entry &map);
  /// Hides the keys of `losers` that `winners` has too, with all that is under them.
  void replaceKeys(llvm::ArrayRef<Entry> winners, llvm::ArrayRef<Entry> losers);
  void remember(Names names, const std::string &value);

  std::deque<File> files;
  llvm::DenseSet<const YamlNode *> hidden, refused;
};

/// These take quoted text too.
std::optional<int64_t> toNumber(const YamlNode &node);
std::optional<bool> toFlag(const YamlNode &node);

/// Reads the sizes of a model whose family is already set. `moe` is `moe_config`.
void readModel(Document &document, const Document::Section &sizes, const Document::Section &moe);
/// Reads what a MindFormers model has switched on, and logs what does not go together.
void readFeatures(Document &document, const Document::Section &sizes, const Document::Section &moe);

} // namespace shardopt::config

#endif // SHARDOPT_CONFIG_DOCUMENT_H
