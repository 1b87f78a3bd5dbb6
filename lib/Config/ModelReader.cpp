// The sizes of a model, under the names that MindFormers' releases and Hugging Face give them.

#include "Config/Quantization.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/MathExtras.h"

using namespace llvm;

namespace shardopt::config {
namespace {

constexpr int64_t kMaxLayers = 1024, kMaxWidth = int64_t{1} << 18, kMaxExperts = 4096;

/// What a model's class assumes where its config is silent.
struct Defaults {
  StringLiteral type;
  int64_t layers, hidden, heads, kvHeads, headSize, ffn, vocabulary, sequence;
};
constexpr Defaults kDefaults[] = {
    {"LlamaConfig", 32, 4096, 32, 0, 0, 0, 32000, 2048},
    {"GPT2Config", 12, 768, 12, 0, 0, 0, 50257, 1024},
    {"PanguAlphaConfig", 32, 2560, 32, 0, 0, 10240, 40000, 1024},
    {"gpt2", 12, 768, 12, 0, 0, 0, 50257, 0},
    {"llama", 32, 4096, 32, 0, 0, 11008, 32000, 0},
    {"mistral", 32, 4096, 32, 8, 0, 14336, 32000, 0},
    {"mixtral", 32, 4096, 32, 8, 0, 14336, 32000, 0},
    {"qwen2", 32, 4096, 32, 32, 0, 22016, 151936, 0},
    {"qwen3", 32, 4096, 32, 32, 128, 22016, 151936, 0},
    {"qwen3_moe", 24, 2048, 32, 4, 0, 6144, 151936, 0},
    {"deepseek_v3", 61, 7168, 128, 128, 0, 18432, 129280, 0},
};

class ModelReader {
public:
  ModelReader(Document &in, const Document::Section &sizes, const Document::Section &moe)
      : in(in), model(in.config.model), sizes(sizes), moe(moe) {
    this->moe.append(sizes);
  }

  void run() {
    applyType();
    in.readCount(sizes, {"num_layers", "num_hidden_layers", "n_layer"}, model.layers, 1,
                 kMaxLayers);
    in.readCount(sizes, {"hidden_size", "n_embd", "n_embed"}, model.hidden, 1, kMaxWidth);
    in.readCount(sizes, {"num_heads", "num_attention_heads", "n_head"}, model.heads, 1, 4096);
    in.readCount(sizes, {"vocab_size", "padded_vocab_size"}, model.vocabulary);
    model.hasSizes = model.layers && model.hidden && model.heads && model.vocabulary;
    readSequence();
    if (!model.hasSizes)
      return;
    readAttention();
    readFeedForward();
    readExperts();
    readTypes();
    readQuantization(in, sizes);
    if (!isGpt())
      in.readFlag(sizes, {"tie_word_embeddings"}, model.isTied);
    if (bool isUntied = !model.isTied;
        in.readFlag(sizes, {"untie_embeddings_and_output_weights"}, isUntied))
      model.isTied = !isUntied;
  }

private:
  bool isGpt() const {
    return is_contained({Family::Gpt2, Family::PanGu, Family::HuggingFaceGpt2}, model.family);
  }

  void applyType() {
    StringRef type = model.type;
    for (const Defaults &row : kDefaults)
      if (row.type == type)
        std::tie(model.layers, model.hidden, model.heads, model.kvHeads, model.headSize, model.ffn,
                 model.vocabulary, model.sequence) =
            std::tie(row.layers, row.hidden, row.heads, row.kvHeads, row.headSize, row.ffn,
                     row.vocabulary, row.sequence);
    if (isGpt()) {
      model.isGated = false;
      model.isTied = model.hasQkvBias = model.hasOutputBias = model.hasFfnBias = true;
      model.hasNormBias = model.hasDropout = true;
    }
    bool isGlm = type.starts_with("ChatGLM");
    model.fusesQkv = model.family == Family::Mcore || model.family == Family::HuggingFaceGpt2;
    model.fusesGate = model.keepsExpertsWhole = model.family == Family::Mcore;
    model.repeatsKvHeads = isGlm;
    model.normalisesQk = type.starts_with("qwen3");
    model.hasQkvBias |= type.starts_with("qwen2");
    model.isTied |= type.starts_with("gemma");
    if (type == "mixtral")
      std::tie(model.experts, model.chosenExperts) = std::pair(8, 2);
    if (type == "qwen3_moe")
      std::tie(model.experts, model.chosenExperts, model.expertFfn) = std::tuple(128, 8, 768);
    if (type == "deepseek_v3") {
      std::tie(model.experts, model.chosenExperts, model.expertFfn) = std::tuple(256, 8, 2048);
      std::tie(model.queryRank, model.kvRank, model.headSize, model.rotarySize, model.valueSize) =
          std::tuple(1536, 512, 128, 64, 128);
      model.denseLayers = 3;
      sharedExperts = 1;
    }
    constexpr StringLiteral kExact[] = {"LlamaConfig", "GPT2Config", "PanguAlphaConfig", "gpt2",
                                        "llama",       "mistral",    "mixtral",          "qwen2",
                                        "qwen3",       "qwen3_moe",  "deepseek_v3"};
    model.isKnown = is_contained(kExact, type);
    if (!model.isKnown)
      model.doubt = "the model type '" + model.type + "' is not known";
  }

  void readSequence() {
    constexpr int64_t kUsualSequence = 4096;
    int64_t longest = 0;
    if (model.isHuggingFace())
      in.readCount(sizes, {"max_position_embeddings", "n_positions"}, longest);
    in.readCount(sizes, {"seq_length"}, model.sequence);
    if (model.sequence == 0)
      model.sequence = longest ? std::min(longest, kUsualSequence) : kUsualSequence;
    if (isGpt() && model.type != "BloomConfig")
      model.positions = std::max(longest, model.sequence);
  }

  /// A null replaces the class's default, and the size then follows from the others.
  void deriveIfNull(StringRef key, int64_t &size) {
    for (const Document::Entry &entry : in.list(sizes))
      if (entry.key->text == key && entry.value->isNull())
        size = 0;
  }

  void readAttention() {
    deriveIfNull("num_key_value_heads", model.kvHeads);
    if (model.family == Family::Mcore && !model.kvRank)
      deriveIfNull("head_dim", model.headSize);
    bool isGrouped = true;
    in.readFlag(sizes, {"multi_query_attention"}, isGrouped);
    if (isGrouped)
      in.readCount(
          sizes, {"n_kv_heads", "num_key_value_heads", "num_query_groups", "multi_query_group_num"},
          model.kvHeads, 1, 4096);
    in.readCount(sizes, {"head_dim", "qk_nope_head_dim", "kv_channels"}, model.headSize, 1, 4096);
    in.readCount(sizes, {"kv_lora_rank"}, model.kvRank, 0, kMaxWidth);
    if (model.kvHeads == 0 || model.kvRank)
      model.kvHeads = model.heads;
    // To serve these models, MindFormers copies a KV head to each rank that needs it.
    if (model.family == Family::Mcore && in.config.task == Config::Task::Predict &&
        in.config.degrees.tensor > model.kvHeads) {
      model.repeatsKvHeads = true;
      model.doubt = "its KV heads are repeated";
    }
    if (model.headSize == 0)
      model.headSize = std::max<int64_t>(model.hidden / model.heads, 1);
    if (model.kvRank) {
      // An explicit null means that queries have no latent.
      if (!in.readCount(sizes, {"q_lora_rank"}, model.queryRank, 0, kMaxWidth) &&
          in.config.find("kv_lora_rank").isGiven)
        model.queryRank = 0;
      in.readCount(sizes, {"qk_nope_head_dim"}, model.headSize, 1, 4096);
      in.readCount(sizes, {"qk_rope_head_dim"}, model.rotarySize, 0, 4096);
      in.readCount(sizes, {"v_head_dim"}, model.valueSize, 1, 4096);
      if (!model.isHuggingFace())
        model.doubt = "the weights of latent attention have other names in each release";
    }
    if (model.valueSize == 0)
      model.valueSize = model.headSize;

    in.readFlag(sizes, {"qkv_has_bias", "attention_bias", "add_qkv_bias"}, model.hasQkvBias);
    if (model.family == Family::HuggingFace && !StringRef(model.type).starts_with("qwen2"))
      model.hasOutputBias = model.hasQkvBias;
    if (in.readFlag(sizes, {"add_bias_linear", "mlp_bias"}, model.hasFfnBias) &&
        !model.isHuggingFace())
      model.hasOutputBias = model.hasFfnBias;
    model.hasQkvBias |= model.family == Family::Mcore && model.hasFfnBias;
    in.readFlag(sizes, {"attn_proj_has_bias"}, model.hasOutputBias);
    in.readFlag(sizes, {"qk_layernorm", "use_qk_norm"}, model.normalisesQk);

    bool isContiguous = false, isInterleaved = true;
    if (model.family == Family::Llama && in.readFlag(sizes, {"qkv_concat"}, isContiguous))
      model.fusesQkv = model.fusesGate = isContiguous;
    if (model.family == Family::Mcore) {
      in.readFlag(sizes, {"use_contiguous_weight_layout_attention"}, isContiguous);
      in.readFlag(sizes, {"use_interleaved_weight_layout_mlp"}, isInterleaved);
    }
    if (isContiguous || !isInterleaved)
      model.doubt = "the order of the rows in its fused weights depends on the release";

    double dropout = model.hasDropout ? 0.1 : 0;
    in.readReal(sizes, {"attention_dropout", "attention_dropout_rate", "attn_pdrop"}, dropout);
    model.hasDropout = dropout > 0;
  }

  void readFeedForward() {
    if (model.family == Family::Mcore)
      deriveIfNull("intermediate_size", model.ffn);
    in.readFlag(sizes, {"gated_linear_unit"}, model.isGated);
    if (in.readCount(sizes, {"intermediate_size", "ffn_hidden_size", "n_inner"}, model.ffn, 1,
                     4 * kMaxWidth) ||
        model.ffn)
      return;
    int64_t ratio = 4, multiple = 256;
    in.readCount(sizes, {"expand_ratio"}, ratio, 1, 16);
    model.ffn = ratio * model.hidden;
    if (model.family != Family::Llama)
      return;
    // Llama's own arithmetic, with the 0.01 that MindFormers adds.
    if (double factor = 0; in.readReal(sizes, {"ffn_dim_multiplier"}, factor))
      model.ffn = static_cast<int64_t>((factor + 0.01) * static_cast<double>(model.ffn));
    in.readCount(sizes, {"multiple_of"}, multiple, 1, kMaxWidth);
    model.ffn = divideCeilSigned(std::max<int64_t>(2 * model.ffn / 3, 1), multiple) * multiple;
    in.config.sources["intermediate_size"] = {"the feed-forward size",
                                              in.config.find("multiple_of").position, false};
  }

  void readExperts() {
    in.readCount(
        moe,
        {"expert_num", "num_experts", "n_routed_experts", "num_local_experts", "num_moe_experts"},
        model.experts, 0, kMaxExperts);
    if (model.experts < 2)
      return;
    model.chosenExperts = std::max<int64_t>(model.chosenExperts, 1);
    in.readCount(moe, {"num_experts_chosen", "num_experts_per_tok", "moe_router_topk"},
                 model.chosenExperts, 1, kMaxExperts);
    in.readCount(moe, {"moe_intermediate_size", "moe_ffn_hidden_size"}, model.expertFfn, 1,
                 4 * kMaxWidth);
    if (model.expertFfn == 0) {
      model.expertFfn = model.ffn;
      in.config.sources["moe_intermediate_size"] = in.config.find("intermediate_size");
    }
    in.readCount(moe, {"shared_expert_num", "n_shared_experts"}, sharedExperts, 0, 64);
    model.sharedFfn = sharedExperts * model.expertFfn;
    in.readCount(moe, {"moe_shared_expert_intermediate_size", "shared_expert_intermediate_size"},
                 model.sharedFfn, 0, 4 * kMaxWidth);
    Table dense;
    if (in.readTable(moe, {"first_k_dense_replace"}, dense))
      model.denseLayers = dense.get(0, 0) == kEveryLayer ? 1 : dense.get(0, 0);
    bool isGrouped = false;
    in.readFlag(moe, {"use_gmm"}, isGrouped);
    model.keepsExpertsWhole |= isGrouped || in.find(moe, {"expert_model_parallel"});
    for (StringRef key : {"moe_layer_freq", "decoder_sparse_step"})
      if (Document::Entry entry = in.find(moe, {key}); entry && entry.value->text != "1")
        in.config.unmodelled.push_back(key.str());
    if (model.family == Family::Gpt2 || model.family == Family::PanGu ||
        (model.family == Family::Llama && (model.keepsExpertsWhole || model.sharedFfn)))
      model.doubt = "the weights of its experts have other names in each release";
  }

  void readType(Document::Names names, StringRef &type) {
    std::string text = in.readText(sizes, names);
    type = StringSwitch<StringRef>(text)
               .Cases({"float16", "fp16"}, "f16")
               .Cases({"bfloat16", "bf16"}, "bf16")
               .Cases({"float32", "fp32"}, "f32")
               .Default(type);
  }

  void readTypes() {
    if (model.isHuggingFace()) {
      readType({"torch_dtype", "dtype"}, model.parameterType);
      model.computeType = model.parameterType;
      return;
    }
    if (model.family != Family::Mcore)
      model.computeType = "f16";
    if (model.family == Family::Llama)
      model.parameterType = "f16";
    readType({"param_init_type", "params_dtype"}, model.parameterType);
    readType({"compute_dtype", "compute_type"}, model.computeType);
  }

  Document &in;
  Model &model;
  const Document::Section &sizes;
  Document::Section moe;
  int64_t sharedExperts = 0;
};

} // namespace

void readModel(Document &document, const Document::Section &sizes, const Document::Section &moe) {
  ModelReader(document, sizes, moe).run();
}

} // namespace shardopt::config
