#ifndef SHARDOPT_SUPPORT_WORDING_H
#define SHARDOPT_SUPPORT_WORDING_H

// Numbers, lists and suggestions as messages spell them.

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

#include <string>
#include <vector>

namespace shardopt {

/// "512 B", "1.5 MiB".
std::string formatBytes(double bytes);

/// "1 stage", "2 stages".
std::string countNoun(int64_t count, llvm::StringRef noun, llvm::StringRef plural = {});

/// "a, b and c", or with another last word. Past `limit` items it ends in "and 5 more".
std::string joinWords(llvm::ArrayRef<std::string> words, llvm::StringRef last = "and",
                      size_t limit = 12);
std::string joinNumbers(llvm::ArrayRef<int64_t> numbers, llvm::StringRef last = "and",
                        size_t limit = 12);

/// "[32, ?, 128]".
std::string formatShape(llvm::ArrayRef<int64_t> shape);

/// Up to `limit` of `names`, the closest to `name` first.
std::vector<std::string> findNearest(llvm::StringRef name, llvm::ArrayRef<std::string> names,
                                     size_t limit = 1);

std::string toPythonTuple(llvm::ArrayRef<std::string> items);
/// `none` for no name, a string for one, and a tuple of strings for several.
std::string toPythonNames(llvm::ArrayRef<std::string> names, llvm::StringRef none = "None");

} // namespace shardopt

#endif // SHARDOPT_SUPPORT_WORDING_H
