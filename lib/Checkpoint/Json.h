#ifndef SHARDOPT_CHECKPOINT_JSON_H
#define SHARDOPT_CHECKPOINT_JSON_H

// Headers have an object for each tensor. LLVM's JSON takes kilobytes for each, and forgets the
// order of keys and their repeats, so RapidJSON parses them into a flat list of values.

#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/iterator.h"
#include "llvm/Support/Error.h"

namespace shardopt::checkpoint {

inline constexpr uint64_t kMaxJsonBytes = uint64_t{64} << 20;

/// A value of a `JsonDocument`, in which its contents follow it. What is absent reads as null, so
/// `value["a"]["b"].getInteger()` needs just one test.
struct Json {
  enum Kind : uint8_t { Null, Boolean, Number, String, List, Object };
  struct Iterator : llvm::iterator_adaptor_base<Iterator, const Json *, std::forward_iterator_tag> {
    explicit Iterator(const Json *value) : iterator_adaptor_base(value) {}
    Iterator &operator++() { return *this = Iterator(I + I->span); }
  };

  /// The items of a list or the members of an object, in file order.
  Iterator begin() const { return Iterator(this + 1); }
  Iterator end() const { return Iterator(this + span); }
  const Json &operator[](llvm::StringRef name) const;

  /// Empty unless this is a string.
  llvm::StringRef getString() const { return kind == String ? text : ""; }
  std::optional<int64_t> getInteger() const;
  std::optional<llvm::SmallVector<int64_t, 4>> getIntegers() const;
  /// Does not depend on spacing.
  uint64_t hash() const;

  Kind kind = Null;
  /// The number of values in this one, itself included.
  uint32_t span = 1;
  llvm::StringRef key = {}, text = {};
};

class JsonDocument {
public:
  /// `text` must be one object.
  static llvm::Expected<JsonDocument> parse(llvm::StringRef text);
  static llvm::Expected<JsonDocument> read(llvm::StringRef path, uint64_t limit = kMaxJsonBytes);

  const Json &getRoot() const { return values.front(); }

private:
  std::unique_ptr<char[]> strings;
  std::vector<Json> values;
};

} // namespace shardopt::checkpoint

#endif // SHARDOPT_CHECKPOINT_JSON_H
