#ifndef SHARDOPT_MODELS_READERS_FAMILIES_H
#define SHARDOPT_MODELS_READERS_FAMILIES_H

#include "Models/Readers/Document.h"

namespace shardopt::models {

/// Whose code builds the model, which decides the names of its weights and the rules it obeys.
enum class Family : uint8_t {
  /// MindFormers' own models, and those since `use_legacy: False`.
  Llama,
  Gpt2,
  PanGu,
  Mcore,
  HuggingFace,
  HuggingFaceGpt2,
};

inline bool isHuggingFace(Family family) { return family >= Family::HuggingFace; }

/// The family of a type, among files whose types are of `usual` unless they are known better.
Family findFamily(llvm::StringRef type, Family usual);

/// Gives `model` what its type assumes where a config is silent, and the names of its weights.
void applyType(Model &model, Family family);

/// Reads the sizes of the model, if its type is a decoder. `moe` may have those of its experts.
void readModel(Document &document, Family family, const Document::Section &sizes,
               const Document::Section &moe);

} // namespace shardopt::models

#endif // SHARDOPT_MODELS_READERS_FAMILIES_H
