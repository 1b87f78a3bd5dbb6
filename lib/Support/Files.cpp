#include "Support/Files.h"

#include "Support/Wording.h"

#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/raw_ostream.h"

using namespace llvm;

namespace shardopt {

static Error refuseSize(uint64_t limit) {
  return createStringError("the file is larger than the limit of " +
                           formatBytes(static_cast<double>(limit)));
}

/// Reads a pipe or device, which has no size to check beforehand and may never end.
static Expected<std::unique_ptr<MemoryBuffer>> readStream(StringRef path, uint64_t limit) {
  Expected<sys::fs::file_t> file =
      path == "-" ? sys::fs::getStdinHandle() : sys::fs::openNativeFileForRead(path);
  if (!file)
    return file.takeError();
  std::string text;
  std::vector<char> chunk(1 << 16);
  Expected<size_t> count = sys::fs::readNativeFile(*file, chunk);
  for (; count && *count && text.size() <= limit; count = sys::fs::readNativeFile(*file, chunk))
    text.append(chunk.data(), *count);
  if (path != "-")
    sys::fs::closeFile(*file);
  if (!count)
    return count.takeError();
  if (text.size() > limit)
    return refuseSize(limit);
  return MemoryBuffer::getMemBufferCopy(text, path == "-" ? "<stdin>" : path);
}

static Expected<std::unique_ptr<MemoryBuffer>> readBytes(StringRef path, uint64_t limit) {
  if (path == "-")
    return readStream(path, limit);
  sys::fs::file_status status;
  if (std::error_code error = sys::fs::status(path, status))
    return createStringError("cannot read the file: " + error.message());
  if (sys::fs::is_directory(status))
    return createStringError("this is a folder, not a file");
  if (!sys::fs::is_regular_file(status))
    return readStream(path, limit);
  if (status.getSize() > limit)
    return refuseSize(limit);
  auto buffer = MemoryBuffer::getFile(path);
  if (!buffer)
    return createStringError("cannot read the file: " + buffer.getError().message());
  return std::move(*buffer);
}

Expected<std::unique_ptr<MemoryBuffer>> readTextFile(StringRef path, uint64_t limit) {
  Expected<std::unique_ptr<MemoryBuffer>> buffer = readBytes(path, limit);
  if (!buffer)
    return buffer;
  return decodeText(std::move(*buffer));
}

Expected<std::unique_ptr<MemoryBuffer>> decodeText(std::unique_ptr<MemoryBuffer> buffer) {
  StringRef text = buffer->getBuffer(), name = buffer->getBufferIdentifier();
  if (text.consume_front("\xEF\xBB\xBF"))
    return MemoryBuffer::getMemBufferCopy(text, name);
  ArrayRef<char> bytes(text.data(), text.size());
  if (!hasUTF16ByteOrderMark(bytes))
    return buffer;
  std::string converted;
  if (bytes.size() % 2 != 0 || !convertUTF16ToUTF8String(bytes, converted))
    return createStringError("the file starts like UTF-16 but is not valid UTF-16");
  return MemoryBuffer::getMemBufferCopy(converted, name);
}

Error replaceFile(StringRef path, StringRef contents) {
  auto write = [&](raw_ostream &out) -> Error {
    (out << contents).flush();
    // Every stream here has a file descriptor behind it.
    auto &file = static_cast<raw_fd_ostream &>(out);
    std::error_code error = file.error();
    file.clear_error();
    return error ? createFileError(path, error) : Error::success();
  };
  // Renaming over a link, a pipe or a device would replace it instead of writing through it.
  if (path != "-" && sys::fs::exists(path) && !sys::fs::is_regular_file(path)) {
    std::error_code error;
    raw_fd_ostream out(path, error);
    return error ? createFileError(path, error) : write(out);
  }
  SmallString<128> resolved;
  if (path == "-" || sys::fs::real_path(path, resolved))
    resolved = path;
  return writeToOutput(resolved, write);
}

} // namespace shardopt
