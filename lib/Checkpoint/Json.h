#ifndef SHARDOPT_CHECKPOINT_JSON_H
#define SHARDOPT_CHECKPOINT_JSON_H

// LLVM's JSON parser recurses, and takes kilobytes for each object. Headers have an object for each
// tensor and may be hostile, so they go to it one member at a time, and within limits.

#include "llvm/ADT/SmallVector.h"
#include "llvm/Support/JSON.h"

namespace shardopt::checkpoint {

inline constexpr uint64_t kMaxJsonBytes = uint64_t{64} << 20;

llvm::Expected<llvm::json::Value> parseJson(llvm::StringRef text);

/// Visits the key and the unparsed value of each member of the object `text`, in file order.
llvm::Error
forEachJsonMember(llvm::StringRef text,
                  llvm::function_ref<llvm::Error(llvm::StringRef, llvm::StringRef)> visit);

/// Like `forEachJsonMember`, with each value parsed.
llvm::Error
forEachJsonValue(llvm::StringRef text,
                 llvm::function_ref<llvm::Error(llvm::StringRef, const llvm::json::Value &)> visit);

/// Nothing unless `value` is a list of integers.
std::optional<llvm::SmallVector<int64_t, 4>> getIntegers(const llvm::json::Value *value);

} // namespace shardopt::checkpoint

#endif // SHARDOPT_CHECKPOINT_JSON_H
