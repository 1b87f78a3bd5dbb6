#ifndef SHARDOPT_BACKENDS_RUNTIME_TENSORFILES_H
#define SHARDOPT_BACKENDS_RUNTIME_TENSORFILES_H

// Arguments from, and results to, .npy and .safetensors files.

#include "Backends/Runtime/Signature.h"
#include "Checkpoint/Formats/Format.h"

namespace shardopt {

/// The one array of a .npy file. Its type is spelt as in safetensors.
struct NpyArray {
  checkpoint::StoredTensor tensor;
  bool isFortranOrder = false, isBigEndian = false;
};
llvm::Expected<NpyArray> readNpy(const checkpoint::ByteSource &file);
/// Widens bf16, which NumPy lacks, to f32.
std::string encodeNpy(const HostTensor &tensor);

/// Safetensors' name for a type, and the inverse.
std::string getStoredName(Scalar scalar);
std::optional<Scalar> parseStoredName(llvm::StringRef name);

/// Fails if an integer does not fit, or if a real number would become an integer.
llvm::Expected<HostTensor> convertElements(const HostTensor &tensor, Scalar scalar);

/// Gives a tensor for each argument, without data if no source has it. A source is a file, a
/// folder of files, or NAME=FILE. Reports every fault.
mlir::FailureOr<std::vector<HostTensor>> loadInputs(llvm::ArrayRef<std::string> sources,
                                                    const Signature &signature,
                                                    mlir::MLIRContext *context);

/// Writes a .safetensors file, a .npy file of the only result, or a folder of .npy files.
llvm::Error saveResults(llvm::StringRef path, llvm::ArrayRef<Port> ports,
                        llvm::ArrayRef<HostTensor> results);

} // namespace shardopt

#endif // SHARDOPT_BACKENDS_RUNTIME_TENSORFILES_H
