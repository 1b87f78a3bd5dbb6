#ifndef SHARDOPT_CHECKPOINT_STAGING_H
#define SHARDOPT_CHECKPOINT_STAGING_H

// Rank folders that appear whole or not at all.

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <memory>
#include <string>

namespace shardopt::checkpoint {

/// A hidden folder inside the output, in which ranks are written before each is
/// renamed into place. It is removed with this object. What a killed run leaves
/// behind is removed by the next run on the same host.
class Staging {
public:
  /// Creates `output` if need be.
  static llvm::Expected<std::unique_ptr<Staging>> create(llvm::StringRef output);
  Staging(const Staging &) = delete;
  Staging &operator=(const Staging &) = delete;
  ~Staging();

  /// Creates the folder `name` here, and returns its path.
  llvm::Expected<std::string> addFolder(llvm::StringRef name);
  /// Moves the folder `name` to the output. Only with `replace` may it take the
  /// place of one that has files.
  llvm::Error publish(llvm::StringRef name, bool replace);
  /// Takes the folder `name` out of the output, in one step.
  llvm::Error withdraw(llvm::StringRef name);

private:
  Staging() = default;

  std::string output, path;
  bool createdOutput = false;
  /// Holds the lock that tells other runs that this one is alive.
  int lock = -1;
};

/// Waits until the names in `folder` are on the disk.
llvm::Error syncFolder(llvm::StringRef folder);

} // namespace shardopt::checkpoint

#endif // SHARDOPT_CHECKPOINT_STAGING_H
