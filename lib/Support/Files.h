#ifndef SHARDOPT_SUPPORT_FILES_H
#define SHARDOPT_SUPPORT_FILES_H

#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBuffer.h"

namespace shardopt {

/// The largest program or dump that the tools read.
inline constexpr uint64_t kMaxInputBytes = (uint64_t{1} << 31) - 1;

/// Reads a file, or standard input for `-`, without its UTF-8 byte-order mark. UTF-16 with a
/// byte-order mark becomes UTF-8. Other bytes, line endings included, stay as they are. An error's
/// text does not repeat the path.
llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>> readTextFile(llvm::StringRef path,
                                                                 uint64_t limit = kMaxInputBytes);

/// What `readTextFile` does to a file's bytes, for text that is already in memory.
llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>>
decodeText(std::unique_ptr<llvm::MemoryBuffer> buffer);

/// Writes a file, or standard output for `-`. An existing file is replaced only once the new
/// contents are complete.
llvm::Error replaceFile(llvm::StringRef path, llvm::StringRef contents);

} // namespace shardopt

#endif // SHARDOPT_SUPPORT_FILES_H
