// What a MindFormers model has switched on, and the switches that its constructors refuse together.

#include "Models/Readers/MindFormers/Schema.h"

#include "Support/Divisors.h"

using namespace llvm;

namespace shardopt::models {
namespace {

struct FeatureReader {
  Document &in;
  MindFormers &job;
  const Document::Section &sizes, &moe, &all;
  Config &config = in.config;
  Model &model = config.model;

  void run() {
    readAttention();
    if (!job.isMcore())
      return readLegacy();
    if (!config.isTraining())
      return;
    checkLayers();
    if (model.experts > 1)
      checkExperts();
  }

  int64_t getCount(Document::Names names, int64_t value) {
    in.readCount(all, names, value, 0);
    return value;
  }

  void readAttention() {
    config.degrees.usesFlashAttention = in.isOn(all, {"use_flash_attention"}, job.isMcore()) &&
                                        !in.isNull(sizes, "use_flash_attention");
    for (StringRef key :
         {"use_ring_attention", "use_eod_attn_mask_compression", "use_attn_mask_compression"}) {
      if (!in.isOn(all, {key}))
        continue;
      if (job.isMcore() || key != "use_attn_mask_compression") {
        job.flashUsers.push_back(key);
        job.wholeSequenceUsers.push_back(key);
      }
      constexpr int64_t kCompressedMask = 2048;
      if (key != "use_ring_attention" && model.hasSizes && model.sequence < kCompressedMask &&
          config.isTraining())
        in.conflict(key, key + " needs a sequence of at least " + Twine(kCompressedMask), "False");
    }
  }

  void readLegacy() {
    config.shardsVectorState = false;
    config.shardsTableState = in.isOn(all, {"parallel_optimizer"});
    job.fineGrainInterleave = getCount({"fine_grain_interleave"}, 1);
    if (model.experts > 1) {
      job.expertTensor = getCount({"expert_model_parallel"}, 0);
      if (in.isOn(all, {"use_gmm"}))
        job.wholeSequenceUsers.emplace_back("use_gmm");
      else if (in.readText(moe, {"routing_policy"}) != "TopkRouterV2" &&
               model.type == "LlamaConfig" && config.isTraining())
        in.conflict("routing_policy", "these experts need routing_policy: TopkRouterV2",
                    "TopkRouterV2");
    } else if (model.hasSizes && !in.isNull(moe, "expert_num")) {
      checkDense();
    }
    if (!in.isOn(all, {"use_3d_tensor_parallel"}))
      return;
    job.tensorGrid = 1;
    for (StringRef key : {"tp_x", "tp_y", "tp_z"})
      job.tensorGrid *= std::clamp<int64_t>(getCount({key}, 1), 1, 1 << 15);
    job.flashUsers.emplace_back("use_3d_tensor_parallel");
    config.unmodelled.emplace_back("use_3d_tensor_parallel");
    model.doubt = "it splits its matrices along several axes";
    if (model.type == "LlamaConfig" &&
        (model.experts > 1 || (job.fineGrainInterleave > 1 && config.degrees.tensor > 1)))
      in.conflict("use_3d_tensor_parallel",
                  "use_3d_tensor_parallel excludes experts and fine_grain_interleave", "False");
  }

  void checkDense() {
    if (int64_t chosen = 1; in.readCount(moe, {"num_experts_chosen"}, chosen) && chosen > 1)
      in.conflict("num_experts_chosen", "a model without experts cannot choose several", "1");
    // With either of these, Llama's layers leave their feed-forward network to the experts.
    if (model.type != "LlamaConfig")
      return;
    if (int64_t shared = 0; in.readCount(moe, {"shared_expert_num"}, shared, 0) && shared > 0)
      in.conflict("shared_expert_num", "a model without experts cannot share any", "0");
    if (in.isOn(moe, {"use_gmm"}))
      in.conflict("use_gmm", "use_gmm needs a model with experts", "False");
  }

  void checkLayers() {
    if (std::string type = in.readText(all, {"rotary_dtype"}); type == "float16" || type == "fp16")
      in.conflict("rotary_dtype", "rotary_dtype cannot be float16 when use_legacy is False",
                  "float32");
    std::string activation = in.readText(all, {"hidden_act"});
    std::vector<std::string> known = {"silu", "swiglu", "gelu", "fusedswiglu"};
    if (!activation.empty() && !is_contained(known, StringRef(activation).lower()))
      in.conflict("hidden_act", "MindFormers 1.8 has no activation '" + activation + "'",
                  findSlip(activation, known), "bad-input");
    if (in.isOn(all, {"bias_swiglu_fusion"}) && activation != "swiglu")
      in.conflict("bias_swiglu_fusion", "bias_swiglu_fusion needs hidden_act: swiglu", "False");
    if (in.isNull(sizes, "max_position_embeddings") &&
        (in.find(sizes, {"rope_scaling"}) ||
         !is_contained({"", "rope"}, in.readText(sizes, {"position_embedding_type"}))))
      in.conflict("position_embedding_type", "these positions need max_position_embeddings", "");
    if (getCount({"mtp_depth", "num_nextn_predict_layers", "mtp_num_layers"}, 0) > 1)
      in.conflict("mtp_depth", "there may be only one layer for multi-token prediction", "1");
    if (in.isOn(all, {"moe_router_enable_expert_bias"}, model.hasRouterBias) && !isSigmoid())
      in.conflict("moe_router_enable_expert_bias",
                  "moe_router_enable_expert_bias needs moe_router_score_function: sigmoid",
                  "False");
    if (int64_t chosen = getCount({"topk_group", "moe_router_group_topk"}, 0);
        chosen && model.experts < 2 && model.hasSizes)
      in.conflict("topk_group", "a model without experts cannot choose groups of them", "null");
  }

  bool isSigmoid() {
    std::string function = in.readText(all, {"moe_router_score_function"});
    return function.empty() ? model.routesBySigmoid : function == "sigmoid";
  }

  void checkExperts() {
    if (!in.isOn(all, {"moe_grouped_gemm", "use_gmm"}))
      in.conflict("moe_grouped_gemm", "experts are implemented only with moe_grouped_gemm", "True");
    if (in.isOn(all, {"add_bias_linear"}))
      in.conflict("add_bias_linear", "experts cannot have biases", "False");
    if (model.chosenExperts == 1 && !isSigmoid() && !in.isOn(all, {"moe_router_pre_softmax"}))
      in.conflict("moe_router_pre_softmax", "choosing one expert needs moe_router_pre_softmax",
                  "True");
    if (model.denseLayers > model.layers)
      in.conflict("first_k_dense_replace", "there are more dense layers than layers",
                  Twine(model.layers - 1));

    std::string dispatcher = in.readText(all, {"moe_token_dispatcher_type"});
    if (dispatcher == "alltoall_deredundency")
      job.leastExpertDegree = getCount({"npu_nums_per_device"}, 8);
    else if (!is_contained<StringRef>({"", "alltoall", "alltoall_zero_redundancy"}, dispatcher))
      in.conflict("moe_token_dispatcher_type", "there is no dispatcher '" + dispatcher + "'",
                  "alltoall");
    checkGroups();
  }

  /// The router may first choose some groups of experts, and as many experts from each.
  void checkGroups() {
    int64_t groups = getCount({"n_group", "moe_router_num_groups"}, model.expertGroups);
    int64_t chosen = getCount({"topk_group", "moe_router_group_topk"}, model.chosenGroups);
    if (chosen == 0)
      return;
    if (groups == 0 || model.experts % groups != 0) {
      SmallVector<int64_t> counts = listDivisors(model.experts);
      const auto *enough = lower_bound(counts, std::max(groups, chosen));
      groups = enough == counts.end() ? model.experts : *enough;
      in.conflict("n_group",
                  config.find("topk_group").key + " needs a number of groups that divides " +
                      config.spell("expert_num", model.experts),
                  Twine(groups));
    }
    if (chosen > groups || model.chosenExperts % chosen != 0) {
      int64_t most = std::min(chosen, groups);
      while (model.chosenExperts % most != 0)
        --most;
      in.conflict("topk_group",
                  config.spell("topk_group", chosen) + " must be at most " +
                      config.spell("n_group", groups) + ", and divide " +
                      config.spell("num_experts_chosen", model.chosenExperts),
                  Twine(most));
    }
  }
};

} // namespace

void readFeatures(Document &document, const Document::Section &sizes, const Document::Section &moe,
                  MindFormers &job) {
  FeatureReader{document, job, sizes, moe, moe + sizes}.run();
}

} // namespace shardopt::models
