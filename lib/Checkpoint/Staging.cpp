#include "Checkpoint/Staging.h"

#include "Checkpoint/File.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/xxhash.h"

#include <cstdio>
#include <fcntl.h>
#include <filesystem>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

using namespace llvm;

namespace shardopt::checkpoint {

/// Locks do not reach other hosts on every network file system, so a host only
/// judges its own folders.
static std::string getStagingPrefix() {
  char host[256] = {};
  gethostname(host, sizeof(host) - 1);
  return ".unfinished-" + utohexstr(uint32_t(xxh3_64bits(StringRef(host)))) + "-";
}

static int openFolder(const std::string &path) {
  return open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

/// Removes links, and never what they point to.
static void removeTree(const std::string &path) {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

Expected<std::unique_ptr<Staging>> Staging::create(StringRef output) {
  std::unique_ptr<Staging> staging(new Staging);
  staging->output = output;
  staging->createdOutput = !sys::fs::exists(output);
  if (std::error_code code =
          sys::fs::create_directories(output, /*IgnoreExisting=*/true, sys::fs::all_all))
    return createStringError("cannot create the folder: " + code.message());

  std::string prefix = getStagingPrefix();
  std::string path = joinPath(output, prefix + "XXXXXX");
  if (!mkdtemp(path.data()))
    return makeSystemError("write to the folder");
  staging->path = path;
  staging->lock = openFolder(path);
  if (flock(staging->lock, LOCK_EX) != 0)
    return staging;

  Expected<std::vector<std::string>> names = listFolder(output);
  if (!names)
    return names.takeError();
  for (const std::string &name : *names) {
    std::string other = joinPath(output, name);
    if (!StringRef(name).starts_with(prefix) || other == path)
      continue;
    // An empty one may belong to a run that is about to lock it. Moving before
    // removing means that even a live run could not publish half a rank.
    std::error_code code;
    int lock = openFolder(other);
    if (lock >= 0 && !std::filesystem::is_empty(other, code) && flock(lock, LOCK_EX | LOCK_NB) == 0)
      consumeError(staging->withdraw(name));
    if (lock >= 0)
      close(lock);
  }
  return staging;
}

Staging::~Staging() {
  if (!path.empty())
    removeTree(path);
  if (lock >= 0)
    close(lock);
  // This fails, as it should, if anything was published.
  if (createdOutput)
    rmdir(output.c_str());
}

Expected<std::string> Staging::addFolder(StringRef name) {
  std::string folder = joinPath(path, name);
  if (mkdir(folder.c_str(), 0777) != 0)
    return makeSystemError("create the folder");
  return folder;
}

Error Staging::publish(StringRef name, bool replace) {
  std::string from = joinPath(path, name), to = joinPath(output, name);
  if (rename(from.c_str(), to.c_str()) == 0)
    return Error::success();
  if (!replace || !is_contained({EEXIST, ENOTEMPTY, ENOTDIR}, errno))
    return makeSystemError("put the finished folder in place");
  if (renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_EXCHANGE) == 0)
    return Error::success();

  // Without an exchange, the rank is missing for a moment but never mixed.
  std::string old = from + ".old";
  if (rename(to.c_str(), old.c_str()) != 0)
    return makeSystemError("replace the folder");
  if (rename(from.c_str(), to.c_str()) == 0)
    return Error::success();
  Error error = makeSystemError("put the finished folder in place");
  (void)rename(old.c_str(), to.c_str());
  return error;
}

Error Staging::withdraw(StringRef name) {
  std::string old = joinPath(path, name + ".old");
  if (rename(joinPath(output, name).c_str(), old.c_str()) != 0)
    return makeSystemError("remove the folder");
  removeTree(old);
  return Error::success();
}

Error syncFolder(StringRef folder) {
  int descriptor = openFolder(folder.str());
  Error error = descriptor >= 0 && fsync(descriptor) == 0 ? Error::success()
                                                          : makeSystemError("write the folder");
  if (descriptor >= 0)
    close(descriptor);
  return error;
}

} // namespace shardopt::checkpoint
