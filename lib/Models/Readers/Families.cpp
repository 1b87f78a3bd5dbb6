// What each type of model is like before its config is read. To add one, give it a row in
// `kDefaults`, and the keys of its class in ModelClass.cpp.

#include "Models/Readers/Families.h"

using namespace llvm;

namespace shardopt::models {

/// What a model's class assumes where its config is silent.
struct Defaults {
  StringLiteral type;
  int64_t layers, hidden, heads, kvHeads, headSize, ffn, vocabulary, sequence;
  /// Experts in all and chosen, their size, shared ones, dense layers, groups in all and chosen.
  std::array<int64_t, 7> experts = {};
  /// The ranks of queries and of keys, and the sizes of the rotary part and of a value.
  std::array<int64_t, 4> latent = {};
};
// clang-format off
constexpr Defaults kDefaults[] = {
    {"LlamaConfig", 32, 4096, 32, 0, 0, 0, 32000, 2048},
    {"GPT2Config", 12, 768, 12, 0, 0, 0, 50257, 1024},
    {"PanguAlphaConfig", 32, 2560, 32, 0, 0, 10240, 40000, 1024},
    {"gpt2", 12, 768, 12, 0, 0, 0, 50257, 0},
    {"llama", 32, 4096, 32, 0, 0, 11008, 32000, 0},
    {"mistral", 32, 4096, 32, 8, 0, 14336, 32000, 0},
    {"mixtral", 32, 4096, 32, 8, 0, 14336, 32000, 0, {8, 2}},
    {"qwen2", 32, 4096, 32, 32, 0, 22016, 151936, 0},
    {"qwen3", 32, 4096, 32, 32, 128, 22016, 151936, 0},
    {"qwen3_moe", 24, 2048, 32, 4, 0, 6144, 151936, 0, {128, 8, 768}},
    {"deepseek_v3", 61, 7168, 128, 128, 128, 18432, 129280, 0, {256, 8, 2048, 1, 3, 8, 4}, {1536, 512, 64, 128}},
};

/// For each `Part`, its cell in MindFormers' Llama, in its GPT-2 and PanGu, in Mcore, in Hugging
/// Face and in its GPT-2. Where a family has no name, it takes Hugging Face's.
constexpr StringLiteral kNames[][5] = {
    /*Embedding*/ {"model.tok_embeddings", "backbone.embedding.word_embedding", "embedding.word_embeddings", "model.embed_tokens", "transformer.wte"},
    /*Positions*/ {"", "backbone.embedding.position_embedding", "", "", "transformer.wpe"},
    /*TopQuery*/ {"", "backbone.top_query_embedding", "", "", ""},
    /*FinalNorm*/ {"model.norm_out", "backbone.layernorm", "decoder.final_layernorm", "model.norm", "transformer.ln_f"},
    /*Head*/ {"lm_head", "lm_head", "output_layer", "lm_head", "lm_head"},
    /*AttentionNorm*/ {"attention_norm", "layernorm1", "input_layernorm", "input_layernorm", "ln_1"},
    /*Query*/ {"attention.wq", "attention.dense1", "self_attention.linear_q", "self_attn.q_proj", ""},
    /*Key*/ {"attention.wk", "attention.dense2", "", "self_attn.k_proj", ""},
    /*Value*/ {"attention.wv", "attention.dense3", "", "self_attn.v_proj", ""},
    /*Qkv*/ {"attention.w_qkv", "", "self_attention.linear_qkv", "", "attn.c_attn"},
    /*QueryNorm*/ {"attention.q_norm", "attention.q_norm", "self_attention.q_layernorm", "self_attn.q_norm", "attn.q_norm"},
    /*KeyNorm*/ {"attention.k_norm", "attention.k_norm", "self_attention.k_layernorm", "self_attn.k_norm", "attn.k_norm"},
    /*Output*/ {"attention.wo", "attention.projection", "self_attention.linear_proj", "self_attn.o_proj", "attn.c_proj"},
    /*QueryDown*/ {"", "", "", "self_attn.q_a_proj", ""},
    /*QueryDownNorm*/ {"", "", "", "self_attn.q_a_layernorm", ""},
    /*QueryUp*/ {"", "", "", "self_attn.q_b_proj", ""},
    /*KvDown*/ {"", "", "", "self_attn.kv_a_proj_with_mqa", ""},
    /*KvDownNorm*/ {"", "", "", "self_attn.kv_a_layernorm", ""},
    /*KvUp*/ {"", "", "", "self_attn.kv_b_proj", ""},
    /*FfnNorm*/ {"ffn_norm", "layernorm2", "pre_mlp_layernorm", "post_attention_layernorm", "ln_2"},
    /*Gate*/ {"feed_forward.w1", "", "", "mlp.gate_proj", ""},
    /*Up*/ {"feed_forward.w3", "output.mapping", "mlp.linear_fc1", "mlp.up_proj", "mlp.c_fc"},
    /*GateUp*/ {"feed_forward.w_gate_hidden", "", "mlp.linear_fc1", "mlp.gate_up_proj", ""},
    /*Down*/ {"feed_forward.w2", "output.projection", "mlp.linear_fc2", "mlp.down_proj", "mlp.c_proj"},
    /*Router*/ {"feed_forward.router.dense", "output.router.dense", "mlp.router", "mlp.gate", ""},
    /*ExpertGate*/ {"feed_forward.ffn.w1.weight", "", "", "mlp.experts.gate_proj", ""},
    /*ExpertUp*/ {"feed_forward.ffn.w3.weight", "output.ffn.mapping.weight", "mlp.experts.weight1", "mlp.experts.up_proj", ""},
    /*ExpertGateUp*/ {"feed_forward.ffn.w_gate_hidden.weight", "", "mlp.experts.weight1", "mlp.experts.gate_up_proj", ""},
    /*ExpertDown*/ {"feed_forward.ffn.w2.weight", "output.ffn.projection.weight", "mlp.experts.weight2", "mlp.experts.down_proj", ""},
};
// clang-format on

static WeightStyle findStyle(Family family) {
  using enum Part;
  auto name = [](size_t column, WeightStyle style) {
    for (const auto &row : kNames)
      style.names.push_back(row[row[column].empty() ? 3 : column]);
    return style;
  };
  if (family == Family::Llama)
    return name(0, {.layers = "model.layers.", .table = ".embedding_weight"});
  if (family == Family::Mcore)
    return name(2,
                {.layers = "decoder.layers.", .transposed = {ExpertUp, ExpertGateUp, ExpertDown}});
  if (family == Family::HuggingFace)
    return name(3, {.layers = "model.layers."});
  if (family == Family::HuggingFaceGpt2)
    return name(
        4, {.layers = "transformer.h.", .transposed = {Qkv, Output, Up, Down}, .groupsQkv = false});
  WeightStyle style{"backbone.blocks.", ".embedding_table", ".gamma", ".beta", {Output, Up, Down}};
  style.topLayer = family == Family::PanGu ? "backbone.top_query_layer" : "";
  return name(1, style);
}

Family findFamily(StringRef type, Family usual) {
  if (usual == Family::Llama && (type == "GPT2Config" || type == "BloomConfig"))
    return Family::Gpt2;
  if (usual == Family::Llama && type == "PanguAlphaConfig")
    return Family::PanGu;
  return usual == Family::HuggingFace && type == "gpt2" ? Family::HuggingFaceGpt2 : usual;
}

void applyType(Model &model, Family family) {
  StringRef type = model.type;
  const auto *row = find_if(kDefaults, [&](const Defaults &row) { return row.type == type; });
  model.isKnown = row != std::end(kDefaults);
  if (model.isKnown) {
    std::tie(model.layers, model.hidden, model.heads, model.kvHeads, model.headSize, model.ffn,
             model.vocabulary, model.sequence) =
        std::tie(row->layers, row->hidden, row->heads, row->kvHeads, row->headSize, row->ffn,
                 row->vocabulary, row->sequence);
    std::tie(model.experts, model.chosenExperts, model.expertFfn, model.sharedExperts,
             model.denseLayers, model.expertGroups, model.chosenGroups) =
        std::tuple_cat(row->experts);
    std::tie(model.queryRank, model.kvRank, model.rotarySize, model.valueSize) =
        std::tuple_cat(row->latent);
  } else {
    model.doubt = "the model type '" + model.type + "' is not known";
  }
  model.style = findStyle(family);
  if (is_contained({Family::Gpt2, Family::PanGu, Family::HuggingFaceGpt2}, family)) {
    model.isGated = false;
    model.isTied = model.hasQkvBias = model.hasOutputBias = model.hasFfnBias = true;
    model.hasNormBias = model.hasDropout = true;
  }
  model.fusesQkv = family == Family::Mcore || family == Family::HuggingFaceGpt2;
  model.fusesGate = model.keepsExpertsWhole = model.gatesExperts = family == Family::Mcore;
  model.repeatsKvHeads = type.starts_with("ChatGLM");
  model.normalisesQk = type.starts_with("qwen3");
  model.routesBySigmoid = !type.starts_with("qwen3");
  model.hasRouterBias = type == "deepseek_v3";
  model.hasQkvBias |= type.starts_with("qwen2");
  model.isTied |= type.starts_with("gemma");
}

} // namespace shardopt::models
